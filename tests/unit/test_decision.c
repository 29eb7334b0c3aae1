/* Whole requests, decided and settled with a policy, a keyring and a limiter: no loop, socket or clock. */
#include "folder.h"
#include "policy_fixture.h"

#include "keys/ops.h"
#include "policy/settle.h"
#include "store/store.h"

struct rig {
    struct budget_client budgets;
    struct policy *policy;
    struct store *store;
    struct keyring *keyring;
    char bearer[128]; /* of the one issued key */
    struct weir_time now;
    struct buf scratch[2];
    struct http_field fields[4];
    struct http_head request;
    struct decision decision;
};

static bool decide(struct budget_client *budgets, struct budget_query *query, struct weir_time now)
{
    struct weir_limiter *limiter = CONTAINER_OF(budgets, struct rig, budgets)->policy->limiter;
    query->verdict = weir_decide(limiter, query->charges, query->count, now);
    query->decided_at = now;
    return true;
}

static void settle(struct budget_client *budgets, struct weir_charge *charge, uint64_t cost,
                   struct weir_time now)
{
    weir_settle(CONTAINER_OF(budgets, struct rig, budgets)->policy->limiter, charge, cost, now);
}

static void rig_init(struct rig *rig, const char *folder, const char *settings)
{
    char yaml[1024];
    struct error error;
    json_t *key;
    (void)snprintf(yaml, sizeof yaml, "data_dir: %s\nupstream: http://127.0.0.1:9\n%s", folder, settings);
    *rig = (struct rig){.budgets = {.decide = decide, .settle = settle}, .policy = fixture_policy(yaml)};
    rig->store = store_open(rig->policy->config, STORE_COMMAND, &error);
    assert_non_null(rig->store);
    assert_int_equal(key_create(rig->store->keys, rig->policy->config, &(struct key_fields){0}, &key, &error),
                     KEY_OK);
    (void)snprintf(rig->bearer, sizeof rig->bearer, "Bearer %s",
                   json_string_value(json_object_get(key, "key")));
    json_decref(key);
    rig->now = weir_now(); /* before the keyring's reading, so that a request of this time need not wait */
    rig->keyring = keyring_new(rig->store->keys, &error);
    assert_non_null(rig->keyring);
}

static void rig_fini(struct rig *rig)
{
    decision_fini(&rig->decision);
    keyring_free(rig->keyring);
    store_close(rig->store);
    fixture_free(rig->policy);
    buf_fini(&rig->scratch[0]);
    buf_fini(&rig->scratch[1]);
}

/* More may be added to the request until the first `advance`. */
static void begin(struct rig *rig, const char *method, const char *target, const char *authorization)
{
    struct ip peer;
    assert_true(ip_parse(SPAN("192.0.2.1"), &peer));
    rig->request = (struct http_head){.fields = rig->fields,
                                      .method_text = span_of(method),
                                      .method = (uint8_t)http_method_of(span_of(method))};
    http_set_target(&rig->request, span_of(target));
    if (authorization)
        http_add_field(&rig->request, SPAN("Authorization"), span_of(authorization));
    const struct decision_input input = {.policy = rig->policy,
                                         .keyring = rig->keyring,
                                         .budgets = &rig->budgets,
                                         .scratch = rig->scratch,
                                         .request = &rig->request,
                                         .peer = &peer,
                                         .forwards = true};
    decision_fini(&rig->decision);
    decision_init(&rig->decision, &input, rig->now);
}

static void announce_form(struct rig *rig, struct span body)
{
    http_add_field(&rig->request, SPAN("Content-Type"), SPAN("application/x-www-form-urlencoded"));
    rig->request.body = BODY_SIZED;
    rig->request.length = body.len;
}

static enum decision_step advance(struct rig *rig)
{
    return decision_advance(&rig->decision, rig->now);
}

static bool is_allowed(struct rig *rig)
{
    assert_true(decision_charge(&rig->decision, rig->now));
    return rig->decision.query.verdict.allowed;
}

static bool get(struct rig *rig, const char *target, const char *authorization)
{
    begin(rig, "GET", target, authorization);
    assert_int_equal(advance(rig), DECISION_READY);
    return is_allowed(rig);
}

/* Returns what is then left of the first budget. */
static uint64_t respond(struct rig *rig, unsigned status, const char *cost)
{
    struct http_field field;
    struct http_head response = {.status = (uint16_t)status, .fields = &field};
    if (cost)
        http_add_field(&response, SPAN("X-Cost"), span_of(cost));
    assert_false(decision_settle(&rig->decision, status, &response, rig->now));
    return rig->decision.plan.charges[0].outcome.remaining;
}

