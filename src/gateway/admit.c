/* Takes a decision to its verdict, and does the waiting that it asks for. */
#include <assert.h>

#include "gateway/idempotent.h"
#include "gateway/warnings.h"
#include "gateway/worker.h"
#include "policy/global_limits.h"
#include "routes/field.h"

void transaction_begin_wait(struct transaction *txn, enum transaction_wait wait, transaction_stage *resume)
{
    assert(txn->waiting == WAITING_FOR_NOTHING);
    txn->waiting = (uint8_t)wait;
    txn->resume = resume;
}

/* This runs outside the exchange's own hooks, so it needs a hold. */
void transaction_end_wait(struct transaction *txn, enum transaction_wait wait)
{
    struct exchange *exchange = transaction_exchange(txn);
    assert(txn->waiting == wait);
    txn->waiting = WAITING_FOR_NOTHING;
    exchange_hold(exchange);
    txn->resume(txn);
    exchange_release(exchange);
}

void transaction_withdraw(struct transaction *txn)
{
    if (txn->waiting == WAITING_FOR_STORE) {
        txn->worker->budgets->cancel(txn->worker->budgets, &txn->decision.query);
    } else if (txn->waiting == WAITING_FOR_KEYS) {
        key_wait_cancel(&txn->key_waiter);
    } else if (txn->waiting == WAITING_FOR_JWT) {
        jwt_wait_cancel(&txn->jwt_waiter);
    } else if (txn->waiting == WAITING_IN_QUEUE) {
        queue_give_up(&txn->waiter);
    } else if (txn->waiting == WAITING_FOR_SEAT) {
        transaction_give_up_seat(txn);
    } else if (txn->waiting == WAITING_DEFERRED) {
        transaction_cancel_deferral(txn);
    }
    txn->waiting = WAITING_FOR_NOTHING;
}

/* The store */

static void verdict_came(struct decision *decision)
{
    struct transaction *txn = CONTAINER_OF(decision, struct transaction, decision);
    transaction_read_clock(txn);
    transaction_end_wait(txn, WAITING_FOR_STORE);
}

/* The settle filter has held the exchange for this. */
static void failure_counted(struct decision *decision)
{
    struct transaction *txn = CONTAINER_OF(decision, struct transaction, decision);
    decision_settle_failure(decision, transaction_read_clock(txn));
    exchange_release(transaction_exchange(txn));
}

const struct decision_hooks transaction_hooks = {verdict_came, failure_counted};

bool transaction_charge(struct transaction *txn, transaction_stage *later)
{
    if (decision_charge(&txn->decision, txn->now))
        return true;
    transaction_begin_wait(txn, WAITING_FOR_STORE, later);
    return false;
}

/* The keys, and rejections */

static void keys_awaited(struct key_waiter *waiter)
{
    struct transaction *txn = CONTAINER_OF(waiter, struct transaction, key_waiter);
    transaction_read_clock(txn);
    transaction_end_wait(txn, WAITING_FOR_KEYS);
}

static void jwt_checked(struct jwt_waiter *waiter)
{
    struct transaction *txn = CONTAINER_OF(waiter, struct transaction, jwt_waiter);
    transaction_read_clock(txn);
    transaction_end_wait(txn, WAITING_FOR_JWT);
}

static void check_jwt(struct transaction *txn, transaction_stage *again)
{
    const struct decision *decision = &txn->decision;
    txn->jwt_waiter = (struct jwt_waiter){.verifier = decision->policy->verifier,
                                          .jwt = decision->unchecked,
                                          .address = &decision->caller.address,
                                          .since_ns = txn->now.steady_ns,
                                          .done = jwt_checked};
    if (jwt_wait_begin(&txn->worker->jwt_waits, &txn->jwt_waiter))
        again(txn);
    else
        transaction_begin_wait(txn, WAITING_FOR_JWT, again);
}

static void reject(struct transaction *txn)
{
    transaction_reject(txn, txn->decision.rejection.status, txn->decision.rejection.detail);
}

static void answer_unauthenticated(struct transaction *txn)
{
    if (txn->decision.query.verdict.allowed)
        reject(txn);
    else
        transaction_refuse(txn);
}

