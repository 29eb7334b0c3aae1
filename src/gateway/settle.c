#include "gateway/proven.h"
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "http/grpc.h"

static bool is_charged(const struct transaction *txn)
{
    return transaction_has_budgets(txn) && txn->query.verdict.allowed;
}

static void settle_charge(struct transaction *txn, size_t index, uint64_t cost)
{
    struct weir_charge *charge = &txn->plan.charges[index];
    const bool was_not_made = (charge->flags & WEIR_PEEK) || charge->outcome.refused;
    if (was_not_made || (txn->plan.marks[index] & CHARGE_RETURNED))
        return;
    txn->worker->budgets->settle(txn->worker->budgets, charge, cost, txn->now);
    /* Its times now count from the present, and the other charges' from the decision. */
    const uint64_t elapsed_ns = transaction_elapsed_ns(txn);
    charge->outcome.reset_ns += elapsed_ns;
    if (charge->outcome.wait_ns != WEIR_NEVER)
        charge->outcome.wait_ns += elapsed_ns;
}

static void give_back(struct transaction *txn, size_t index)
{
    settle_charge(txn, index, 0);
    txn->plan.marks[index] |= CHARGE_RETURNED;
}

void transaction_refund(struct transaction *txn)
{
    transaction_read_clock(txn);
    for (size_t at = 0; is_charged(txn) && at < txn->plan.count; at++)
        give_back(txn, at);
    txn->cost = 0;
}

void transaction_free_slots(struct transaction *txn)
{
    if (!txn->plan.holds_slots || !is_charged(txn))
        return;
    for (size_t at = 0; at < txn->plan.count; at++)
        if (txn->plan.rules[at]->kind == WEIR_CONCURRENT)
            give_back(txn, at);
}

/* How well a limit stands for what the caller pays: an enforced one before one in shadow, one of units before
 * one of requests, and then the longer period. 0 if it was charged nothing. */
