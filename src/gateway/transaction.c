#include "gateway/transaction.h"

#include "gateway/filters/filter.h"
#include "gateway/idempotent.h"
#include "gateway/warnings.h"
#include "gateway/worker.h"

struct transaction *transaction_begin(struct exchange *exchange, bool forwards)
{
    struct transaction *txn = transaction_of(exchange);
    struct worker *worker = exchange->context;
    memset(txn, 0, offsetof(struct transaction, waiter));
    txn->worker = worker;
    txn->generation = worker_hold_generation(worker);
    txn->outcome = USAGE_REJECTED;
    const struct decision_input input = {
        .policy = txn->generation->policy,
        .keyring = worker->keyring,
        .bans = &worker->bans,
        .budgets = worker->budgets,
        .hooks = &transaction_hooks,
        .scratch = worker->scratch,
        .request = &exchange->request,
        .peer = &exchange->peer.address,
        .forwards = forwards,
    };
    decision_init(&txn->decision, &input, transaction_read_clock(txn));
    return txn;
}

void transaction_abandoned(struct exchange *exchange)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_withdraw(txn);
    if (txn->metered)
        meter_abandoned(txn);
}

void transaction_finished(struct exchange *exchange)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_withdraw(txn);
    if (txn->has_seat)
        transaction_leave_seat(txn);
    if (txn->outcome != USAGE_REFUSED)
        transaction_read_clock(txn);
    filters_finish(txn);
    decision_free_slots(&txn->decision, txn->now);
    if (UNLIKELY(txn->decision.plan.is_watched))
        transaction_watch(txn);
    if (txn->counted)
        transaction_report(txn, exchange->status);
    if (txn->idempotent)
        saved_reply_finish(txn);
    decision_fini(&txn->decision);
    generation_release(txn->generation);
}

/* Why the gateway should get no requests yet, or NULL. */
static const char *why_not_ready(const struct worker *worker)
{
    if (worker->stopping)
        return "The gateway is shutting down.";
    if (!keyring_complete(worker->keyring))
        return "The gateway has not been able to read its keys.";
    if (!worker->budgets->is_ready(worker->budgets))
        return "The gateway has not been able to read its budgets.";
    return NULL;
}

bool transaction_answer_probe(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    const bool asks_readiness = span_equal(exchange->request.path, SPAN("/_weir/readyz"));
    if (!asks_readiness && !span_equal(exchange->request.path, SPAN("/_weir/healthz")))
        return false;
    const char *detail = asks_readiness ? why_not_ready(txn->worker) : NULL;
    if (detail)
        exchange_reply_problem(exchange, 503, SPAN(ANY_ORIGIN_FIELD), detail);
    else
        exchange_reply(exchange, 200, SPAN("Content-Type: text/plain\r\nCache-Control: no-store\r\n"),
                       SPAN("ok\n"));
    return true;
}

static void on_request(struct exchange *exchange)
{
    struct transaction *txn = transaction_begin(exchange, true);
    if (txn->decision.peer_trusted || (exchange->request.present & ADDRESS_FIELDS))
        warn_about_proxy(txn->decision.config, &exchange->request, &exchange->peer,
                         txn->decision.peer_trusted);
    txn->admitted = transaction_send;
    if (transaction_answer_probe(txn))
        return;
    /* Served, it would count all of its clients as one, and any of them could write the header itself. */
    if (UNLIKELY(exchange->peer.lacks_header)) {
        warn_about_missing_proxy_header(&exchange->peer);
        exchange_reply_problem(
            exchange, 400, SPAN(ANY_ORIGIN_FIELD),
            "This connection comes from a trusted proxy, and must begin with a PROXY header.");
    } else if (!transaction_answer_holder(txn)) {
        transaction_admit(txn);
    }
}

static void on_request_body(struct exchange *exchange, struct span piece, bool last)
{
    struct transaction *txn = transaction_of(exchange);
    if (piece.len)
        transaction_note_transfer(txn);
    if (transaction_scan_body(txn, piece, last) && txn->idempotent)
        recall_request_body(txn->idempotent, piece, last);
}

static void on_response(struct exchange *exchange, const struct http_head *head)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_read_clock(txn);
    filters_choose(txn)->head(txn, head);
}

static void on_response_body(struct exchange *exchange, struct span piece)
{
    struct transaction *txn = transaction_of(exchange);
    if (exchange->response_bytes) /* the first piece is most replies' last */
        transaction_note_transfer(txn);
    filter_from(txn, 0)->body(txn, piece);
}

static void on_response_end(struct exchange *exchange, struct span trailers)
{
    struct transaction *txn = transaction_of(exchange);
    filter_from(txn, 0)->end(txn, trailers);
}

static void on_failed(struct exchange *exchange, enum problem problem)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_withdraw(txn);
    transaction_read_clock(txn);
    filters_choose(txn)->failed(txn, problem);
}

const struct exchange_handler gateway_handler = {
    .state_size = sizeof(struct transaction),
    .has_tenants = true,
    .buffered = transaction_buffered,
    .request = on_request,
    .request_body = on_request_body,
    .response = on_response,
    .response_body = on_response_body,
    .response_end = on_response_end,
    .failed = on_failed,
    .restate_error = transaction_restate_error,
    .abandoned = transaction_abandoned,
    .finished = transaction_finished,
};
