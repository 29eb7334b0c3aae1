/* Shows the response to policy/settle.h. It comes first, so that the budget headers tell what was settled. */
#include "policy/settle.h"

#include "gateway/filters/filter.h"

static bool applies(const struct transaction *txn)
{
    return decision_needs_settling(&txn->decision);
}

static void on_head(struct transaction *txn, const struct http_head *head)
{
    if (decision_settle(&txn->decision, head->status, head, txn->now))
        exchange_hold(transaction_exchange(txn)); /* until failure_counted */
    /* A client could take the body and leave before the trailer that gives its cost, so the gateway reads on.
     */
    if (txn->decision.cost_in_trailer)
        transaction_exchange(txn)->outlives_client = true;
    filter_after(txn, FILTER_SETTLE)->head(txn, head);
}

static void on_body(struct transaction *txn, struct span piece)
{
    if (txn->decision.settling == STATUS_MAY_TRAIL)
        decision_settle_message(&txn->decision, transaction_read_clock(txn));
    filter_after(txn, FILTER_SETTLE)->body(txn, piece);
}

/* Slots are freed before the client has its answer, so that its next request finds them free. */
static void on_end(struct transaction *txn, struct span trailers)
{
    struct decision *decision = &txn->decision;
    const bool trailers_matter = decision->settings.cost_header.len || decision->settling == STATUS_MAY_TRAIL;
    if (trailers_matter && decision_settle_trailers(decision, trailers, transaction_read_clock(txn)))
        exchange_hold(transaction_exchange(txn)); /* until failure_counted */
    decision_free_slots(decision, txn->now);
    filter_after(txn, FILTER_SETTLE)->end(txn, trailers);
}

static void on_failed(struct transaction *txn, enum problem problem)
{
    decision_settle(&txn->decision, problem_status(problem), NULL, txn->now);
    decision_free_slots(&txn->decision, txn->now);
    filter_after(txn, FILTER_SETTLE)->failed(txn, problem);
}

const struct filter settle_filter = {applies, on_head, on_body, on_end, on_failed};
