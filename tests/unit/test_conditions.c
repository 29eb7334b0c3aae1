#include "policy_fixture.h"
#include "unit.h"

#include "base/wildcard.h"
#include "routes/routes.h"

/* What a request comes to under one route: whether it meets the route's limits and `deny`, whether it goes to
 * its upstream, and whether it gets its lower cost. Each includes those before. */
enum outcome { MISSES, MIGHT, LIKELY, SURE };

struct example {
    enum outcome outcome;
    const char *request; /* a target, header lines, an empty line and a body; the lines end in \n */
};

static struct route_settings settings_of(const struct config *config, const char *text, bool is_proxied)
{
    struct http_field fields[8];
    struct http_head request = {.fields = fields, .method = METHOD_POST, .method_text = SPAN("POST")};
    struct span rest = span_of(text);
    struct ip address = {0};
    http_set_target(&request, span_cut(&rest, '\n'));
    for (struct span line; (line = span_cut(&rest, '\n')).len;) {
        const struct span name = span_cut(&line, ':');
        http_add_field(&request, name, span_trim(line));
    }
    request.authority = http_value(&request, FIELD_HOST);
    request.body = rest.len ? BODY_SIZED : BODY_NONE;
    ip_parse(http_value(&request, FIELD_X_REAL_IP), &address);
    const struct request_facts facts = {&request, &address, .body = rest, .body_state = BODY_STATE_WHOLE,
                                        .is_proxied = is_proxied};
    struct route_settings settings;
    struct buf scratch[2] = {0};
    assert_true(routes_match(config, &facts, &settings, scratch));
    buf_fini(&scratch[0]);
    buf_fini(&scratch[1]);
    return settings;
}

static enum outcome outcome_of(const struct config *config, const char *request)
{
    const struct route_settings settings = settings_of(config, request, true);
    if (settings.cost == 0)
        return SURE;
    if (settings.upstream)
        return LIKELY;
    return settings.limit_count ? MIGHT : MISSES;
}

static struct policy *policy_of(const char *match, const char *word, const char *entries)
{
    struct buf text = {0};
    buf_printf(&text,
               "routes: [{match: %s, %s: %s, cost: 0, upstream: 'http://a', limits: {a: {concurrent: 1}}}]",
               match, word, entries);
    struct policy *policy = fixture_policy(buf_text(&text));
    buf_fini(&text);
    return policy;
}

/* Under `unless`, each outcome is the opposite. */
static void check_examples(const char *match, const char *entries, const struct example *examples)
{
    struct policy *when = policy_of(match, "when", entries), *unless = policy_of(match, "unless", entries);
    for (; examples->request; examples++) {
        const enum outcome outcome = outcome_of(when->config, examples->request);
        const enum outcome opposite = outcome_of(unless->config, examples->request);
        if (outcome != examples->outcome || opposite != SURE - outcome)
            fail_msg("%s gives %d and %d, not %d, for %s", entries, outcome, opposite, examples->outcome,
                     examples->request);
    }
    fixture_free(when);
    fixture_free(unless);
}

#define CHECK(entries, ...) check_examples("/*", entries, (const struct example[]){__VA_ARGS__, {0}})

