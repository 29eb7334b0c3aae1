/* What a valid file means. Mistakes are in tests/e2e/test_check.py, where their messages are read whole. */
#include "unit.h"

#include <stdlib.h>

#include "base/clock.h"
#include "config/override.h"
#include "config/pattern.h"
#include "config/route_tree.h"

static struct config *config;

static void load_with(struct config_source source, const char *text)
{
    struct error error;
    config_free(config);
    source.path = "etc/weir.yaml";
    config = config_parse(&source, span_of(text), &error);
    if (!config)
        fail_msg("%s", error.text);
}

static void load(const char *text)
{
    load_with((struct config_source){0}, text);
}

TEST(an_empty_file_gives_the_defaults)
{
    load("# nothing\n");
    assert_span_equal(config->default_tier->name, "starter");
    assert_ptr_equal(config->anonymous_tier, config->default_tier);
    assert_int_equal(config->default_tier->limits.at[0]->allowance.size, 100);
    assert_int_equal(config->default_tier->limits.at[1]->allowance.rate.count, 10000);
    assert_int_equal(config->failed_auth->allowance.rate.count, 60);
    assert_int_equal(config->auth, AUTH_OPTIONAL);
    assert_int_equal(config->headers, HEADERS_X_RATELIMIT | HEADERS_IETF);
    assert_int_equal(config->max_head_bytes, 32768);
    assert_int_equal(config->timeouts.drain_ns, 25 * NS_PER_S);
    assert_span_equal(config->key_from[1].name, "x-api-key");
    assert_int_equal(config->listen_count, 0);
    assert_string_equal(config->data_dir, "etc/weir-data");
    for (size_t i = 0; i < config->all_limits.count; i++)
        assert_int_equal(config->all_limits.at[i]->index, i);
}

TEST(flags_replace_the_file_and_keep_their_own_folder)
{
    load_with((struct config_source){.upstream = "unix:api.sock",
                                     .data_dir = "here",
                                     .auth = "REQUIRED",
                                     .admin = "off",
                                     .shadow = true},
              "upstream: ${WEIR_TEST_UNSET}\ndata_dir: there\nlisten: unix:front.sock\nlog: /var/log/weir");
    assert_string_equal(config->upstream->origins[0].endpoint.host, "api.sock");
    assert_string_equal(config->listen[0].endpoint.host, "etc/front.sock");
    assert_string_equal(config->data_dir, "here");
    assert_string_equal(config->log_path, "/var/log/weir");
    assert_int_equal(config->auth, AUTH_REQUIRED);
    assert_null(config->admin);
    for (size_t i = 0; i < config->all_limits.count; i++)
        assert_true(config->all_limits.at[i]->shadow);
}

TEST(the_environment_gives_text_and_never_structure)
{
    setenv("WEIR_TEST_TOKEN", "a: [b] # ${HOME}\n", 1);
    load("admin_token: ${WEIR_TEST_TOKEN}\ndecisions_token: $${x}${WEIR_TEST_UNSET:-y}$z-and-long-enough");
    assert_string_equal(config->admin_token, "a: [b] # ${HOME}");
    assert_string_equal(config->decisions_token, "${x}y$z-and-long-enough");
}

TEST(a_limit_keeps_every_option)
{
    load("limits:\n"
         "  a: &a {token_bucket: 5/s, per: [IP, 'header:X-Org', 'body:Email'], refund: [304, 5XX],\n"
         "      counts: requests, tiers: {production: 20/s}, ban: {after: 3, for: 2d}}\n"
         "  b: {<<: *a, burst: 7}\n"
         "  c: {leaky_bucket: 2/s, tiers: {production: {rate: 9/s, queue: 0}}}\n");
    const struct limit *a = config->limits.at[0];
    const struct tier *production = config_tier(config, SPAN("production"));
    assert_int_equal(a->per_count, 3);
    assert_span_equal(a->per[1].name, "x-org");
    assert_span_equal(a->per[2].name, "Email");
    assert_true(limit_refunds(a, 304) && limit_refunds(a, 500) && limit_refunds(a, 599));
    assert_false(limit_refunds(a, 499) || limit_refunds(a, 600));
    assert_int_equal(a->unit, UNIT_REQUESTS);
    assert_int_equal(a->ban.max_ns, a->ban.for_ns);
    assert_int_equal(limit_allowance(a, config->default_tier)->size, 50);
    assert_int_equal(limit_allowance(a, production)->size, 200);
    assert_int_equal(limit_allowance(config->limits.at[1], production)->size, 7);
    assert_int_equal(config->limits.at[2]->allowance.size, 20);
    assert_int_equal(limit_allowance(config->limits.at[2], production)->size, 0);
}

TEST(routes_share_an_equal_limit_and_an_equal_upstream)
{
    load("upstream: http://a\nroutes:\n"
         "- {match: /a, limits: {n: {sliding_window: 60/min}}, upstream: 'http://a/'}\n"
         "- {match: /b, limits: {n: {sliding_window: 60 per minute, per: key}}, upstream: 'http://b'}\n");
    assert_ptr_equal(config->routes[0].limits.at[0], config->routes[1].limits.at[0]);
    assert_ptr_equal(config->routes[0].upstream, config->upstream);
    assert_int_equal(config->all_upstream_count, 2);
    assert_ptr_equal(config->all_upstreams[1], config->routes[1].upstream);
}

