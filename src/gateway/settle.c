#include "gateway/call.h"
#include "gateway/proven.h"
#include "gateway/worker.h"
#include "proxy/grpc.h"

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
    if (call->cost > call->terms.cost && cost < call->cost)
        return; /* weir_settle never lowers a cost that it has raised */
    call->cost = quota_was_refunded(&call->plan) ? 0 : cost;
    for (size_t at = 0; at < call->plan.count; at++)
        if (!call->plan.meters[at]->counts_requests)
            settle_charge(call, at, cost);
}

static bool is_counted_by(const struct limit *limit, enum per_kind kind)
{
    for (size_t at = 0; at < limit->per_count; at++)
        if (limit->per[at].kind == kind)
            return true;
    return false;
}

static bool is_of_route(const struct call *call, const struct limit *limit)
{
    for (size_t at = 0; at < call->terms.limit_count; at++)
        if (call->terms.limits[at].limit == limit)
            return true;
    return false;
}

/* A wrong password gets 401 too, and whoever guesses can add any token to the request. So a limit that may be
 * there to count guesses keeps its charge. */
static bool may_count_guesses(const struct call *call, const struct limit *limit)
{
    if (limit_refunds(limit, 200) || is_counted_by(limit, PER_BODY))
        return true;
    return is_of_route(call, limit) && (limit->per_count > 1 || limit->per[0].kind != PER_ACCOUNT);
}

/* Whether the upstream's 401 to a credential of its own gives a charge back. */
static bool is_forgiven(const struct call *call, size_t index, bool has_worked)
{
    const struct meter *meter = call->plan.meters[index];
    /* An unspent budget is swept away, so invented credentials do not pile up. */
    if (!has_worked && (call->plan.marks[index] & CHARGE_OF_CREDENTIAL))
        return true;
    /* With `failed-auth` off, the limits by address and for everyone are all that holds back a flood of 401s.
     */
    if (!call->policy->failed_auth &&
        (is_counted_by(meter->limit, PER_IP) || is_counted_by(meter->limit, PER_GLOBAL)))
        return false;
    return meter->kind != WEIR_CONCURRENT && !may_count_guesses(call, meter->limit);
}

/* With no credential, a request pays as any anonymous one does. But in a limit by account the address stands
 * in for its neighbours' accounts too, and that is spared for as long as `failed-auth` pays instead. */
static void spare_accounts(struct call *call)
{
    if (call->credentials.count > 0 || call->failure.unavailable || !call->failure.verdict.allowed)
        return;
    for (size_t at = 0; at < call->plan.count; at++)
        if (is_counted_by(call->plan.meters[at]->limit, PER_ACCOUNT) && is_forgiven(call, at, false))
            refund_charge(call, at);
}

static void failure_counted(struct budget_query *query)
{
    struct call *call = CONTAINER_OF(query, struct call, failure);
    call_read_clock(call);
    spare_accounts(call);
    exchange_release(call_exchange(call));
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
    if (port->decide(port, &call->failure, call->now))
        spare_accounts(call);
    else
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
    const bool has_worked = proven_remove(&call->credentials);
    count_failure(call);
    /* `failed-auth` never stops an issued key, so that pays for its 401s itself. */
    if (call->caller.parties->kind != PARTY_CREDENTIAL)
        return;
    for (size_t at = 0; at < call->plan.count; at++) {
        if (call->plan.charges[at].flags & WEIR_PEEK)
            show_failure(&call->plan, at);
        else if (is_forgiven(call, at, has_worked))
            refund_charge(call, at);
    }
}

static void settle_status(struct call *call, unsigned status, bool from_upstream)
{
    call->settling = STATUS_SETTLED;
    for (size_t at = 0; call->plan.may_refund && at < call->plan.count; at++)
        if (limit_refunds(call->plan.meters[at]->limit, status))
            refund_charge(call, at);
    if (from_upstream && call->terms.auth == AUTH_UPSTREAM && !call->preflight)
        learn_from(call, status);
}

/* A client could take the body and leave before the trailer that gives its cost, so the gateway reads on. */
static void await_promised_cost(struct call *call, const struct http_head *response)
{
    HTTP_EACH_FIELD (field, response)
        if (span_iequal(field->name, SPAN("trailer")) && http_list_has(field->value, call->terms.cost_header))
            call_exchange(call)->outlives_client = true;
}

void call_settle(struct call *call, unsigned status, const struct http_head *response)
{
    call_read_clock(call);
    if (call->settling != STATUS_UNKNOWN || !is_charged(call) || call->terms.exempt)
        return;
    const struct span cost_header = call->terms.cost_header;
    const struct span figure =
        response && cost_header.len ? http_value_named(response, cost_header) : (struct span){0};
    if (response && cost_header.len && !figure.len)
        await_promised_cost(call, response);
    const bool status_matters = call->plan.may_refund || call->terms.auth == AUTH_UPSTREAM;
    if (status_matters && response && status == 200 && grpc_has_status(response))
        status = grpc_http_status(http_value_named(response, GRPC_STATUS));
    if (!status && !figure.len) {
        call->settling = STATUS_MAY_TRAIL;
        return;
    }
    settle_status(call, status ? status : 200, response != NULL);
    if (figure.len)
        settle_cost(call, figure);
}

void call_settle_message(struct call *call)
{
    call_read_clock(call);
    settle_status(call, 200, true);
}

void call_settle_trailers(struct call *call, struct span trailers)
{
    if ((call->terms.cost_header.len == 0 && call->settling != STATUS_MAY_TRAIL) || !is_charged(call))
        return;
    call_read_clock(call);
    struct span figure = {0};
    for (struct span name, value; http_next_line(&trailers, &name, &value);) {
        if (span_iequal(name, call->terms.cost_header))
            figure = value;
        else if (call->settling == STATUS_MAY_TRAIL && span_iequal(name, GRPC_STATUS) &&
                 grpc_http_status(value))
            settle_status(call, grpc_http_status(value), true);
    }
    settle_cost(call, figure);
}