TEST(a_host_is_found_however_it_is_spelled)
{
    CHECK("{host: [Files.example.com, '*.cdn.example.com', '[::1]']}", {SURE, "/\nHost: files.example.com"},
          {SURE, "/\nHost: FILES.Example.com:8443"}, {SURE, "/\nHost: a.b.cdn.example.com"},
          {SURE, "/\nHost: [::1]:80"}, {SURE, "/\nHost: 127.0.0.1:8080\nX-Forwarded-Host: files.example.com"},
          {SURE, "/\nHost: weir\nX-Forwarded-Host: files.example.com"},
          {LIKELY, "/\nHost: files.example.com.:80"}, {LIKELY, "/\nHost: %66iles.example.com"},
          {LIKELY, "/\nHost: api.example.com\nX-Forwarded-Host: files.example.com"},
          {LIKELY, "/\nHost: files.example.com\nForwarded: for=1.1.1.1;host=api.example.com"},
          {MIGHT, "/\nHost: files.example.com\nX-Forwarded-Host: api.example.com"},
          {MIGHT, "/\nHost: weir\nX-Forwarded-Host: api.example.com, files.example.com"},
          {MIGHT, "/\nHost: weir\nX-Forwarded-Host: files.example.com\nX-Forwarded-Host: api.example.com"},
          {MIGHT, "/\nHost: weir\nX-Forwarded-Host: ann@files.example.com"},
          {MIGHT, "/\nHost: api.example.com\nForwarded: host=\"files.example.com\""},
          {MISSES, "/\nHost: cdn.example.com"}, {MISSES, "/\nHost: files.example.com.evil.org"},
          {MISSES, "/"});
    struct policy *policy = policy_of("/*", "when", "{host: files.example.com}");
    assert_int_equal(
        settings_of(policy->config, "/\nHost: a\nX-Forwarded-Host: files.example.com", false).limit_count, 0);
    fixture_free(policy);
}

TEST(an_address_is_in_its_networks)
{
    CHECK("{ip: [192.0.2.0/25, '2001:db8::/33', 10.1.2.3]}", {SURE, "/\nX-Real-IP: 192.0.2.127"},
          {SURE, "/\nX-Real-IP: ::ffff:10.1.2.3"}, {SURE, "/\nX-Real-IP: 2001:db8:7fff::1"},
          {MIGHT, "/\nX-Real-IP: 64:ff9b::192.0.2.1"}, {MISSES, "/\nX-Real-IP: 192.0.2.128"},
          {MISSES, "/\nX-Real-IP: 2001:db8:8000::1"});
    CHECK("{ip: '::/0'}", {SURE, "/\nX-Real-IP: ::1"}, {MISSES, "/\nX-Real-IP: 1.1.1.1"});
    CHECK("{ip: '*'}", {SURE, "/\nX-Real-IP: ::1"}, {SURE, "/\nX-Real-IP: 1.1.1.1"});
    CHECK("{ip: private}", {SURE, "/\nX-Real-IP: 172.16.0.1"}, {MISSES, "/\nX-Real-IP: 1.1.1.1"});
}

TEST(a_header_is_found_however_it_is_spelled)
{
    CHECK("{'header:X-Env': [test, 'dev-*']}", {SURE, "/\nx-env: test"}, {SURE, "/\nX-Env: dev-1"},
          {LIKELY, "/\nX_Env: test"}, {LIKELY, "/\nX-Env: test\nX-Env: test"}, {MIGHT, "/\nX-Env: TEST"},
          {MIGHT, "/\nX-Env: \"test\""}, {MIGHT, "/\nX-Env: test;q=1"}, {MIGHT, "/\nX-Env: live, test"},
          {MIGHT, "/\nX-Env: dev-1, live"}, {MIGHT, "/\nX-Env: test\nX_Env: live"},
          {MIGHT, "/\nX-Env:\nX-Env: test"}, {MISSES, "/\nX-Env: live, tests"}, {MISSES, "/\nX-Other: test"});
    CHECK("{'header:Accept': 'a, b'}", {SURE, "/\nAccept: a, b"}, {MISSES, "/\nAccept: a"});
    CHECK("{'header:User-Agent': 'Moz*Gecko*'}", {SURE, "/\nUser-Agent: Mozilla/5.0 (KHTML, like Gecko)"});
    CHECK("{'header:X-Any': '*'}", {SURE, "/\nX-Any: a"}, {MIGHT, "/\nX-Any:"}, {MISSES, "/"});
}

