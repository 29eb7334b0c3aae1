/* Makes the record of an idempotent request that has been admitted, and then forwards it. */
#include <assert.h>

#include "base/clock.h"
#include "base/log.h"
#include "gateway/idempotent.h"

enum { SWEEP_LAG_MS = 1500 }; /* an expired record counts until it has been deleted */

static void refuse_claim(struct idempotent *idempotent)
{
    struct transaction *txn = idempotent->txn;
    const enum record_result result = idempotent->query.result;
    decision_refund(&txn->decision, transaction_read_clock(txn));
    if (result == RECORD_STORE_FULL)
        log_warn("idempotency records have reached their overall cap, or the half of it that callers with no "
                 "key may use, so new idempotent requests get 503; raise idempotency.max_total");
    if (result == RECORD_NO_MEMORY)
        log_warn("the store is too full for more idempotency records, so new idempotent requests get 503; "
                 "raise its maxmemory");
    if (idempotent_interrupted(idempotent))
        return;
    if (result == RECORD_CALLER_FULL || result == RECORD_STORE_FULL || result == RECORD_NO_MEMORY)
        txn->decision.rejection.retry_after_s =
            (uint32_t)divide_up(idempotent->query.wait_ms + SWEEP_LAG_MS, 1000);
    if (result == RECORD_TAKEN)
        repeat_admit(idempotent);
    else if (result == RECORD_DUPLICATE)
        recall_reject(txn, 409, "A request with this Idempotency-Key has just begun. Try again shortly.");
    else if (result == RECORD_CALLER_FULL)
        recall_reject(txn, 503,
                      "Your idempotent requests have used all of their storage, so this one was not run. Try "
                      "again when earlier ones have expired.");
    else
        recall_reject(txn, 503, CANNOT_RECORD);
}

static void claimed(struct record_query *query)
{
    struct idempotent *idempotent = idempotent_of(query);
    struct transaction *txn = idempotent->txn;
    struct exchange *exchange = transaction_exchange(txn);
    idempotent->claimed = query->result == RECORD_OK;
    if (!idempotent->claimed) {
        refuse_claim(idempotent);
    } else if (idempotent_interrupted(idempotent)) {
        decision_refund(&txn->decision, transaction_read_clock(txn));
    } else {
        recall_note_body(idempotent);
        idempotent_count(txn, IDEMPOTENT_RUN);
        exchange->outlives_client = exchange->at_most_once = true;
        transaction_forward(txn);
    }
    exchange_release(exchange);
}

void transaction_claim(struct transaction *txn)
{
    struct idempotent *idempotent = txn->idempotent;
    assert(txn->outcome != USAGE_REJECTED && !idempotent->claimed);
    idempotent->query.answered = claimed;
    exchange_hold(transaction_exchange(txn));
    record_submit(idempotent->records, &idempotent->query, RECORD_CLAIM);
}
