#include "policy/decision.h"

#include <assert.h>

#include "http/problem.h"
#include "policy/account.h"
#include "policy/address.h"
#include "policy/over.h"
#include "policy/reserve.h"
#include "policy/unsettled.h"
#include "routes/field.h"

void decision_init(struct decision *decision, const struct decision_input *input, struct weir_time now)
{
    const struct config *config = input->policy->config;
    memset(&decision->phase, 0, offsetof(struct decision, query) - offsetof(struct decision, phase));
    decision->policy = input->policy;
    decision->config = config;
    decision->keyring = input->keyring;
    decision->bans = input->bans;
    decision->budgets = input->budgets;
    decision->hooks = input->hooks;
    decision->scratch = input->scratch;
    decision->request = input->request;
    decision->began_ns = now.steady_ns;
    decision->forwards = input->forwards;
    decision->credentials.count = 0;
    memset(&decision->settings, 0, offsetof(struct route_settings, limits));
    plan_clear(&decision->plan);

    caller_make_anonymous(&decision->caller, config);
    decision->caller.address = *input->peer;
    /* A balancer that speaks the PROXY protocol passes headers on as the client wrote them. */
    decision->peer_trusted =
        address_trusted(config, input->peer) && config->address_from != ADDRESS_FROM_PROXY_PROTOCOL;
    if (decision->peer_trusted && address_is_given(config, input->request))
        decision->caller.address = address_behind(config, input->peer, input->request).address;
}

void decision_fini(struct decision *decision)
{
    while (decision->jwt_count)
        jwt_release(decision->jwts[--decision->jwt_count]);
    if (decision->scanning != SCAN_NOTHING)
        method_scan_fini(&decision->method_scan);
}

static const struct ban_set *bans_with_names(const struct decision *decision)
{
    const struct ban_set *bans = decision_bans(decision);
    return bans && bans->has_names ? bans : NULL;
}

static enum plan_fault make_plan(struct decision *decision, bool read_only)
{
    const struct policy *policy = decision->policy;
    const struct ip *address = &decision->caller.address;
    struct plan *plan = &decision->plan;
    plan_clear(plan);
    if (decision->settings.exempt)
        return PLAN_SOUND;
    if (decision->preflight) {
        plan_add_address(plan, policy, policy->preflight, address, read_only ? 0 : 1, 0);
        return PLAN_SOUND;
    }
    const struct plan_input input = {
        .caller = &decision->caller,
        .settings = &decision->settings,
        .request = decision->request,
        .body = decision->body,
        .cost = decision->cost,
        .read_only = read_only,
        .bans = bans_with_names(decision),
        .unproven = decision->unproven,
        .key_test = {decision->keyring, &decision->credentials},
    };
    const enum plan_fault fault = plan_add_request(plan, policy, &input, decision->scratch);
    if (decision->unproven && !read_only)
        plan_add_address(plan, policy, policy->failed_auth, address, 1, WEIR_PEEK);
    return fault;
}

void decision_plan_read_only(struct decision *decision)
{
    make_plan(decision, true);
}

bool decision_for_subject(struct decision *decision, const struct tier *tier, struct span subject,
                          struct span account, uint64_t cost, struct weir_time now)
{
    principal_of_subject(decision->caller.principals, tier, subject);
    decision->caller.principals->account = account;
    principal_join_account(decision->caller.principals, decision->config, decision->keyring);
    decision->cost = cost;
    const struct ban_set *bans = decision_bans(decision);
    if (decision_meets_ban(decision, bans ? decision_find_ban(decision, bans) : NULL, now))
        return true;
    const struct plan_input input = {.caller = &decision->caller,
                                     .cost = cost,
                                     .read_only = cost == 0,
                                     .key_test = {decision->keyring, &decision->credentials}};
    plan_clear(&decision->plan);
    return plan_add_request(&decision->plan, decision->policy, &input, decision->scratch) == PLAN_SOUND;
}

static enum decision_step check_forwarding(struct decision *decision)
{
    const struct http_head *request = decision->request;
    const struct route_settings *settings = &decision->settings;
    if (!settings->upstream)
        return decision_reject(decision, 404, "No route for this path has an upstream.");
    if (idempotency_key_present(request))
        return decision_is_idempotent(decision) ? DECISION_NEEDS_RECORD : DECISION_READY;
    if (settings->idempotency == IDEMPOTENCY_REQUIRED && !settings->exempt &&
        (request->method == METHOD_POST || request->method == METHOD_PATCH))
        return decision_reject(
            decision, 400,
            "This request needs an Idempotency-Key header: a new random value, which its retries repeat.");
    return DECISION_READY;
}

static enum decision_step find_routes_and_caller(struct decision *decision, struct weir_time now)
{
    const bool cost_was_set = decision->cost != decision->settings.cost;
    decision->preflight = request_is_preflight(decision->request);
    const enum decision_step step = decision_route(decision, now);
    if (!cost_was_set)
        decision->cost = decision->settings.cost;
    if (step != DECISION_READY)
        return step;
    const bool is_first_look = decision->phase == PHASE_NEW;
    decision->phase = PHASE_IDENTIFIED;
    return is_first_look && decision->forwards ? check_forwarding(decision) : DECISION_READY;
}

static enum body_need body_need(const struct decision *decision)
{
    if (decision->request->body == BODY_NONE || decision->settings.exempt)
        return BODY_UNNEEDED;
    return plan_needs_body(decision->policy, &decision->caller, &decision->settings);
}

