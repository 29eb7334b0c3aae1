/* A transaction at leaky buckets: its wait for its turn, and its tenant's share of their queues. */
#include "base/clock.h"
#include "base/hash.h"
#include "config/limit.h"
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "limiter/outcome.h"

/* Another request may take the room before the one that it was made for. */
enum { MOST_CLAIMS = 5 };

/* Time for another worker to list a place that it has been given, even if it has to wait for a processor. */
#define BLOCKED_WAIT_NS (10 * NS_PER_MS)

static uint64_t tenant_of(const struct decision *decision)
{
    return caller_tenant(&decision->caller, decision->unproven, hash_seed).id;
}

/* Whether other tenants may wait at this charge's bucket. */
static bool is_shared_queue(const struct decision *decision, size_t at)
{
    const struct rule *rule = decision->plan.rules[at];
    if (rule->kind != WEIR_LEAKY_BUCKET || rule->shadow || limit_is_per(rule->limit, PER_KEY) ||
        limit_is_per(rule->limit, PER_ACCOUNT))
        return false;
    return decision->caller.principals->kind != PRINCIPAL_ADDRESS || !limit_is_per(rule->limit, PER_IP);
}

/* The wait */

static void turn_came(struct waiter *waiter)
{
    struct transaction *txn = CONTAINER_OF(waiter, struct transaction, waiter);
    transaction_exchange(txn)->impatient = false;
    transaction_end_wait(txn, WAITING_IN_QUEUE);
}

/* A client whose body overfills the network's buffers is seen to leave only when its turn comes. */
static void turn_given_up(struct waiter *waiter)
{
    struct transaction *txn = CONTAINER_OF(waiter, struct transaction, waiter);
    const uint64_t cost = txn->decision.cost;
    decision_refund(&txn->decision, transaction_read_clock(txn));
    if (waiter->entry.displaced)
        txn->decision.cost = cost;
}

/* Deciding it again gives it a true refusal, or another place if there is room by now. */
static void turn_lost(struct waiter *waiter)
{
    CONTAINER_OF(waiter, struct transaction, waiter)->resume = transaction_retry;
    turn_came(waiter);
}

void transaction_await_turn(struct transaction *txn, transaction_stage *later)
{
    const struct budget_query *query = &txn->decision.query;
    exchange_grow_impatient(transaction_exchange(txn));
    txn->waiter = (struct waiter){.due_ns = query->decided_at.steady_ns + query->verdict.delay_ns,
                                  .tenant = tenant_of(&txn->decision),
                                  .released = turn_came,
                                  .gave_up = turn_given_up,
                                  .displaced = turn_lost};
    transaction_begin_wait(txn, WAITING_IN_QUEUE, later);
    queue_join(&txn->worker->queue, &txn->waiter, query->charges, query->count, query->decided_at.steady_ns);
}

/* A full queue */

struct claim {
    struct waitlist_claim claim;
    struct transaction *txn;
};

static void refund_displaced(struct waitlist_claim *claim, struct weir_charge *displaced)
{
    struct transaction *txn = CONTAINER_OF(claim, struct claim, claim)->txn;
    txn->worker->budgets->settle(txn->worker->budgets, displaced, 0, txn->now);
}

bool transaction_lacks_only_places(const struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    if (!decision_has_budgets(decision))
        return false;
    for (size_t at = 0; at < decision->plan.count; at++) {
        const struct weir_charge *charge = &decision->plan.charges[at];
        if (charge_refuses(charge) && (!is_shared_queue(decision, at) || charge->outcome.banned ||
                                       charge->outcome.wait_ns == WEIR_NEVER))
            return false;
    }
    return true;
}

static void pause_given_up(struct waiter *waiter)
{
    (void)waiter; /* it was refused, and so has no charge */
}

static void pause_ended(struct transaction *txn)
{
    transaction_read_clock(txn);
    transaction_retry(txn);
}

static void retry_after_pause(struct transaction *txn)
{
    txn->waiter = (struct waiter){.due_ns = transaction_read_clock(txn).steady_ns + BLOCKED_WAIT_NS,
                                  .released = turn_came,
                                  .gave_up = pause_given_up};
    transaction_begin_wait(txn, WAITING_IN_QUEUE, pause_ended);
    queue_join(&txn->worker->queue, &txn->waiter, NULL, 0, txn->waiter.due_ns);
}

bool transaction_claim_place(struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    if (txn->claims == MOST_CLAIMS || !transaction_lacks_only_places(txn))
        return false;
    struct waitlist *waitlist = txn->worker->queue.watcher.waitlist;
    struct claim claim = {{.tenant = tenant_of(decision),
                           .decided_ns = decision->query.decided_at.steady_ns,
                           .refund = refund_displaced},
                          txn};
    enum claim_result result = CLAIM_GRANTED;
    lock_take(&waitlist->lock);
    for (size_t at = 0; result == CLAIM_GRANTED && at < decision->plan.count; at++) {
        claim.claim.charge = &decision->plan.charges[at];
        if (charge_refuses(claim.claim.charge))
            result = waitlist_make_room(waitlist, &claim.claim);
    }
    lock_release(&waitlist->lock);
    if (result == CLAIM_REFUSED)
        return false;
    txn->claims++;
    if (result == CLAIM_GRANTED)
        transaction_retry(txn);
    else
        retry_after_pause(txn);
    return true;
}

void transaction_leave_places(struct transaction *txn)
{
    struct decision *decision = &txn->decision;
    if (decision->config->store.kind == STORE_EMBEDDED)
        return;
    struct waitlist *waitlist = txn->worker->queue.watcher.waitlist;
    for (size_t at = 0; at < decision->plan.count; at++) {
        if (!is_shared_queue(decision, at))
            continue;
        struct weir_charge *charge = &decision->plan.charges[at];
        lock_take(&waitlist->lock);
        charge_set_spare(charge, waitlist_crowding(waitlist, tenant_of(decision), charge));
        lock_release(&waitlist->lock);
    }
}
