#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/field.h"
#include "policy/redact.h"

void transaction_resume(struct transaction *txn, void (*stage)(struct transaction *txn))
{
    struct exchange *exchange = transaction_exchange(txn);
    txn->waiting = WAITING_FOR_NOTHING;
    exchange_hold(exchange);
    stage(txn);
    exchange_release(exchange);
}

static void store_answered(struct budget_query *query)
{
    struct transaction *txn = CONTAINER_OF(query, struct transaction, query);
    txn->has_verdict = true;
    transaction_read_clock(txn);
    transaction_resume(txn, txn->decided);
}

bool transaction_decide(struct transaction *txn, void (*later)(struct transaction *txn))
{
    struct budget_client *budgets = txn->worker->budgets;
    txn->query = (struct budget_query){
        .charges = txn->plan.charges,
        .count = txn->plan.count,
        .answered = store_answered,
        .verdict = {.allowed = true},
        .decided_at = txn->now,
    };
    txn->has_verdict = txn->plan.count == 0 || budgets->decide(budgets, &txn->query, txn->now);
    if (!txn->has_verdict) {
        txn->decided = later;
        txn->waiting = WAITING_FOR_STORE;
    }
    return txn->has_verdict;
}

bool transaction_finds_key(const void *context, struct span value)
{
    const struct transaction *txn = context;
    return redact_would_hide(txn->worker->keyring, txn->credentials.needles, txn->credentials.count, value);
}

enum plan_fault transaction_plan(struct transaction *txn, bool reading)
{
    const struct policy *policy = txn->policy;
    const struct ip *address = &txn->caller.address;
    plan_clear(&txn->plan);
    if (txn->settings.exempt)
        return PLAN_SOUND;
    if (txn->preflight) {
        plan_add_address(&txn->plan, policy, policy->preflight, address, !reading, 0);
        return PLAN_SOUND;
    }
    const struct plan_input input = {&txn->caller,
                                     &txn->settings,
                                     txn->request,
                                     txn->body,
                                     txn->cost,
                                     reading,
                                     {transaction_finds_key, txn}};
    const enum plan_fault fault = plan_add_request(&txn->plan, policy, &input, txn->worker->scratch);
    if (txn->unproven && !reading)
        plan_add_address(&txn->plan, policy, policy->failed_auth, address, 1, WEIR_PEEK);
    return fault;
}

static void pass(struct transaction *txn)
{
    txn->outcome = txn->settings.exempt ? USAGE_EXEMPT : USAGE_ADMITTED;
    /* A compressed body that has been read may not all have been inflated yet. */
    if (txn->scanning == SCAN_NOTHING || transaction_scan_body(txn, (struct span){0}, false))
        txn->admitted(txn);
}

static void turn_came(struct waiter *waiter)
{
    struct transaction *txn = CONTAINER_OF(waiter, struct transaction, waiter);
    transaction_exchange(txn)->impatient = false;
    transaction_resume(txn, pass);
}

static void turn_given_up(struct waiter *waiter)
{
    transaction_refund(CONTAINER_OF(waiter, struct transaction, waiter));
}

static void act_on_verdict(struct transaction *txn)
{
    if (!txn->query.verdict.allowed) {
        transaction_refuse(txn);
    } else if (!txn->plan.may_queue) {
        pass(txn);
    } else {
        transaction_exchange(txn)->impatient = true;
        txn->waiting = WAITING_IN_QUEUE;
        txn->waiter.due_ns = txn->query.decided_at.steady_ns + txn->query.verdict.delay_ns;
        txn->waiter.released = turn_came;
        txn->waiter.gave_up = turn_given_up;
        queue_join(&txn->worker->queue, &txn->waiter, txn->plan.charges, txn->plan.count,
                   txn->query.decided_at.steady_ns);
    }
}

static void charge(struct transaction *txn)
{
    switch (transaction_plan(txn, false)) {
    case PLAN_SOUND:
        if (transaction_decide(txn, act_on_verdict))
            act_on_verdict(txn);
        break;
    case PLAN_REPEATED_VALUE:
        transaction_reject(
            txn, 400,
            "A header, parameter or field that this endpoint is limited by has several values, "
            "or is in JSON that is malformed or over 128 levels deep. Send one value.");
        break;
    case PLAN_TOO_MANY_LIMITS:
        transaction_reject(txn, 400, AMBIGUOUS_PATH);
        break;
    case PLAN_NO_MEMORY:
        transaction_reject(txn, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
        break;
    }
}

/* A body that the limit cannot read might still name a victim to the upstream. */
static void body_gathered(struct exchange *exchange, struct span body, bool whole)
{
    struct transaction *txn = transaction_of(exchange);
    const struct span coding = http_value(txn->request, FIELD_CONTENT_ENCODING);
    const bool readable =
        whole && (coding.len == 0 || span_iequal(coding, SPAN("identity"))) && !field_is_wide_json(body);
    transaction_read_clock(txn);
    if (readable)
        txn->body = body;
    if (readable || plan_needs_body(txn->policy, &txn->caller, &txn->settings) == BODY_OBSERVED)
        charge(txn);
    else if (whole)
        transaction_reject(txn, 415,
                           "This endpoint cannot read the body. Send it in UTF-8, without Content-Encoding.");
    else
        transaction_reject(txn, 413, "This endpoint takes a body of at most 64 KiB.");
}

void transaction_admit(struct transaction *txn)
{
    if (txn->scanning != SCAN_NOTHING && transaction_follow_body_method(txn))
        return;
    if (txn->request->body != BODY_NONE && !txn->settings.exempt &&
        plan_needs_body(txn->policy, &txn->caller, &txn->settings) != BODY_UNNEEDED)
        exchange_gather(transaction_exchange(txn), FIELD_MAX_BODY, body_gathered);
    else
        charge(txn);
}

void transaction_withdraw(struct transaction *txn)
{
    if (txn->waiting == WAITING_FOR_STORE) {
        txn->worker->budgets->cancel(txn->worker->budgets, &txn->query);
    } else if (txn->waiting == WAITING_FOR_KEYS) {
        key_wait_cancel(&txn->key_waiter);
    } else if (txn->waiting == WAITING_IN_QUEUE) {
        queue_give_up(&txn->waiter);
    }
    txn->waiting = WAITING_FOR_NOTHING;
}
