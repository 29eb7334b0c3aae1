/* What a transaction holds of the gateway's shares (net/shares.h), and what it may not take. */
#include "base/hash.h"
#include "gateway/idempotent.h"
#include "policy/screen.h"

void transaction_name_tenant(struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    const struct tenant tenant = caller_tenant(&decision->caller, decision->unproven, hash_seed);
    exchange_set_tenant(transaction_exchange(txn), tenant.id, tenant.verified, decision->peer_trusted);
}

size_t transaction_buffered(struct exchange *exchange)
{
    const struct idempotent *idempotent = transaction_of(exchange)->idempotent;
    /* During a step, the record is the store's to read and write. */
    if (!idempotent || idempotent->query.in_step)
        return 0;
    return record_reply_bytes(&idempotent->query.mine);
}

static void screen_again(struct transaction *txn);

static void act_on_screening(struct transaction *txn)
{
    if (txn->decision.query.verdict.allowed || transaction_lacks_only_places(txn)) {
        decision_end_screening(&txn->decision);
        txn->screened(txn);
    } else if (!transaction_defer(txn, screen_again)) {
        transaction_refuse(txn);
    }
}

static void screen_again(struct transaction *txn)
{
    plan_retry(&txn->decision.plan);
    if (transaction_charge(txn, act_on_screening))
        act_on_screening(txn);
}

void transaction_screen(struct transaction *txn, transaction_stage *next)
{
    const struct exchange *exchange = transaction_exchange(txn);
    if (exchange->body_arrived || exchange->request_ended) {
        next(txn);
        return;
    }
    txn->screened = next;
    decision_plan_screening(&txn->decision);
    if (transaction_charge(txn, act_on_screening))
        act_on_screening(txn);
}
