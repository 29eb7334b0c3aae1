/* From a request to the text of its answer, with time passed in. */
#include "policy_fixture.h"
#include "unit.h"

#include "policy/answer.h"
#include "policy/budget_refs.h"

#define START_S UINT64_C(1800000000)

struct scene {
    struct policy *policy;
    struct caller caller;
    struct http_field fields[2];
    struct http_head request;
    struct plan plan;
    struct weir_verdict verdict;
    struct buf scratch[2], told;
};

static void scene_init(struct scene *scene, const char *yaml)
{
    *scene = (struct scene){
        .policy = fixture_policy(yaml), .caller.principal_count = 1, .request.fields = scene->fields};
    assert_true(ip_parse(SPAN("2001:db8::7"), &scene->caller.address));
    principal_of_key(scene->caller.principals, scene->policy->config, SPAN("k_1"), SPAN("gone"));
}

static void scene_fini(struct scene *scene)
{
    fixture_free(scene->policy);
    buf_fini(&scene->scratch[0]);
    buf_fini(&scene->scratch[1]);
    buf_fini(&scene->told);
}

static bool ask(struct scene *scene, uint64_t at_ms)
{
    const uint64_t ns = START_S * WEIR_SECOND + at_ms * 1000000;
    const struct weir_time now = {ns, ns};
    const struct plan_input input = {.caller = &scene->caller, .request = &scene->request, .cost = 1};
    plan_clear(&scene->plan);
    assert_int_equal(plan_add_request(&scene->plan, scene->policy, &input, scene->scratch), PLAN_SOUND);
    scene->verdict = weir_decide(scene->policy->limiter, scene->plan.charges, scene->plan.count, now);
    buf_clear(&scene->told);
    answer_put_budgets(&scene->told, scene->policy->config, &scene->plan, answer_shown(&scene->plan), now, 0);
    return scene->verdict.allowed;
}

TEST(thirteen_requests_on_the_default_tier)
{
    struct scene scene;
    scene_init(&scene, "");
    for (int at = 0; at < 13; at++)
        assert_true(ask(&scene, 0));
    assert_string_equal(buf_text(&scene.told),
                        "X-RateLimit-Limit: 100\r\n"
                        "X-RateLimit-Remaining: 87\r\n"
                        "X-RateLimit-Reset: 1800000002\r\n"
                        "X-RateLimit-Window: 1\r\n"
                        "RateLimit-Policy: \"second\";q=100;w=10, \"hour\";q=10000;w=3600\r\n"
                        "RateLimit: \"second\";r=87;t=2, \"hour\";r=9987;t=3600\r\n");
    scene_fini(&scene);
}

TEST(a_sliding_window_names_the_exact_wait)
{
    struct scene scene;
    scene_init(&scene, "tiers: {t: {minute: {sliding_window: 10/min}}}");
    for (uint64_t at_ms = 0; at_ms < 20000; at_ms += 2000)
        assert_true(ask(&scene, at_ms));
    assert_false(ask(&scene, 20000));
    assert_int_equal(answer_retry_after_s(scene.verdict.retry_ns), 40);
    assert_non_null(strstr(buf_text(&scene.told), "RateLimit: \"minute\";r=0;t=40\r\n"));
    assert_false(ask(&scene, 59000));
    assert_true(ask(&scene, 60000));
    scene_fini(&scene);
}

TEST(refusals_do_not_keep_a_steady_caller_out)
{
    struct scene scene;
    unsigned passed = 0;
    scene_init(&scene, "tiers: {t: {minute: {sliding_window: 10/min}}}");
    for (uint64_t at_ms = 0; at_ms < 600000; at_ms += 5000)
        passed += ask(&scene, at_ms);
    assert_int_equal(passed, 100);
    scene_fini(&scene);
}

TEST(an_empty_bucket_gives_the_wait_for_one_and_concurrency_is_only_listed)
{
    struct scene scene;
    scene_init(&scene, "tiers: {t: {b: {token_bucket: 1/5s, burst: 2}, c: {concurrent: 2}}}");
    assert_true(ask(&scene, 0) && ask(&scene, 0));
    assert_non_null(strstr(buf_text(&scene.told), "Reset: 1800000010\r\nX-RateLimit-Window: 5\r\n"));
    assert_non_null(
        strstr(buf_text(&scene.told), "\"b\";q=2;w=10, \"c\";q=2;qu=\"concurrent-requests\"\r\n"));
    assert_non_null(strstr(buf_text(&scene.told), "\"b\";r=0;t=5, "));
    scene_fini(&scene);
}

TEST(a_bans_label_is_printable_and_holds_no_secret)
{
    struct scene scene;
    scene_init(&scene, "tiers: {t: {a: {concurrent: 1, per: [ip, 'header:X-Team', 'header:X-Token'],"
                       " ban: {after: 1, within: 1s, for: 1s}}}}");
    http_add_field(&scene.request, SPAN("X-Team"), SPAN("a b\xff"));
    http_add_field(&scene.request, SPAN("X-Token"), SPAN("abc"));
    assert_true(ask(&scene, 0));
    assert_span_equal(((struct span){scene.plan.charges->label, scene.plan.charges->label_len}),
                      "ip:2001:db8::/64 header:x-team=a%20b%ff header:x-token#ba7816bf8f01cfea414140de");
    scene_fini(&scene);
}

TEST(budget_refs_read_what_requests_spent_and_spend_nothing)
{
    struct scene scene;
    struct budget_refs refs;
    const uint64_t ns = START_S * WEIR_SECOND;
    scene_init(&scene,
               "tiers: {t: {own: {sliding_window: 10/h}}}\n"
               "limits: {near: {sliding_window: 10/h, per: ip}, all: {sliding_window: 20/h, per: global}}\n"
               "routes: [{match: /a, limits: {route: {sliding_window: 5/h}}}]");
    assert_true(ask(&scene, 0) && ask(&scene, 0) && ask(&scene, 0));
    assert_true(budget_refs_init(&refs, scene.policy, scene.caller.principals));
    assert_true(refs.count >= 4 && !refs.at[1].derived && refs.at[3].on_routes);
    const uint64_t remaining[] = {7, 0, 17, 5};
    for (size_t at = 0; at < 2 * COUNT_OF(remaining); at++) {
        const struct budget_ref *ref = &refs.at[at / 2];
        struct weir_charge charge = {.rule = ref->rule->handle, .subject = ref->subject};
        weir_decide(scene.policy->limiter, &charge, 1, (struct weir_time){ns, ns});
        assert_true(!ref->derived || charge.outcome.remaining == remaining[at / 2]);
    }
    budget_refs_fini(&refs);
    scene_fini(&scene);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(thirteen_requests_on_the_default_tier),
        cmocka_unit_test(a_sliding_window_names_the_exact_wait),
        cmocka_unit_test(refusals_do_not_keep_a_steady_caller_out),
        cmocka_unit_test(an_empty_bucket_gives_the_wait_for_one_and_concurrency_is_only_listed),
        cmocka_unit_test(a_bans_label_is_printable_and_holds_no_secret),
        cmocka_unit_test(budget_refs_read_what_requests_spent_and_spend_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