TEST(a_pattern_is_split_and_decoded)
{
    load("routes:\n- match:\n  - post  /V1/%6cogin/{id}/*\n  - /a/\n  - /\n  - '*'\n");
    const struct pattern *patterns = config->routes[0].patterns;
    assert_span_equal(patterns[0].method, "POST");
    assert_span_equal(patterns[0].path, "/V1/%6cogin/{id}/*");
    assert_span_equal(patterns[0].segments[1].text, "login");
    assert_span_equal(patterns[0].segments[2].text, "id");
    assert_int_equal(patterns[0].segments[3].kind, SEGMENT_REST);
    assert_int_equal(patterns[1].segment_count, 1);
    assert_int_equal(patterns[2].segment_count, 0);
    assert_int_equal(patterns[3].segments[0].kind, SEGMENT_REST);
}

TEST(patterns_overlap_when_one_request_matches_both)
{
    load("routes:\n- match: ['GET /a/{x}', 'HEAD /{y}/b', 'POST /A/*', /a, /a/b, '/*']");
    const struct pattern *p = config->routes[0].patterns;
    assert_true(pattern_overlaps(&p[0], &p[1]) && pattern_overlaps(&p[2], &p[3]));
    assert_false(pattern_overlaps(&p[0], &p[2]) || pattern_overlaps(&p[0], &p[3]));
    assert_true(pattern_covers(&p[4], &p[0], &p[1]) && pattern_covers(&p[5], &p[2], &p[2]));
    assert_false(pattern_covers(&p[4], &p[0], &p[5]) || pattern_covers(&p[3], &p[2], &p[5]));
}

TEST(a_cost_need_only_fit_the_limits_that_it_meets)
{
    load("routes:\n"
         "- {match: /api/login, cost: 1, limits: {login: {sliding_window: 5/min}}}\n"
         "- {match: /other, limits: {other: {sliding_window: 5/min}}}\n"
         "- {match: /api/*, cost: 50, limits: {n: {sliding_window: 5/min, counts: requests}, c: {concurrent: "
         "1}}}");
    assert_int_equal(config->routes[2].cost, 50);
}

TEST(a_catch_all_beside_many_routes_is_not_too_many_limits)
{
    struct buf text = {0};
    buf_printf(&text, "routes:\n- {match: '/*', limits: {all: {token_bucket: 9/s}}}\n");
    for (int i = 0; i < 1000; i++)
        buf_printf(&text, "- {match: /r%d/*, cost: 2, limits: {r%d: {token_bucket: 9/s}}}\n", i, i);
    load(buf_text(&text));
    assert_int_equal(config->route_count, 1001);
    buf_fini(&text);
}

TEST(upstreams_and_listeners_take_tls)
{
    load(
        "upstream: ['https://a', {url: 'https://b', ca: ca.pem, server_name: c, http2: yes, keep_host: on}]\n"
        "listen: [8000, {address: ':8443', tls: [{cert: a.crt, key: a.key}, {cert: b.crt, key: /b.key}]}]");
    const struct origin *origins = config->upstream->origins;
    assert_true(origins[0].verify && !origins[0].keep_host && !origins[0].http2);
    assert_true(origins[1].verify && origins[1].keep_host && origins[1].http2);
    assert_string_equal(origins[1].ca_file, "etc/ca.pem");
    assert_int_equal(config->listen[0].certificate_count, 0);
    assert_string_equal(config->listen[1].certificates[1].cert_path, "etc/b.crt");
    assert_string_equal(config->listen[1].certificates[1].key_path, "/b.key");
}

TEST(a_store_url_gives_its_parts)
{
    load("store: rediss://me:p@ss%2Fw/rd@[::1]/3\non_store_failure: deny");
    const struct store_settings *store = &config->store;
    assert_true(store->kind == STORE_REDIS && store->tls && store->trust.verify && store->deny_on_failure);
    assert_string_equal(store->user, "me");
    assert_string_equal(store->password, "p@ss/w/rd");
    assert_string_equal(store->nodes[0].host, "::1");
    assert_true(store->nodes[0].port == 6379 && store->db == 3);

    load("store: {url: 'redis+sentinel://a,b:7/main/2', password: 100%41}");
    store = &config->store;
    assert_true(store->kind == STORE_SENTINEL && store->node_count == 2 && store->db == 2 && !store->user);
    assert_true(store->nodes[0].port == 26379 && store->nodes[1].port == 7);
    assert_string_equal(store->master, "main");
    assert_string_equal(store->password, "100%41");
}

TEST(origins_are_spelled_as_browsers_send_them)
{
    load("cors_origins: ['HTTPS://App.Example.com:443/', 'http://[::1]', 'http://localhost:5173']");
    assert_span_equal(config->cors_origins[0], "https://app.example.com");
    assert_span_equal(config->cors_origins[1], "http://[::1]");
    assert_span_equal(config->cors_origins[2], "http://localhost:5173");
}