enum decision_step decision_reject_body(struct decision *decision)
{
    if (decision->body_status != 413)
        return decision_reject(
            decision, 415, "This endpoint cannot read the body. Send it in UTF-8, without Content-Encoding.");
    struct buf text = {.ptr = decision->detail, .cap = sizeof decision->detail, .fixed = true};
    buf_add(&text, SPAN(BODY_TOO_LONG));
    size_format(&text, decision->settings.max_body_read);
    buf_add_char(&text, '.');
    return decision_reject(decision, 413, buf_text(&text));
}

static enum decision_step plan_charges(struct decision *decision, struct weir_time now)
{
    /* A body that a limit cannot read might still name a victim to the upstream. */
    if (decision->body_status && body_need(decision) == BODY_NEEDED)
        return decision_reject_body(decision);
    const enum plan_fault fault = make_plan(decision, false);
    if (UNLIKELY(decision->plan.ban) && decision_meets_ban(decision, decision->plan.ban, now))
        return DECISION_READY;
    if (fault == PLAN_SOUND)
        return UNLIKELY(decision->settings.llm) ? decision_reserve(decision) : DECISION_READY;
    if (fault == PLAN_TOO_MANY_LIMITS)
        return decision_reject(decision, 400, DECISION_AMBIGUOUS);
    if (fault == PLAN_NO_MEMORY)
        return decision_reject(decision, 503, problem_detail(PROBLEM_OVERLOADED));
    return decision_reject(
        decision, 400,
        "A header, parameter or field that this endpoint is limited by has several values, "
        "or is in JSON that is malformed or over 128 levels deep. Send one value.");
}

enum decision_step decision_advance(struct decision *decision, struct weir_time now)
{
    while (decision->phase != PHASE_HAS_BODY) {
        if (decision->phase != PHASE_IDENTIFIED) {
            const enum decision_step step = find_routes_and_caller(decision, now);
            if (step != DECISION_READY)
                return step;
        }
        if (decision->scanning == SCAN_AHEAD) {
            decision->scanning = SCAN_PEEKING;
            return DECISION_NEEDS_BODY_START;
        }
        if (decision->scanning == SCAN_PEEKING)
            decision->scanning = SCAN_ALONG;
        if (decision->scanning == SCAN_ALONG && decision_found_new_methods(decision)) {
            decision->phase = PHASE_OVERRIDDEN;
        } else if (body_need(decision) != BODY_UNNEEDED || decision_has_prompt(decision)) {
            return DECISION_NEEDS_BODY;
        } else {
            decision->phase = PHASE_HAS_BODY;
        }
    }
    return plan_charges(decision, now);
}

void decision_repeat(struct decision *decision)
{
    assert(decision->phase >= PHASE_IDENTIFIED);
    decision->cost = 1;
    decision->is_repeat = true;
    decision->phase = PHASE_IDENTIFIED;
}

void decision_set_body(struct decision *decision, struct span body, bool whole)
{
    assert(decision->phase != PHASE_HAS_BODY);
    if (decision->phase == PHASE_IDENTIFIED) /* or else it is for the routes, which are yet to be found */
        decision->phase = PHASE_HAS_BODY;
    decision->body_start = body;
    decision->body_status = 0;
    if (!whole)
        decision->body_status = 413;
    else if (http_content_coding(decision->request).len || field_is_wide_json(body))
        decision->body_status = 415;
    else
        decision->body = body;
    decision->body_state = decision->body_status ? BODY_STATE_UNKNOWABLE : BODY_STATE_WHOLE;
}

/* False if `answered` follows. */
static bool ask_budgets(struct decision *decision, void (*answered)(struct budget_query *query),
                        struct weir_time now)
{
    struct budget_client *budgets = decision->budgets;
    decision->query = (struct budget_query){
        .charges = decision->plan.charges,
        .count = decision->plan.count,
        .occupant = decision->plan.may_occupy ? caller_occupant(&decision->caller) : 0,
        .totals = decision->plan.is_watched ? decision->plan.totals : NULL,
        .unsettled = UNLIKELY(decision->settings.llm) ? decision_mark_reservations(decision) : NULL,
        .answered = answered,
        .verdict = {.allowed = true},
        .decided_at = now,
    };
    return decision->plan.count == 0 || budgets->decide(budgets, &decision->query, now);
}

static void store_answered(struct budget_query *query);

/* False if the budgets have been asked again, and store_answered follows. */
static bool take_verdict(struct decision *decision)
{
    while (UNLIKELY(decision->plan.is_elastic) && decision_refit_budgets(decision))
        if (!ask_budgets(decision, store_answered, decision->query.decided_at))
            return false;
    decision->has_verdict = true;
    if (UNLIKELY(decision->query.unsettled))
        decision_shorten_waits(decision);
    for (size_t at = 0; UNLIKELY(decision->plan.is_watched) && at < decision->plan.count; at++)
        plan_hide_extra(&decision->plan, at);
    return true;
}

static void store_answered(struct budget_query *query)
{
    struct decision *decision = CONTAINER_OF(query, struct decision, query);
    assert(!decision->has_verdict);
    if (take_verdict(decision))
        decision->hooks->verdict_came(decision);
}

static void probe_answered(struct budget_query *query)
{
    struct decision *decision = CONTAINER_OF(query, struct decision, query);
    decision_fit_budgets(decision);
    if (ask_budgets(decision, store_answered, query->decided_at))
        store_answered(query);
}

bool decision_charge(struct decision *decision, struct weir_time now)
{
    if (UNLIKELY(decision->banned_until_ms)) {
        decision_refuse_banned(decision, now);
        return true;
    }
    decision->has_verdict = false;
    if (UNLIKELY(decision->plan.is_elastic)) {
        decision_probe_budgets(decision);
        if (!ask_budgets(decision, probe_answered, now))
            return false;
        decision_fit_budgets(decision);
    }
    return ask_budgets(decision, store_answered, now) && take_verdict(decision);
}
