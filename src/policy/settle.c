#include "policy/settle.h"

#include <assert.h>

#include "base/json_reader.h"
#include "config/limit.h"
#include "http/grpc.h"
#include "limiter/rule.h"
#include "policy/over.h"
#include "policy/proven.h"
#include "policy/unsettled.h"

static bool is_charged(const struct decision *decision)
{
    return decision_has_budgets(decision) && decision->query.verdict.allowed;
}

static void settle_charge(struct decision *decision, size_t index, uint64_t cost, struct weir_time now)
{
    struct weir_charge *charge = &decision->plan.charges[index];
    const bool was_not_made = (charge->flags & WEIR_PEEK) || charge->outcome.refused;
    if (was_not_made || (decision->plan.marks[index] & CHARGE_RETURNED))
        return;
    const uint64_t held = charge->outcome.charged;
    plan_restore_extra(&decision->plan, index);
    if (UNLIKELY(decision->query.unsettled))
        decision_restore_wait(decision, index);
    decision->budgets->settle(decision->budgets, charge, cost, now);
    if (decision->plan.rules[index]->kind == WEIR_CONCURRENT)
        decision->freed_ns = now.steady_ns;
    else
        decision->settled_ns = now.steady_ns;
    if (UNLIKELY(decision->query.unsettled))
        decision_shorten_wait(decision, index);
    plan_hide_extra(&decision->plan, index);
    /* If it has changed, its times now count from the present, and the other charges' from the decision. */
    const uint64_t elapsed_ns = charge->outcome.charged == held ? 0 : decision_elapsed_ns(decision, now);
    charge->outcome.reset_ns += elapsed_ns;
    if (charge->outcome.wait_ns != WEIR_NEVER)
        charge->outcome.wait_ns += elapsed_ns;
}

static void give_back(struct decision *decision, size_t index, struct weir_time now)
{
    settle_charge(decision, index, 0, now);
    decision->plan.marks[index] |= CHARGE_RETURNED;
}

void decision_refund(struct decision *decision, struct weir_time now)
{
    for (size_t at = 0; is_charged(decision) && at < decision->plan.count; at++)
        give_back(decision, at, now);
    decision->cost = 0;
    decision->is_withdrawn = true;
}

void decision_free_slots(struct decision *decision, struct weir_time now)
{
    if (!decision->plan.holds_slots || !is_charged(decision))
        return;
    for (size_t at = 0; at < decision->plan.count; at++)
        if (decision->plan.rules[at]->kind == WEIR_CONCURRENT)
            give_back(decision, at, now);
}

/* How well a limit stands for what the caller pays: an enforced one before one in shadow, one of units before
 * one of requests, and then the longer period. 0 if it was charged nothing. */
static uint64_t quota_rank(const struct plan *plan, size_t index)
{
    const struct rule *rule = plan->rules[index];
    if (rule->kind == WEIR_CONCURRENT || (plan->charges[index].flags & WEIR_PEEK))
        return 0;
    return (uint64_t)!rule->shadow << 63 | (uint64_t)(rule->unit != UNIT_REQUESTS) << 62 |
           (rule->window_s + 1);
}

/* Each limit has its own `refund`, but usage has one cost for a request. That follows the limit of highest
 * rank: a 500 that the monthly limit refunds cost nothing, even if the limit per second keeps its charge. */
static bool quota_was_refunded(const struct plan *plan)
{
    uint64_t kept = 0, returned = 0;
    for (size_t at = 0; at < plan->count; at++) {
        uint64_t *best = plan->marks[at] & CHARGE_RETURNED ? &returned : &kept;
        *best = MAX(*best, quota_rank(plan, at));
    }
    return returned > kept;
}

bool decision_was_refunded(const struct decision *decision)
{
    return decision_needs_settling(decision) && quota_was_refunded(&decision->plan);
}

static void refund_charge(struct decision *decision, size_t index, struct weir_time now)
{
    give_back(decision, index, now);
    if (quota_was_refunded(&decision->plan))
        decision->cost = 0;
}

void decision_settle_cost(struct decision *decision, uint64_t cost, struct weir_time now)
{
    if (!is_charged(decision) || decision->preflight || decision->settings.exempt)
        return;
    if (decision->cost > decision->settings.cost && cost < decision->cost)
        return; /* weir_settle never lowers a cost that it has raised */
    decision->cost = quota_was_refunded(&decision->plan) ? 0 : cost;
    for (size_t at = 0; at < decision->plan.count; at++)
        if (decision->plan.rules[at]->unit == UNIT_COST)
            settle_charge(decision, at, cost, now);
}