static uint64_t quota_rank(const struct plan *plan, size_t index)
{
    const struct rule *rule = plan->rules[index];
    if (rule->kind == WEIR_CONCURRENT || (plan->charges[index].flags & WEIR_PEEK))
        return 0;
    return (uint64_t)!rule->shadow << 63 | (uint64_t)!rule->counts_requests << 62 | (rule->window_s + 1);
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

static void refund_charge(struct transaction *txn, size_t index)
{
    give_back(txn, index);
    if (quota_was_refunded(&txn->plan))
        txn->cost = 0;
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
static void settle_cost(struct transaction *txn, struct span figure)
{
    uint64_t cost;
    if (txn->preflight || !parse_cost(figure, &cost))
        return;
    if (txn->cost > txn->settings.cost && cost < txn->cost)
        return; /* weir_settle never lowers a cost that it has raised */
    txn->cost = quota_was_refunded(&txn->plan) ? 0 : cost;
    for (size_t at = 0; at < txn->plan.count; at++)
        if (!txn->plan.rules[at]->counts_requests)
            settle_charge(txn, at, cost);
}

static bool is_counted_by(const struct limit *limit, enum per_kind kind)
{
    for (size_t at = 0; at < limit->per_count; at++)
        if (limit->per[at].kind == kind)
            return true;
    return false;
}

static bool is_of_route(const struct transaction *txn, const struct limit *limit)
{
    for (size_t at = 0; at < txn->settings.limit_count; at++)
        if (txn->settings.limits[at].limit == limit)
            return true;
    return false;
}

/* A wrong password gets 401 too, and whoever guesses can add any token to the request. So a limit that may be
 * there to count guesses keeps its charge. */
static bool may_count_guesses(const struct transaction *txn, const struct limit *limit)
{
    if (limit_refunds(limit, 200) || is_counted_by(limit, PER_BODY))
        return true;
    return is_of_route(txn, limit) && (limit->per_count > 1 || limit->per[0].kind != PER_ACCOUNT);
}

/* Whether the upstream's 401 to a credential of its own gives a charge back. */
static bool is_forgiven(const struct transaction *txn, size_t index, bool has_worked)
{
    const struct rule *rule = txn->plan.rules[index];
    /* An unspent budget is swept away, so invented credentials do not pile up. */
    if (!has_worked && (txn->plan.marks[index] & CHARGE_OF_CREDENTIAL))
        return true;
    /* With `failed-auth` off, the limits by address and for everyone are all that holds back a flood of 401s.
     */
    if (!txn->policy->failed_auth &&
        (is_counted_by(rule->limit, PER_IP) || is_counted_by(rule->limit, PER_GLOBAL)))
        return false;
    return rule->kind != WEIR_CONCURRENT && !may_count_guesses(txn, rule->limit);
}

/* With no credential, a request pays as any anonymous one does. But in a limit by account the address stands
 * in for its neighbours' accounts too, and that is spared for as long as `failed-auth` pays instead. */
static void spare_accounts(struct transaction *txn)
{
    if (txn->credentials.count > 0 || txn->failure.unavailable || !txn->failure.verdict.allowed)
        return;
    for (size_t at = 0; at < txn->plan.count; at++)
        if (is_counted_by(txn->plan.rules[at]->limit, PER_ACCOUNT) && is_forgiven(txn, at, false))
            refund_charge(txn, at);
}

static void failure_counted(struct budget_query *query)
{
    struct transaction *txn = CONTAINER_OF(query, struct transaction, failure);
    transaction_read_clock(txn);
    spare_accounts(txn);
    exchange_release(transaction_exchange(txn));
}

static void count_failure(struct transaction *txn)
{
    struct plan *plan = &txn->plan;
    struct budget_client *budgets = txn->worker->budgets;
    if (!txn->policy->failed_auth)
        return;
    /* It is kept just past the plan's end, as it is no part of what the client is told. */
    plan_add_address(plan, txn->policy, txn->policy->failed_auth, &txn->caller.address, 1, 0);
    txn->failure = (struct budget_query){
        .charges = &plan->charges[--plan->count], .count = 1, .answered = failure_counted};
    if (budgets->decide(budgets, &txn->failure, txn->now))
        spare_accounts(txn);
    else
        exchange_hold(transaction_exchange(txn));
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
        outcome->reset_ns = plan->rules[index]->allowance.rate.period_ns;
    outcome->wait_ns = outcome->reset_ns;
}

/* Under `auth: upstream`, its answer is what tells a real credential from an invented one. */
static void learn_from(struct transaction *txn, unsigned status)
{
    if (status < 400 && txn->unproven)
        proven_add(&txn->credentials);
    if (status != 401)
        return;
    const bool has_worked = proven_remove(&txn->credentials);
    count_failure(txn);
    /* `failed-auth` never stops an issued key, so that pays for its 401s itself. */
    if (txn->caller.principals->kind != PRINCIPAL_CREDENTIAL)
        return;
    for (size_t at = 0; at < txn->plan.count; at++) {
        if (txn->plan.charges[at].flags & WEIR_PEEK)
            show_failure(&txn->plan, at);
        else if (is_forgiven(txn, at, has_worked))
            refund_charge(txn, at);
    }
}

static void settle_status(struct transaction *txn, unsigned status, bool from_upstream)
{
    txn->settling = STATUS_SETTLED;
    for (size_t at = 0; txn->plan.may_refund && at < txn->plan.count; at++)
        if (limit_refunds(txn->plan.rules[at]->limit, status))
            refund_charge(txn, at);
    if (from_upstream && txn->settings.auth == AUTH_UPSTREAM && !txn->preflight)
        learn_from(txn, status);
}

/* A client could take the body and leave before the trailer that gives its cost, so the gateway reads on. */
static void await_promised_cost(struct transaction *txn, const struct http_head *response)
{
    HTTP_EACH_FIELD (field, response)
        if (span_iequal(field->name, SPAN("trailer")) &&
            http_list_has(field->value, txn->settings.cost_header))
            transaction_exchange(txn)->outlives_client = true;
}

void transaction_settle(struct transaction *txn, unsigned status, const struct http_head *response)
{
    transaction_read_clock(txn);
    if (txn->settling != STATUS_UNKNOWN || !is_charged(txn) || txn->settings.exempt)
        return;
    const struct span cost_header = txn->settings.cost_header;
    const struct span figure =
        response && cost_header.len ? http_value_named(response, cost_header) : (struct span){0};
    if (response && cost_header.len && !figure.len)
        await_promised_cost(txn, response);
    const bool status_matters = txn->plan.may_refund || txn->settings.auth == AUTH_UPSTREAM;
    if (status_matters && response && status == 200 && grpc_has_status(response))
        status = grpc_http_status(http_value_named(response, GRPC_STATUS));
    if (!status && !figure.len) {
        txn->settling = STATUS_MAY_TRAIL;
        return;
    }
    settle_status(txn, status ? status : 200, response != NULL);
    if (figure.len)
        settle_cost(txn, figure);
}

void transaction_settle_message(struct transaction *txn)
{
    transaction_read_clock(txn);
    settle_status(txn, 200, true);
}

void transaction_settle_trailers(struct transaction *txn, struct span trailers)
{
    if ((txn->settings.cost_header.len == 0 && txn->settling != STATUS_MAY_TRAIL) || !is_charged(txn))
        return;
    transaction_read_clock(txn);
    struct span figure = {0};
    for (struct span name, value; http_next_line(&trailers, &name, &value);) {
        if (span_iequal(name, txn->settings.cost_header))
            figure = value;
        else if (txn->settling == STATUS_MAY_TRAIL && span_iequal(name, GRPC_STATUS) &&
                 grpc_http_status(value))
            settle_status(txn, grpc_http_status(value), true);
    }
    settle_cost(txn, figure);
}