TEST(a_parameter_is_found_however_it_is_spelled)
{
    CHECK("{'param:mode': [full, 'a b', 7]}", {SURE, "/?x=1&mode=full"}, {SURE, "/?mode=a+b"},
          {SURE, "/?mode=a%20b"}, {LIKELY, "/?mode=%66ull"}, {LIKELY, "/?%6dode=full"},
          {LIKELY, "/?MODE=full"}, {LIKELY, "/?mode[]=full"}, {LIKELY, "/?mode=full&mode=full"},
          {LIKELY, "/?mode=full\nX-Original-URL: /?mode=lite"}, {MIGHT, "/?mode=FULL"},
          {MIGHT, "/?mode=+full%0a"}, {MIGHT, "/?mode=full%00x"}, {MIGHT, "/?mode=007"},
          {MIGHT, "/?mode=lite%2Cfull"}, {MIGHT, "/?mode=lite&mode%5B0%5D=full"}, {MIGHT, "/?x=1;mode=full"},
          {MIGHT, "/\nX-Original-URL: /?mode=full"}, {MISSES, "/?mode=lite&mode=fuller&x=full"});
    CHECK("{'param:stream': true}", {SURE, "/?stream=true"}, {MIGHT, "/?stream=1"}, {MISSES, "/?stream=0"});
    check_examples("['/users/{id}', '/jobs/{id}:run', /users]", "{'param:id': [7, root]}",
                   (const struct example[]){{SURE, "/users/7?id=8"},
                                            {SURE, "/users?id=7"},
                                            {SURE, "/jobs/root:run"},
                                            {LIKELY, "/users/%72oot"},
                                            {MIGHT, "/users/7.json"},
                                            {MIGHT, "/jobs/ROOT:run"},
                                            {MISSES, "/users/8?id=7"},
                                            {0}});
}

#define JSON "/\nContent-Type: application/json\n\n"
#define FORM "/\nContent-Type: application/x-www-form-urlencoded\n\n"
#define PARTS "/\nContent-Type: multipart/form-data; boundary=b\n\n--b\r\nContent-Disposition: form-data; "

TEST(a_field_is_found_however_it_is_spelled)
{
    CHECK("{'body:kind': [big, 'big-*', 100]}",
          {SURE, JSON "{\"text\": \"&kind=small\", \"kind\": \"big-2\"}"}, {SURE, JSON "{\"kind\": 100}"},
          {SURE, FORM "a=1&kind=big"}, {SURE, PARTS "name=\"kind\"\r\n\r\nbig\r\n--b--\r\n"},
          {LIKELY, JSON "{\"kind\": \"\\u0062ig\"}"}, {LIKELY, JSON "{\"\\u006bind\": \"big\"}"},
          {LIKELY, JSON "{\"\\u212aIND\": \"big\"}"}, {LIKELY, JSON "{\"kind\": [\"big\"]}"},
          {LIKELY, JSON "[{\"kind\": \"big\"}]"}, {LIKELY, JSON "{}\n{\"kind\": \"big\"}"},
          {LIKELY, FORM "{\"kind\": \"big\"}"}, {LIKELY, "/\nContent-Type: text/plain\n\nkind=big"},
          {MIGHT, JSON "{\"kind\": \" BIG\"}"}, {MIGHT, JSON "{\"kind\": 1e2}"},
          {MIGHT, JSON "{\"kind\": \"small\", \"kind\": \"big\"}"},
          {MIGHT, JSON "{\"kind\": \"big\", \"Kind\": \"small\"}"},
          {MIGHT, JSON "{\"kind\": \"big\", \"kind\": null}"},
          {MIGHT, JSON "{\"a\": NaN, \"kind\": \"big\"}"}, {MIGHT, JSON "/* */ {kind: 'big'}"},
          {MIGHT, "/?kind=big\nContent-Type: application/json\n\n{\"kind\": \"small\"}"},
          {MIGHT, "/\nContent-Encoding: gzip\n\nx"},
          {MIGHT, "/\nContent-Type: application/json; charset=utf-7\n\n{}"},
          {MIGHT, "/\nContent-Type: application/xml\n\n<kind>big</kind>"},
          {MIGHT, "/\nContent-Type: text/plain\nContent-Type: application/json\n\n{}"},
          {MIGHT, PARTS "name=\"kind\"\n\nbig\n--b--\n"},
          {MIGHT, PARTS "name*=UTF-8''kind\r\n\r\nbig\r\n--b--\r\n"},
          {MIGHT, PARTS "name=kind\r\nContent-Transfer-Encoding: base64\r\n\r\nYmln\r\n--b--\r\n"},
          {MISSES, JSON "{\"kind\": \"small\", \"kind\": \"tiny\", \"a\": {\"kind\": \"big\"}}"},
          {MISSES, JSON "{\"a\": NaN}"}, {MISSES, "/\nContent-Type: image/png\n\n\x89PNG"}, {MISSES, "/"});
    CHECK("{'body:a.on': true}", {SURE, JSON "{\"a\": {\"on\" : true}}"},
          {MISSES, JSON "{\"a\": {\"on\": false}}"});
    CHECK("{'body:tools': '*'}", {SURE, JSON "{\"tools\": {}}"}, {LIKELY, JSON "{\"tools\": [{}]}"},
          {MISSES, JSON "{\"tools\": null}"});
}

