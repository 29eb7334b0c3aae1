#include "policy_fixture.h"
#include "unit.h"

#include "routes/path.h"
#include "routes/routes.h"

static const char ROUTES[] =
    "auth: required\n"
    "routes:\n"
    "- {match: POST /v1/login, auth: optional, limits: {login: {concurrent: 1}}}\n"
    "- {match: 'GET /v1/reports/{id}', cost: 10, limits: {report: {concurrent: 1}}}\n"
    "- {match: /v1/*, cost: 2, limits: {v1: {concurrent: 1}}}\n"
    "- {match: /static/*, cost: 0}\n"
    "- {match: [/health, /caf\xc3\xa9/, /], exempt: true}\n";

static struct route_settings settings_of(const struct policy *policy, const char *method, const char *path)
{
    struct route_settings settings;
    struct buf scratch[2] = {0};
    struct http_head request = {.method_text = span_of(method), .method = http_method_of(span_of(method))};
    http_set_target(&request, span_of(path));
    assert_true(
        routes_match(policy->config, &(struct request_facts){.request = &request}, &settings, scratch));
    buf_fini(scratch);
    return settings;
}

static bool meets(struct route_settings settings, const char *limit)
{
    for (size_t at = 0; at < settings.limit_count; at++)
        if (span_equal(settings.limits[at].limit->name, span_of(limit)))
            return true;
    return false;
}

static void assert_reading(const char *raw, unsigned quirks, const char *expected)
{
    struct path path;
    struct buf joined = {0};
    path_read(&path, span_of(raw), quirks);
    for (size_t at = 0; at < path.count; at++) {
        buf_add_char(&joined, '|');
        buf_add(&joined, path_segment(&path, at));
    }
    assert_string_equal(buf_text(&joined), expected);
    assert_int_equal(path_traits(span_of(raw)).quirks & quirks, quirks);
    buf_fini(&joined);
}

TEST(each_quirk_gives_another_reading)
{
    assert_reading("//a/./b/../c/", 0, "|a|.|b|..|c");
    assert_reading("//a/./b/../c/", PATH_DOTS, "|a|c");
    assert_reading("/../../a", PATH_DOTS, "|a");
    assert_reading("/a/b//../c", PATH_DOTS, "|a|b|c");
    assert_reading("/a/b//../c", PATH_DOTS | PATH_MERGED, "|a|c");
    assert_reading("/a/.%2E/c", PATH_DOTS, "|a|.%2E|c");
    assert_reading("/a/.%2E/c", PATH_DOTS | PATH_ENCODED_DOTS, "|c");
    assert_reading("/a%2fb%5Cc\\d", PATH_ENCODED_SLASH, "|a|b%5Cc\\d");
    assert_reading("/a%2fb%5Cc\\d", PATH_ENCODED_SLASH | PATH_BACKSLASH, "|a|b|c|d");
    assert_reading("/a;x/b/..;y/c#/d", PATH_PARAMETERS | PATH_DOTS | PATH_FRAGMENT, "|a|c");
    assert_int_equal(path_traits(SPAN("/v1/Files/app.min.js/%20%zz%")).quirks, 0);
}

TEST(limits_of_every_match_apply_and_settings_come_from_the_first)
{
    struct policy *policy = fixture_policy(ROUTES);
    const struct route_settings report = settings_of(policy, "HEAD", "/v1/reports/7");
    assert_int_equal(report.cost, 10);
    assert_int_equal(report.limit_count, 2);
    assert_span_equal(report.limits[0].limit->name, "report");
    assert_span_equal(report.pattern->path, "/v1/reports/{id}");
    struct buf scratch = {0};
    struct span id;
    assert_true(route_parameter(&report.limits[0], SPAN("id"), &id, &scratch));
    assert_span_equal(id, "7");
    buf_fini(&scratch);
    assert_int_equal(settings_of(policy, "PUT", "/v1/reports/7").cost, 2);
    assert_int_equal(settings_of(policy, "GET", "/v1/reports/7/pages").cost, 2);
    assert_int_equal(settings_of(policy, "POST", "/v1/login").auth, AUTH_OPTIONAL);
    assert_int_equal(settings_of(policy, "POST", "/v1/login").cost, 2);
    assert_null(settings_of(policy, "GET", "/v10").pattern);
    fixture_free(policy);
}

