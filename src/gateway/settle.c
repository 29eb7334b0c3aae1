#include "gateway/call.h"
#include "gateway/proven.h"
#include "gateway/worker.h"

static bool is_charged(const struct call *call)
{
    return call_has_budgets(call) && call->query.verdict.allowed;
}

static void settle_charge(struct call *call, size_t index, uint64_t cost)
{
    struct weir_charge *charge = &call->plan.charges[index];
    const bool was_not_made = (charge->flags & WEIR_PEEK) || charge->outcome.refused;
    if (was_not_made || (call->plan.marks[index] & CHARGE_RETURNED))
        return;
    call->worker->budgets->settle(call->worker->budgets, charge, cost, call->now);
    /* Its times now count from the present, and the other charges' from the decision. */
    const uint64_t elapsed_ns = call_elapsed_ns(call);
    charge->outcome.reset_ns += elapsed_ns;
    if (charge->outcome.wait_ns != WEIR_NEVER)
        charge->outcome.wait_ns += elapsed_ns;
}

static void give_back(struct call *call, size_t index)
{
    settle_charge(call, index, 0);
    call->plan.marks[index] |= CHARGE_RETURNED;
}

void call_refund(struct call *call)
{
    call_read_clock(call);
    for (size_t at = 0; is_charged(call) && at < call->plan.count; at++)
        give_back(call, at);
    call->cost = 0;
}

void call_free_slots(struct call *call)
{
    if (!call->plan.holds_slots || !is_charged(call))
        return;
    for (size_t at = 0; at < call->plan.count; at++)
        if (call->plan.meters[at]->kind == WEIR_CONCURRENT)
            give_back(call, at);
}

/* How well a limit stands for what the caller pays: an enforced one before one in shadow, one of units before
 * one of requests, and then the longer period. 0 if it was charged nothing. */
static uint64_t quota_rank(const struct plan *plan, size_t index)
{
    const struct meter *meter = plan->meters[index];
    if (meter->kind == WEIR_CONCURRENT || (plan->charges[index].flags & WEIR_PEEK))
        return 0;
    return (uint64_t)!meter->shadow << 63 | (uint64_t)!meter->counts_requests << 62 | (meter->window_s + 1);
}

/* Usage has one cost for a request, though each limit has its own `refund`. It follows the quota: a 500 that
 * the month gives back cost nothing, even if it still counts against the second. */
static bool quota_was_refunded(const struct plan *plan)
{
    uint64_t kept = 0, returned = 0;
    for (size_t at = 0; at < plan->count; at++) {
        uint64_t *best = plan->marks[at] & CHARGE_RETURNED ? &returned : &kept;
        *best = MAX(*best, quota_rank(plan, at));
    }
    return returned > kept;
}

static void refund_charge(struct call *call, size_t index)
{
    give_back(call, index);
    if (quota_was_refunded(&call->plan))
        call->cost = 0;
}

/* A fraction rounds up. */
static bool parse_cost(struct span text, uint64_t *cost)
{
    if (!span_to_u64(span_cut(&text, '.'), cost))
        return false;
    bool has_fraction = false;
    for (size_t at = 0; at < text.len; at++) {
        if (!ascii_digit(text.ptr[at]))
            return false;
        has_fraction |= text.ptr[at] != '0';
    }
    *cost = *cost < WEIR_MAX_COUNT ? *cost + has_fraction : WEIR_MAX_COUNT;
    return true;
}

/* Without a figure, the reservation stands. */
static void settle_cost(struct call *call, struct span figure)
{
    uint64_t cost;
    if (call->preflight || !parse_cost(figure, &cost))
        return;
    call->cost = quota_was_refunded(&call->plan) ? 0 : cost;
    for (size_t at = 0; at < call->plan.count; at++)
        if (!call->plan.meters[at]->counts_requests)
            settle_charge(call, at, cost);
}

static void failure_counted(struct budget_query *query)
{
    exchange_release(call_exchange(CONTAINER_OF(query, struct call, failure)));
}

static void count_failure(struct call *call)
{
    struct plan *plan = &call->plan;
    struct budget_port *port = call->worker->budgets;
    if (!call->policy->failed_auth)
        return;
    /* It is kept just past the plan's end, as it is no part of what the client is told. */
    plan_add_address(plan, call->policy, call->policy->failed_auth, &call->caller.address, 1, 0);
    call->failure = (struct budget_query){
        .charges = &plan->charges[--plan->count], .count = 1, .answered = failure_counted};
    if (!port->decide(port, &call->failure, call->now))
        exchange_hold(call_exchange(call));
}

/* The budget of failures was only looked at, and is what will stop this caller. A shared store answers
 * count_failure too late for the response, so the figures are those of the decision, less this failure. */
static void show_failure(struct plan *plan, size_t index)
{
    struct weir_outcome *outcome = &plan->charges[index].outcome;
    plan->charges[index].flags &= ~(uint32_t)WEIR_PEEK;
    plan->marks[index] |= CHARGE_RETURNED;
    outcome->remaining -= outcome->remaining > 0;
    if (outcome->reset_ns == 0)
        outcome->reset_ns = plan->meters[index]->allowance.rate.period_ns;
    outcome->wait_ns = outcome->reset_ns;
}

/* Under `auth: upstream`, its answer is what tells a real credential from an invented one. */
static void learn_from(struct call *call, unsigned status)
{
    if (status < 400 && call->unproven)
        proven_add(&call->credentials);
    if (status != 401)
        return;
    proven_remove(&call->credentials);
    count_failure(call);
    for (size_t at = 0; call->unproven && at < call->plan.count; at++) {
        /* An unspent budget is swept away, so invented credentials do not pile up. */
        if (call->plan.marks[at] & CHARGE_OF_CREDENTIAL)
            refund_charge(call, at);
        else if (call->plan.charges[at].flags & WEIR_PEEK)
            show_failure(&call->plan, at);
    }
}

void call_settle(struct call *call, unsigned status, const struct http_head *response)
{
    call_read_clock(call);
    if (!is_charged(call) || call->terms.exempt)
        return;
    for (size_t at = 0; call->plan.may_refund && at < call->plan.count; at++)
        if (limit_refunds(call->plan.meters[at]->limit, status))
            refund_charge(call, at);
    if (response && call->terms.auth == AUTH_UPSTREAM && !call->preflight)
        learn_from(call, status);
    if (response && call->terms.cost_header.len)
        settle_cost(call, http_value_named(response, call->terms.cost_header));
}

void call_settle_trailers(struct call *call, struct span trailers)
{
    if (call->terms.cost_header.len == 0 || !is_charged(call))
        return;
    for (struct span name, value; http_next_line(&trailers, &name, &value);)
        if (span_iequal(name, call->terms.cost_header)) {
            call_read_clock(call);
            settle_cost(call, value);
        }
}