static void a_key_is_charged_refused_and_refilled(void **state)
{
    struct rig rig;
    rig_init(&rig, *state, "auth: required\ntiers: {t: {hour: {sliding_window: 2/h}}}");
    assert_true(get(&rig, "/", rig.bearer));
    assert_int_equal(rig.decision.caller.principals->kind, PRINCIPAL_KEY);
    assert_true(get(&rig, "/", rig.bearer));
    assert_false(get(&rig, "/", rig.bearer));

    rig.now.steady_ns += 2 * 3600 * NS_PER_S;
    rig.now.wall_ns += 2 * 3600 * NS_PER_S;
    begin(&rig, "GET", "/", rig.bearer);
    assert_int_equal(advance(&rig), DECISION_NEEDS_KEYS); /* the keyring was read two hours ago */
    assert_int_equal(advance(&rig), DECISION_READY);
    assert_true(is_allowed(&rig));
    rig_fini(&rig);
}

static void a_missing_key_counts_as_a_failure(void **state)
{
    struct rig rig;
    rig_init(&rig, *state, "auth: required");
    begin(&rig, "GET", "/", NULL);
    assert_int_equal(advance(&rig), DECISION_UNAUTHENTICATED);
    assert_int_equal(rig.decision.rejection.status, 401);
    assert_int_equal(rig.decision.plan.count, 1);
    assert_ptr_equal(rig.decision.plan.rules[0], rig.policy->failed_auth);
    rig_fini(&rig);
}

static void a_response_settles_the_cost_or_refunds_it(void **state)
{
    struct rig rig;
    rig_init(&rig, *state,
             "tiers: {t: {hour: {sliding_window: 100/h, refund: [5xx]}}}\n"
             "routes: [{match: /search, cost: 10, cost_header: X-Cost}]");
    assert_true(get(&rig, "/search", rig.bearer));
    assert_int_equal(respond(&rig, 200, NULL), 90);
    assert_true(get(&rig, "/search", rig.bearer));
    assert_int_equal(respond(&rig, 200, "2.5"), 87);
    assert_int_equal(rig.decision.cost, 3);
    assert_true(get(&rig, "/search", rig.bearer));
    assert_int_equal(respond(&rig, 500, NULL), 87);
    assert_int_equal(rig.decision.cost, 0);
    rig_fini(&rig);
}

static void a_limit_by_a_field_asks_for_the_body(void **state)
{
    struct rig rig;
    rig_init(&rig, *state,
             "routes: [{match: POST /login, limits: {guesses: {sliding_window: 1/h, per: body:user}}}]");
    const struct span bodies[] = {SPAN("user=a"), SPAN("user=b"), SPAN("user=a")};
    for (size_t at = 0; at < COUNT_OF(bodies); at++) {
        begin(&rig, "POST", "/login", NULL);
        announce_form(&rig, bodies[at]);
        assert_int_equal(advance(&rig), DECISION_NEEDS_BODY);
        decision_set_body(&rig.decision, bodies[at], true);
        assert_int_equal(advance(&rig), DECISION_READY);
        assert_int_equal(is_allowed(&rig), at < 2);
    }
    begin(&rig, "POST", "/login", NULL);
    announce_form(&rig, bodies[0]);
    assert_int_equal(advance(&rig), DECISION_NEEDS_BODY);
    decision_set_body(&rig.decision, bodies[0], false);
    assert_int_equal(advance(&rig), DECISION_REJECTED);
    assert_int_equal(rig.decision.rejection.status, 413);
    rig_fini(&rig);
}

static void a_method_in_the_body_brings_its_routes(void **state)
{
    struct rig rig;
    const struct span body = SPAN("_method=DELETE");
    rig_init(&rig, *state, "routes: [{match: DELETE /item, cost: 7}]");
    begin(&rig, "POST", "/item", rig.bearer);
    announce_form(&rig, body);
    assert_int_equal(advance(&rig), DECISION_NEEDS_BODY_START);
    assert_true(decision_scan_body(&rig.decision, body, true, false));
    assert_int_equal(advance(&rig), DECISION_READY);
    assert_int_equal(rig.decision.cost, 7);
    rig_fini(&rig);
}

static void a_repeat_of_an_idempotent_request_can_be_repriced(void **state)
{
    struct rig rig;
    rig_init(&rig, *state, "routes: [{match: POST /pay, cost: 7}]");
    begin(&rig, "POST", "/pay", rig.bearer);
    http_add_field(&rig.request, SPAN("Idempotency-Key"), SPAN("k"));
    assert_int_equal(advance(&rig), DECISION_NEEDS_RECORD);
    decision_repeat(&rig.decision);
    assert_int_equal(advance(&rig), DECISION_READY);
    assert_int_equal(rig.decision.plan.charges[0].cost, 1);
    rig_fini(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_key_is_charged_refused_and_refilled),
        FOLDER_TEST(a_missing_key_counts_as_a_failure),
        FOLDER_TEST(a_response_settles_the_cost_or_refunds_it),
        FOLDER_TEST(a_limit_by_a_field_asks_for_the_body),
        FOLDER_TEST(a_method_in_the_body_brings_its_routes),
        FOLDER_TEST(a_repeat_of_an_idempotent_request_can_be_repriced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