TEST(all_entries_must_hold)
{
    CHECK("{host: a, 'param:p': b}", {SURE, "/?p=b\nHost: a"}, {MIGHT, "/?p=B\nHost: a"},
          {MISSES, "/?p=b\nHost: c"}, {MISSES, "/\nHost: a"});
}

TEST(a_doubtful_route_counts_only_where_it_is_stricter_and_comes_first)
{
    struct policy *policy = fixture_policy("routes:\n"
                                           "- {match: /*, when: {'param:a': x}, cost: 5, deny: false}\n"
                                           "- {match: /*, when: {'param:b': x}, cost: 2}\n"
                                           "- {match: /*, when: {'param:c': x}, cost: 9, deny: true}\n");
    assert_int_equal(settings_of(policy->config, "/?a=X&b=x&c=X", false).cost, 5);
    assert_int_equal(settings_of(policy->config, "/?a=X&b=X&c=X", false).cost, 9);
    assert_false(settings_of(policy->config, "/?a=x&c=x", false).denied);
    assert_true(settings_of(policy->config, "/?a=X&c=X", false).denied);
    fixture_free(policy);
}

TEST(a_segment_may_have_fixed_parts)
{
    struct policy *policy = policy_of("['/jobs/{id}:cancel', '/v{n}/{name}.csv']", "unless", "{host: a}");
    static const struct example examples[] = {
        {SURE, "/jobs/7:cancel"},      {SURE, "/jobs/a:b:cancel"},
        {SURE, "/v2/a.b.csv"},         {LIKELY, "/jobs/7%3Acancel"},
        {LIKELY, "/jobs/7:CANCEL/"},   {LIKELY, "/jobs/:cancel"},
        {LIKELY, "/V2/a%2Ecsv;x"},     {MIGHT, "/jobs/7:cancel.json"},
        {MIGHT, "/jobs/7%253Acancel"}, {MISSES, "/jobs/7:cancelled"},
        {MISSES, "/jobs/7"},           {MISSES, "/w2/a.csv"},
    };
    struct buf scratch = {0};
    for (const struct example *example = examples; example < examples + COUNT_OF(examples); example++)
        if (outcome_of(policy->config, example->request) != example->outcome)
            fail_msg("%s", example->request);
    const char *const spellings[] = {"/jobs/7:cancel", "/jobs/%37%3aCancel.json", "/jobs/7%253Acancel"};
    for (size_t at = 0; at < COUNT_OF(spellings); at++) {
        const struct route_settings settings = settings_of(policy->config, spellings[at], false);
        struct span id;
        assert_true(route_parameter(settings.limits, SPAN("id"), &id, &scratch));
        assert_span_equal(id, "7");
    }
    buf_fini(&scratch);
    fixture_free(policy);
}