TEST(only_the_written_spelling_is_lenient)
{
    struct policy *policy = fixture_policy(ROUTES);
    assert_true(settings_of(policy, "GET", "/").exempt);
    assert_true(settings_of(policy, "GET", "/caf%C3%A9/").exempt);
    assert_false(settings_of(policy, "GET", "/caf%C3%A9").exempt);
    assert_false(settings_of(policy, "OPTIONS", "*").exempt);
    assert_int_equal(settings_of(policy, "GET", "/static/a//b%2Fc;d/./.e").cost, 0);
    assert_int_equal(settings_of(policy, "GET", "/static").cost, 1);
    assert_int_equal(settings_of(policy, "post", "/v1/login").auth, AUTH_REQUIRED);
    assert_true(meets(settings_of(policy, "post", "/v1/login"), "login"));
    assert_true(meets(settings_of(policy, "GET", "/V1/x/../../health"), "v1"));
    assert_true(meets(settings_of(policy, "GET", "//v1/reports/a%2Fb"), "report"));
    fixture_free(policy);
}

/* Writes a path that some server would take for the one with these segments, and that differs from it. */
static const char *respell(struct buf *out, const char *const *segments, size_t count, uint64_t *seed)
{
    static const char *const slashes[] = {"//",      "/./",       "/x/../", "/x/%2e%2E/", "/x/..;y/", "%2F",
                                          "/x//../", "/x/../%2f", "\\",     "/;z/",       "/"};
    buf_clear(out);
    for (size_t at = 0; at < count; at++) {
        buf_add(out, span_of(slashes[test_random(seed) % (at == 0 ? 5 : COUNT_OF(slashes))]));
        for (const char *c = segments[at]; *c; c++) {
            const int letter = *c >= 'a' && test_random(seed) % 4 == 0 ? *c - 'a' + 'A' : *c;
            buf_printf(out, test_random(seed) % 4 ? "%c" : "%%%02x", letter);
        }
    }
    buf_add(out, test_random(seed) % 2 ? SPAN("/") : SPAN(""));
    return buf_text(out);
}

TEST(no_respelling_escapes_or_earns_anything)
{
    struct policy *policy = fixture_policy(ROUTES);
    struct buf path = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        const struct route_settings login =
            settings_of(policy, "POST", respell(&path, (const char *[]){"v1", "login"}, 2, &seed));
        assert_true(meets(login, "login") && login.auth == AUTH_REQUIRED);
        assert_int_equal(
            settings_of(policy, "GET", respell(&path, (const char *[]){"v1", "reports", "7"}, 3, &seed)).cost,
            10);
        assert_false(settings_of(policy, "GET", respell(&path, (const char *[]){"health"}, 1, &seed)).exempt);
    }
    buf_fini(&path);
    fixture_free(policy);
}

TEST(depth_hides_nothing)
{
    struct policy *policy = fixture_policy(ROUTES);
    struct buf path = {0};
    buf_add(&path, SPAN("/static"));
    for (int at = 0; at < 201; at++)
        buf_add(&path, at < 100 ? SPAN("/x") : SPAN("/.."));
    buf_add(&path, SPAN("/v1/login"));
    assert_true(meets(settings_of(policy, "POST", buf_text(&path)), "login"));
    buf_fini(&path);
    fixture_free(policy);
}

TEST(each_of_1000_routes_is_found)
{
    struct buf text = {0};
    buf_add(&text, SPAN("routes:\n"));
    for (unsigned at = 0; at < 1000; at++)
        buf_printf(&text, "- {match: '/g%u/{id}/r%u', cost: %u}\n", at % 30, at / 30, at % 90 + 2);
    struct policy *policy = fixture_policy(buf_text(&text));
    for (unsigned at = 0; at < 1100; at++) {
        buf_clear(&text);
        buf_printf(&text, "/g%u/7/r%u", at % 30, at / 30);
        assert_int_equal(settings_of(policy, "GET", buf_text(&text)).cost, at < 1000 ? at % 90 + 2 : 1);
    }
    buf_fini(&text);
    fixture_free(policy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_quirk_gives_another_reading),
        cmocka_unit_test(limits_of_every_match_apply_and_settings_come_from_the_first),
        cmocka_unit_test(only_the_written_spelling_is_lenient),
        cmocka_unit_test(no_respelling_escapes_or_earns_anything),
        cmocka_unit_test(depth_hides_nothing),
        cmocka_unit_test(each_of_1000_routes_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