TEST(off_is_never_a_file_name)
{
    load("access_log: off\nlog: stderr\nidempotency: false\nfailed_auth: off\nheaders: []");
    assert_true(!config->access_log_path && !config->log_path && !config->failed_auth && !config->headers);
    assert_int_equal(config->idempotency, IDEMPOTENCY_OFF);
}

static struct limit_override override_of(const char *text)
{
    struct limit_override override;
    assert_true(override_parse(span_of(text), &override, &(struct error){0}));
    return override;
}

TEST(an_override_replaces_the_rate_of_its_own_limit)
{
    load("");
    const struct limit *second = config->default_tier->limits.at[0];
    struct allowance allowance = second->allowance;
    struct limit_override override = override_of("hour = 50,000 per hour");
    assert_false(override_apply(&override, second, &allowance));
    override = override_of("second=50/s");
    assert_true(override_apply(&override, second, &allowance));
    assert_int_equal(allowance.size, 500);
    override = override_of("second=1,000/s, Burst=1,500");
    assert_true(override_apply(&override, second, &allowance));
    assert_true(allowance.rate.count == 1000 && allowance.size == 1500);

    struct buf text = {0};
    override_format(&text, &override);
    assert_string_equal(buf_text(&text), "second=1000/s,burst=1500");
    buf_fini(&text);
}

TEST(an_override_must_suit_a_limit_of_the_key)
{
    static const char *const cases[][2] = {
        {"huor=5/h", "did you mean \"hour\""}, {"hour=5", "needs a period"},
        {"hour=5/h,burst=9", "rate alone"},    {"slots=5/s", "without a period"},
        {"all=5/s", "not counted per key"},
    };
    load("limits: {slots: {concurrent: 2}, all: {token_bucket: 9/s, per: global}}");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        struct limit_override override = override_of(cases[i][0]);
        assert_false(override_check(&override, config, config->default_tier, &error));
        assert_non_null(strstr(error.text, cases[i][1]));
    }
    struct limit_override override = override_of("slots=8");
    assert_true(override_check(&override, config, config->default_tier, &(struct error){0}));
}

static void add_random_route(struct buf *text, uint64_t *seed)
{
    static const char *const methods[] = {"", "GET ", "HEAD ", "POST "};
    static const char *const literals[] = {"a", "A", "b", "%62", "%2562"};
    buf_printf(text, "- match: '%s/", methods[test_random(seed) % COUNT_OF(methods)]);
    for (unsigned left = test_random(seed) % 4; left > 0; left--) {
        if (test_random(seed) % 3)
            buf_printf(text, "%s/", literals[test_random(seed) % COUNT_OF(literals)]);
        else
            buf_printf(text, "{p%u}/", left);
    }
    buf_printf(text, "%s'\n", test_random(seed) % 3 ? "" : "*");
}

TEST(the_tree_finds_each_overlap_that_comparing_every_pair_does)
{
    struct buf text = {0}, found = {0};
    uint64_t seed = 1;
    buf_add(&text, SPAN("routes:\n"));
    for (int i = 0; i < 300; i++)
        add_random_route(&text, &seed);
    load(buf_text(&text));
    const struct route *const end = config->routes + config->route_count;
    for (const struct route *one = config->routes; one < end; one++) {
        route_tree_overlapping(config->route_tree, one->patterns, &found);
        const struct route_entry *entries = (const void *)found.ptr;
        size_t count = 0;
        for (const struct route *other = config->routes; other < end; other++)
            if (pattern_overlaps(one->patterns, other->patterns))
                assert_ptr_equal(entries[count++].route, other);
        assert_int_equal(found.len, count * sizeof *entries);
    }
    buf_fini(&text);
    buf_fini(&found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_gives_the_defaults),
        cmocka_unit_test(flags_replace_the_file_and_keep_their_own_folder),
        cmocka_unit_test(the_environment_gives_text_and_never_structure),
        cmocka_unit_test(a_limit_keeps_every_option),
        cmocka_unit_test(routes_share_an_equal_limit_and_an_equal_upstream),
        cmocka_unit_test(a_pattern_is_split_and_decoded),
        cmocka_unit_test(patterns_overlap_when_one_request_matches_both),
        cmocka_unit_test(a_cost_need_only_fit_the_limits_that_it_meets),
        cmocka_unit_test(a_catch_all_beside_many_routes_is_not_too_many_limits),
        cmocka_unit_test(upstreams_and_listeners_take_tls),
        cmocka_unit_test(a_store_url_gives_its_parts),
        cmocka_unit_test(origins_are_spelled_as_browsers_send_them),
        cmocka_unit_test(off_is_never_a_file_name),
        cmocka_unit_test(an_override_replaces_the_rate_of_its_own_limit),
        cmocka_unit_test(an_override_must_suit_a_limit_of_the_key),
        cmocka_unit_test(the_tree_finds_each_overlap_that_comparing_every_pair_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