TEST(each_of_1000_conditional_routes_is_found)
{
    static const char *const ENTRIES[] = {"host: h%u.example.com", "host: '*.h%u.example.com'",
                                          "ip: 'fd00:%u::/32'", "host: api, 'header:X-T': 't%u-*'"};
    static const char *const REQUESTS[] = {"/\nHost: h%u.example.com", "/\nHost: a.h%u.example.com",
                                           "/\nX-Real-IP: fd00:%u::1", "/\nHost: api\nX-T: t%u-x"};
    struct buf text = {0};
    buf_add(&text, SPAN("routes:\n"));
    for (unsigned at = 0; at < 1000; at++) {
        struct span entries = span_of(ENTRIES[at % 4]);
        const struct span before = span_cut(&entries, '%');
        buf_printf(&text, "- {match: /*, when: {%.*s%u%s}, cost: %u}\n", SPAN_ARG(before), at,
                   entries.ptr + 1, at % 90 + 2);
    }
    struct policy *policy = fixture_policy(buf_text(&text));
    for (unsigned at = 0; at < 1100; at++) {
        struct span request = span_of(REQUESTS[at % 4]);
        const struct span before = span_cut(&request, '%');
        buf_clear(&text);
        buf_printf(&text, "%.*s%u%s", SPAN_ARG(before), at, request.ptr + 1);
        assert_int_equal(settings_of(policy->config, buf_text(&text), false).cost,
                         at < 1000 ? at % 90 + 2 : 1);
    }
    buf_fini(&text);
    fixture_free(policy);
}

TEST(a_star_stands_for_any_bytes_or_none)
{
    assert_true(wildcard_matches(SPAN("a*b**c*"), SPAN("abc")));
    assert_true(wildcard_matches(SPAN("*ab*ab"), SPAN("xabab")));
    assert_true(wildcard_matches(SPAN("*"), SPAN("")));
    assert_false(wildcard_matches(SPAN("ab*ba"), SPAN("aba")));
    assert_false(wildcard_matches(SPAN("*ab*ab"), SPAN("xab")));
}

/* A few letters, so that patterns often match and often share their fixed parts. */
static struct span random_text(struct arena *arena, const char *letters, size_t longest, unsigned *seed)
{
    const size_t len = 1 + (size_t)rand_r(seed) % longest;
    char *text = arena_alloc(arena, len, 1);
    for (size_t at = 0; at < len; at++)
        text[at] = letters[(size_t)rand_r(seed) % strlen(letters)];
    return (struct span){text, len};
}

TEST(an_index_finds_each_pattern_that_matches_once)
{
    struct arena *arena = arena_new();
    struct value_index index = {0};
    struct value_pattern patterns[300];
    unsigned seed = 1;
    for (size_t at = 0; at < COUNT_OF(patterns); at++) {
        const struct span text = random_text(arena, "abc\xe9**", 7, &seed);
        patterns[at] = (struct value_pattern){.written = text, .folded = text};
        assert_true(value_index_add(&index, arena, &patterns[at], &patterns[at]));
    }
    for (unsigned round = 0; round < 1000; round++) {
        const struct span value = random_text(arena, "aabbc\xe9*", 12, &seed);
        unsigned found[COUNT_OF(patterns)] = {0};
        struct value_lookup lookup = value_lookup(&index, value);
        for (const struct value_member *member; (member = value_lookup_next(&lookup));)
            found[(const struct value_pattern *)member->item - patterns]++;
        for (size_t at = 0; at < COUNT_OF(patterns); at++)
            assert_int_equal(found[at], wildcard_matches(patterns[at].folded, value));
    }
    arena_free(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_is_found_however_it_is_spelled),
        cmocka_unit_test(an_address_is_in_its_networks),
        cmocka_unit_test(a_header_is_found_however_it_is_spelled),
        cmocka_unit_test(a_parameter_is_found_however_it_is_spelled),
        cmocka_unit_test(a_field_is_found_however_it_is_spelled),
        cmocka_unit_test(all_entries_must_hold),
        cmocka_unit_test(a_doubtful_route_counts_only_where_it_is_stricter_and_comes_first),
        cmocka_unit_test(a_segment_may_have_fixed_parts),
        cmocka_unit_test(each_of_1000_conditional_routes_is_found),
        cmocka_unit_test(a_star_stands_for_any_bytes_or_none),
        cmocka_unit_test(an_index_finds_each_pattern_that_matches_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