/* Without a figure, the reservation stands. */
static void settle_cost(struct decision *decision, struct span figure, struct weir_time now)
{
    uint64_t cost;
    if (json_number_up(figure, WEIR_MAX_COUNT, &cost))
        decision_settle_cost(decision, cost, now);
}

void decision_settle_tokens(struct decision *decision, const struct tokens *used, struct weir_time now)
{
    struct metering *metering = &decision->metering;
    assert(decision->is_metered && !metering->is_settled);
    metering->is_settled = true;
    if (used)
        metering->tokens = *used;
    for (size_t at = 0; is_charged(decision) && at < decision->plan.count; at++) {
        const enum limit_unit unit = decision->plan.rules[at]->unit;
        if (used && unit_is_metered(unit))
            settle_charge(decision, at, metering_cost(metering, unit), now);
        else if (decision->plan.charges[at].flags & CHARGE_UNSETTLED)
            settle_charge(decision, at, decision->plan.charges[at].outcome.charged, now);
    }
}

static bool is_of_route(const struct decision *decision, const struct limit *limit)
{
    for (size_t at = 0; at < decision->settings.limit_count; at++)
        if (decision->settings.limits[at].limit == limit)
            return true;
    return false;
}

/* A wrong password gets 401 too, and whoever guesses can add any token to the request. So a limit that may be
 * there to count guesses keeps its charge. */
static bool may_count_guesses(const struct decision *decision, const struct limit *limit)
{
    if (limit_refunds(limit, 200) || limit_is_per(limit, PER_BODY))
        return true;
    return is_of_route(decision, limit) && (limit->per_count > 1 || limit->per[0].kind != PER_ACCOUNT);
}

/* Whether the upstream's 401 to a credential of its own gives a charge back. */
static bool is_forgiven(const struct decision *decision, size_t index, bool has_worked)
{
    const struct rule *rule = decision->plan.rules[index];
    /* An unspent budget is swept away, so invented credentials do not fill the table. */
    if (!has_worked && (decision->plan.marks[index] & CHARGE_OF_CREDENTIAL))
        return true;
    /* With `failed-auth` off, the limits by address and for everyone are all that holds back a flood of 401s.
     */
    if (!decision->policy->failed_auth &&
        (limit_is_per(rule->limit, PER_IP) || limit_is_per(rule->limit, PER_GLOBAL)))
        return false;
    return rule->kind != WEIR_CONCURRENT && !may_count_guesses(decision, rule->limit);
}

/* A request with no credential pays for its 401 as any anonymous one does. But a limit by account counts it
 * by address, which would hurt others at that address. So that is refunded while `failed-auth` has room. */
void decision_settle_failure(struct decision *decision, struct weir_time now)
{
    if (decision->credentials.count > 0 || decision->failure.unavailable ||
        !decision->failure.verdict.allowed)
        return;
    for (size_t at = 0; at < decision->plan.count; at++)
        if (limit_is_per(decision->plan.rules[at]->limit, PER_ACCOUNT) && is_forgiven(decision, at, false))
            refund_charge(decision, at, now);
}

static void failure_counted(struct budget_query *query)
{
    struct decision *decision = CONTAINER_OF(query, struct decision, failure);
    decision->hooks->failure_counted(decision);
}

/* True if the answer comes later. */
static bool count_failure(struct decision *decision, struct weir_time now)
{
    struct plan *plan = &decision->plan;
    if (!decision->policy->failed_auth)
        return false;
    /* It is kept just past the plan's end, as it is no part of what the client is told. */
    plan_add_address(plan, decision->policy, decision->policy->failed_auth, &decision->caller.address, 1, 0);
    plan->count--;
    decision->failure = (struct budget_query){.charges = &plan->charges[plan->count],
                                              .count = 1,
                                              .occupant = caller_occupant(&decision->caller),
                                              .answered = failure_counted};
    if (!decision->budgets->decide(decision->budgets, &decision->failure, now))
        return true;
    decision_settle_failure(decision, now);
    return false;
}

/* Lists `failed-auth` in the budget fields, since it is what will stop this caller. A shared store counts the
 * failure too late for the response, so the figures are those that the decision peeked at, less one. */
static void show_failure(struct plan *plan, size_t index)
{
    struct weir_outcome *outcome = &plan->charges[index].outcome;
    plan->charges[index].flags &= ~(uint32_t)WEIR_PEEK;
    plan->marks[index] |= CHARGE_RETURNED;
    if (outcome->remaining > 0)
        outcome->remaining--;
    if (outcome->reset_ns == 0)
        outcome->reset_ns = plan->rules[index]->allowance.rate.period_ns;
    outcome->wait_ns = outcome->reset_ns;
}

