#include "gateway/transaction.h"
#include "policy/answer.h"
#include "policy/merge.h"

struct buf *transaction_budget_fields(struct transaction *txn)
{
    struct buf *fields = exchange_scratch(transaction_exchange(txn));
    if (transaction_has_budgets(txn))
        answer_put_budgets(fields, txn->config, &txn->plan, txn->query.decided_at,
                           transaction_elapsed_ns(txn));
    return fields;
}

static void send_rejection(struct transaction *txn)
{
    struct buf *fields = transaction_budget_fields(txn);
    answer_put_cors(fields, txn->config, txn->request);
    if (txn->rejection == 401)
        buf_add(fields, SPAN("WWW-Authenticate: Bearer\r\n"));
    else if (txn->rejection == 409 || txn->rejection == 503)
        buf_add(fields, SPAN("Retry-After: 1\r\n"));
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_reply_problem(transaction_exchange(txn), txn->rejection, buf_span(fields), txn->detail);
}

void transaction_reject(struct transaction *txn, unsigned status, const char *detail)
{
    txn->rejection = (uint16_t)status;
    txn->detail = detail;
    if (!txn->has_verdict) {
        transaction_read_clock(txn);
        transaction_plan(txn, true);
        if (!transaction_decide(txn, send_rejection))
            return;
    }
    send_rejection(txn);
}

void transaction_refuse(struct transaction *txn)
{
    if (txn->query.unavailable) {
        transaction_reject(txn, 503, STORE_UNAVAILABLE);
        return;
    }
    const uint64_t retry_after_s = answer_retry_after_s(txn->query.verdict.retry_ns);
    txn->outcome = USAGE_REFUSED;
    struct buf *out = transaction_budget_fields(txn);
    answer_put_cors(out, txn->config, txn->request);
    answer_put_refusal_fields(out, retry_after_s);
    const size_t fields_len = out->len;
    answer_put_refusal_body(out, txn->config, &txn->plan, retry_after_s);
    if (out->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_reply(transaction_exchange(txn), 429, span_take(buf_span(out), fields_len),
                       span_skip(buf_span(out), fields_len));
}

/* Returns the fields of the response that `fields` now stand for. */
static uint64_t merge_with_upstreams(struct transaction *txn, struct buf *fields,
                                     const struct http_head *head)
{
    const int shown = answer_shown(&txn->plan);
    const struct merge_input input = {
        .response = head,
        .is_replay = !transaction_exchange(txn)->sent,
        .now_ns = txn->now.wall_ns,
        .outcome = shown < 0 ? NULL : &txn->plan.charges[shown].outcome,
        .window_s = shown < 0 ? 0 : txn->plan.rules[shown]->window_s,
        .decided_at = txn->query.decided_at,
        .families = txn->config->headers,
    };
    return merge_budgets(fields, &input);
}

void transaction_send_head(struct transaction *txn, const struct http_head *head, struct span added)
{
    struct buf *fields = transaction_budget_fields(txn);
    uint64_t replaced = 0;
    if (fields->len && merge_is_needed(head))
        replaced = merge_with_upstreams(txn, fields, head);
    if (fields->len || added.len)
        replaced |= answer_put_exposed(fields, head);
    buf_add(fields, added);
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_send_head(transaction_exchange(txn), head, replaced, buf_span(fields));
}
