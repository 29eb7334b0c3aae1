/* The last filter. It puts our budget fields in place of the upstream's, and sends the response. */
#include "gateway/filters/filter.h"
#include "gateway/idempotent.h"
#include "policy/answer.h"
#include "policy/llm_answer.h"
#include "policy/merge.h"

/* Returns the fields of the response that `fields` now stand for. */
static uint64_t merge_with_upstreams(struct transaction *txn, struct buf *fields,
                                     const struct http_head *head)
{
    const struct decision *decision = &txn->decision;
    const int shown = txn->shown;
    const struct merge_input input = {
        .response = head,
        .is_replay = !transaction_exchange(txn)->sent,
        .now_ns = txn->now.wall_ns,
        .outcome = shown < 0 ? NULL : &decision->plan.charges[shown].outcome,
        .window_s = shown < 0 ? 0 : decision->plan.rules[shown]->window_s,
        .decided_at = decision->query.decided_at,
        .families = decision->config->headers,
    };
    return merge_budgets(fields, &input);
}

static void on_head(struct transaction *txn, const struct http_head *head)
{
    const struct span notice =
        idempotency_key_present(txn->decision.request) ? recall_notice(txn) : (struct span){0};
    struct buf *fields = transaction_budget_fields(txn);
    uint64_t replaced = 0;
    /* These come first, as they may mark some of the response's fields, which the merge must then skip. */
    struct buf *of_llm = txn->decision.scratch;
    if (UNLIKELY(txn->decision.settings.llm)) {
        buf_clear(of_llm);
        llm_answer_put_budgets(of_llm, &txn->decision, head, txn->now);
    }
    if (fields->len && merge_is_needed(head))
        replaced = merge_with_upstreams(txn, fields, head);
    if (UNLIKELY(txn->decision.settings.llm) && !of_llm->failed)
        buf_add(fields, buf_span(of_llm));
    if (fields->len || notice.len)
        replaced |= answer_put_exposed(fields, head);
    buf_add(fields, notice);
    if (head->status == 101 && !http_has(head, FIELD_SEC_WEBSOCKET_PROTOCOL))
        transaction_choose_subprotocol(fields, txn);
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_send_head(transaction_exchange(txn), head, replaced, buf_span(fields));
}

static void on_body(struct transaction *txn, struct span piece)
{
    exchange_send_body(transaction_exchange(txn), piece);
}

static void on_end(struct transaction *txn, struct span trailers)
{
    exchange_send_end(transaction_exchange(txn), trailers);
}

const struct filter headers_filter = {NULL, on_head, on_body, on_end, transaction_fail};