void transaction_turn_away(struct transaction *txn, enum decision_step step, transaction_stage *again)
{
    const struct decision *decision = &txn->decision;
    if (step == DECISION_NEEDS_KEYS) {
        txn->key_waiter = (struct key_waiter){.need = decision->key_need,
                                              .since_ns = decision->keys_since_ns,
                                              .timeout_ns = decision->config->store.timeout_ns,
                                              .done = keys_awaited};
        transaction_begin_wait(txn, WAITING_FOR_KEYS, again);
        key_wait_begin(&txn->worker->key_waits, &txn->key_waiter);
    } else if (step == DECISION_NEEDS_JWT) {
        check_jwt(txn, again);
    } else if (transaction_defer(txn, decision->phase == PHASE_NEW || step != DECISION_REJECTED ? again
                                                                                                : reject)) {
        return; /* past its first phase, a decision would not repeat the check that failed */
    } else if (step == DECISION_UNAUTHENTICATED) {
        if (transaction_charge(txn, answer_unauthenticated))
            answer_unauthenticated(txn);
    } else {
        assert(step == DECISION_REJECTED);
        reject(txn);
    }
}

/* The body */

bool transaction_scan_body(struct transaction *txn, struct span piece, bool last)
{
    if (txn->decision.scanning == SCAN_NOTHING)
        return true;
    const bool admitted = txn->outcome == USAGE_ADMITTED || txn->outcome == USAGE_EXEMPT;
    if (!decision_scan_body(&txn->decision, piece, last, admitted)) {
        exchange_fail(transaction_exchange(txn), PROBLEM_LATE_METHOD);
        return false;
    }
    if (decision_has_body_start(&txn->decision))
        exchange_end_peek(transaction_exchange(txn));
    return true;
}

static void body_came(struct exchange *exchange, struct span body, bool whole)
{
    struct transaction *txn = transaction_of(exchange);
    if (txn->decision.scanning != SCAN_PEEKING)
        decision_set_body(&txn->decision, body, whole);
    transaction_read_clock(txn);
    transaction_admit(txn);
}

static void peek_at_body(struct transaction *txn)
{
    exchange_peek(transaction_exchange(txn), FIELD_MAX_BODY, body_came);
}

static void gather_body(struct transaction *txn)
{
    exchange_gather(transaction_exchange(txn), txn->decision.settings.max_body_read, body_came);
}

/* The verdict */

static void pass(struct transaction *txn)
{
    assert(txn->decision.has_verdict && txn->decision.query.verdict.allowed);
    txn->outcome = txn->decision.settings.exempt ? USAGE_EXEMPT : USAGE_ADMITTED;
    /* A compressed body that has been read may not all have been inflated yet. */
    if (transaction_scan_body(txn, (struct span){0}, false))
        txn->admitted(txn);
}

static void act_on_verdict(struct transaction *txn);

static void charge(struct transaction *txn)
{
    if (txn->decision.plan.may_queue)
        transaction_leave_places(txn);
    if (txn->decision.plan.has_global)
        global_limits_set_spare(&txn->decision, txn->now);
    if (transaction_charge(txn, act_on_verdict))
        act_on_verdict(txn);
}

void transaction_retry(struct transaction *txn)
{
    plan_retry(&txn->decision.plan);
    charge(txn);
}

static void act_on_verdict(struct transaction *txn)
{
    const struct budget_query *query = &txn->decision.query;
    if (txn->decision.plan.has_global)
        global_limits_note_verdict(&txn->decision, txn->now);
    if (!query->verdict.allowed) {
        if (txn->decision.plan.may_queue && transaction_claim_place(txn))
            return;
        if (!transaction_defer(txn, transaction_retry))
            transaction_refuse(txn);
        return;
    }
    transaction_note_admitted(txn);
    if (txn->decision.plan.may_queue)
        transaction_await_turn(txn, pass);
    else
        pass(txn);
}

void transaction_admit(struct transaction *txn)
{
    const enum decision_step step = decision_advance(&txn->decision, txn->now);
    txn->counted = true;
    if (txn->decision.forwards)
        transaction_name_tenant(txn);
    if (txn->decision.unknown_credential)
        warn_about_unknown_credential(txn->decision.unknown_credential);
    if (step == DECISION_READY) {
        charge(txn);
    } else if (step == DECISION_NEEDS_RECORD) {
        transaction_recall(txn);
    } else if (step == DECISION_NEEDS_BODY_START) {
        transaction_screen(txn, peek_at_body);
    } else if (step == DECISION_NEEDS_BODY) {
        transaction_screen(txn, gather_body);
    } else {
        transaction_turn_away(txn, step, transaction_admit);
    }
}
