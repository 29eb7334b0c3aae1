/* Lets a key's holder reach admin/holder.h. Nothing here is charged, recorded or forwarded. */
#include "admin/holder.h"

#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/answer.h"

static void send_usage(struct transaction *txn)
{
    struct buf *fields = transaction_budget_fields(txn);
    answer_put_cors(fields, txn->decision.config, txn->decision.request);
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else
        holder_serve_usage(txn->worker->admin, transaction_exchange(txn), txn->decision.policy,
                           txn->decision.caller.principals, buf_span(fields));
}

static void answer_usage(struct transaction *txn)
{
    const enum decision_step step = decision_for_holder(&txn->decision, txn->now);
    if (step != DECISION_READY)
        transaction_turn_away(txn, step, answer_usage);
    else if (transaction_charge(txn, send_usage))
        send_usage(txn);
}

/* With `detail`, a problem. */
static void answer_anyone(struct transaction *txn, unsigned status, struct span added, const char *detail)
{
    struct exchange *exchange = transaction_exchange(txn);
    struct buf *fields = exchange_scratch(exchange);
    answer_put_cors(fields, txn->decision.config, txn->decision.request);
    buf_add(fields, added);
    if (fields->failed)
        exchange_abort(exchange);
    else if (detail)
        exchange_reply_problem(exchange, status, buf_span(fields), detail);
    else
        exchange_reply(exchange, status, buf_span(fields), (struct span){0});
}

bool transaction_answer_holder(struct transaction *txn)
{
    const struct http_head *request = txn->decision.request;
    const struct span path = request->path;
    if (!span_starts(path, SPAN(HOLDER_PREFIX "/")) && !span_equal(path, SPAN(HOLDER_PREFIX)))
        return false;
    if (request_is_preflight(request)) /* the Fetch standard's * does not cover Authorization */
        answer_anyone(txn, 204, SPAN("Access-Control-Allow-Headers: Authorization, X-API-Key, *\r\n"), NULL);
    else if (request->method != METHOD_GET && request->method != METHOD_HEAD)
        answer_anyone(txn, 405, SPAN("Allow: GET, HEAD\r\n"), "This path can only be read. Use GET.");
    else if (span_equal(path, SPAN(HOLDER_USAGE_PATH)) || span_equal(path, SPAN(HOLDER_STATEMENT_PATH)))
        answer_usage(txn);
    else if (!holder_serve_page(transaction_exchange(txn)))
        answer_anyone(txn, 404, (struct span){0}, "Weir has nothing at this path.");
    return true;
}