static bool had_spent_nothing(const struct plan *plan)
{
    for (size_t at = 0; at < plan->count; at++) {
        const struct weir_outcome *outcome = &plan->charges[at].outcome;
        if (plan->marks[at] & CHARGE_OF_CREDENTIAL && outcome->remaining + outcome->charged < outcome->limit)
            return false;
    }
    return true;
}

/* A path that does not exist answers 404 to any credential, so invented ones would pass there without limit.
 * But a real customer's first request may get a 4xx too, so it takes many to count as one failure. */
static bool counts_as_failure(const struct decision *decision, unsigned status)
{
    enum { DOUBTS_PER_FAILURE = 32 };
    static _Thread_local unsigned doubts;
    return status / 100 == 4 && decision->unproven && had_spent_nothing(&decision->plan) &&
           ++doubts % DOUBTS_PER_FAILURE == 0;
}

/* Under `auth: upstream`, its answer is what tells a real credential from an invented one. */
static bool learn_from(struct decision *decision, unsigned status, struct weir_time now)
{
    if (status < 400 && decision->unproven)
        proven_add(&decision->credentials, caller_occupant(&decision->caller));
    if (status != 401)
        return counts_as_failure(decision, status) && count_failure(decision, now);
    const bool has_worked = proven_remove(&decision->credentials);
    const bool waits = count_failure(decision, now);
    /* `failed-auth` never stops an issued key, so that pays for its 401s itself. */
    if (decision->caller.principals->kind != PRINCIPAL_CREDENTIAL)
        return waits;
    for (size_t at = 0; at < decision->plan.count; at++) {
        if (decision->plan.charges[at].flags & WEIR_PEEK)
            show_failure(&decision->plan, at);
        else if (is_forgiven(decision, at, has_worked))
            refund_charge(decision, at, now);
    }
    return waits;
}

static bool settle_status(struct decision *decision, unsigned status, bool from_upstream,
                          struct weir_time now)
{
    assert(is_charged(decision) && decision->settling != STATUS_SETTLED);
    decision->settling = STATUS_SETTLED;
    decision->settled_status = (uint16_t)status;
    decision->settled_ns = now.steady_ns;
    for (size_t at = 0; decision->plan.may_refund && at < decision->plan.count; at++)
        if (limit_refunds(decision->plan.rules[at]->limit, status))
            refund_charge(decision, at, now);
    if (!from_upstream || decision->settings.auth != AUTH_UPSTREAM || decision->preflight)
        return false;
    return learn_from(decision, status, now);
}

static bool promises_trailer(const struct http_head *response, struct span name)
{
    HTTP_EACH_FIELD (field, response)
        if (span_iequal(field->name, SPAN("trailer")) && http_list_has(field->value, name))
            return true;
    return false;
}

bool decision_settle(struct decision *decision, unsigned status, const struct http_head *response,
                     struct weir_time now)
{
    const struct route_settings *settings = &decision->settings;
    if (decision->settling != STATUS_UNKNOWN || !is_charged(decision) || settings->exempt)
        return false;
    struct span figure = {0};
    if (response && settings->cost_header.len) {
        figure = http_value_named(response, settings->cost_header);
        decision->cost_in_trailer = !figure.len && promises_trailer(response, settings->cost_header);
    }
    const bool status_matters = decision->plan.may_refund || settings->auth == AUTH_UPSTREAM;
    if (status_matters && response && status == 200 && grpc_has_status(response))
        status = grpc_http_status(http_value_named(response, GRPC_STATUS));
    if (!status && !figure.len) {
        decision->settling = STATUS_MAY_TRAIL;
        return false;
    }
    const bool waits = settle_status(decision, status ? status : 200, response != NULL, now);
    settle_cost(decision, figure, now);
    return waits;
}

void decision_settle_message(struct decision *decision, struct weir_time now)
{
    settle_status(decision, 200, true, now);
}

bool decision_settle_trailers(struct decision *decision, struct span trailers, struct weir_time now)
{
    if (!is_charged(decision))
        return false;
    bool waits = false;
    struct span figure = {0};
    for (struct span name, value; http_next_line(&trailers, &name, &value);) {
        if (span_iequal(name, decision->settings.cost_header))
            figure = value;
        else if (decision->settling == STATUS_MAY_TRAIL && span_iequal(name, GRPC_STATUS) &&
                 grpc_http_status(value))
            waits = settle_status(decision, grpc_http_status(value), true, now);
    }
    settle_cost(decision, figure, now);
    return waits;
}
