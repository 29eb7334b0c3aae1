#include "gateway/transaction.h"

#include "gateway/idempotent.h"
#include "gateway/warnings.h"
#include "gateway/worker.h"

static void find_address(struct transaction *txn, const struct peer *peer)
{
    struct ip *address = &txn->caller.address;
    *address = peer->address;
    txn->peer_trusted = address_trusted(txn->config, address);
    if (txn->peer_trusted && http_has(txn->request, FIELD_X_FORWARDED_FOR))
        *address = address_behind(txn->config, address, txn->request);
}

void transaction_read_clock(struct transaction *txn)
{
    txn->now = weir_now();
}

struct transaction *transaction_begin(struct exchange *exchange)
{
    struct transaction *txn = transaction_of(exchange);
    memset(txn, 0, offsetof(struct transaction, query));
    txn->worker = exchange->context;
    txn->generation = worker_hold_generation(txn->worker);
    txn->policy = txn->generation->policy;
    txn->config = txn->policy->config;
    txn->request = &exchange->request;
    transaction_read_clock(txn);
    txn->began_ns = txn->now.steady_ns;
    txn->outcome = USAGE_REJECTED;
    txn->credentials.count = 0;
    txn->caller.principal_count = 1;
    principal_of_address(txn->caller.principals, txn->config);
    memset(&txn->settings, 0, offsetof(struct route_settings, limits));
    plan_clear(&txn->plan);
    find_address(txn, &exchange->peer);
    return txn;
}

void transaction_abandoned(struct exchange *exchange)
{
    transaction_withdraw(transaction_of(exchange));
}

void transaction_finished(struct exchange *exchange)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_withdraw(txn);
    if (txn->outcome != USAGE_REFUSED)
        transaction_read_clock(txn);
    transaction_free_slots(txn);
    if (txn->recorded)
        transaction_report(txn, exchange->status);
    if (txn->idempotent)
        claim_finished(txn);
    if (txn->scanning != SCAN_NOTHING)
        method_scan_fini(&txn->method_scan);
    generation_release(txn->generation);
}

bool transaction_answer_probe(struct transaction *txn)
{
    const bool asks_readiness = span_equal(txn->request->path, SPAN("/_weir/readyz"));
    if (!asks_readiness && !span_equal(txn->request->path, SPAN("/_weir/healthz")))
        return false;
    if (asks_readiness && txn->worker->draining)
        exchange_reply_problem(transaction_exchange(txn), 503, SPAN(ANY_ORIGIN_FIELD),
                               "The gateway is shutting down.");
    else if (asks_readiness && !keyring_complete(txn->worker->keyring))
        exchange_reply_problem(transaction_exchange(txn), 503, SPAN(ANY_ORIGIN_FIELD),
                               "The gateway has not been able to read its keys.");
    else if (asks_readiness && !txn->worker->budgets->is_ready(txn->worker->budgets))
        exchange_reply_problem(transaction_exchange(txn), 503, SPAN(ANY_ORIGIN_FIELD),
                               "The gateway has not been able to read its budgets.");
    else
        exchange_reply(transaction_exchange(txn), 200,
                       SPAN("Content-Type: text/plain\r\nCache-Control: no-store\r\n"), SPAN("ok\n"));
    return true;
}

static void serve(struct transaction *txn)
{
    if (transaction_answer_holder(txn))
        return;
    txn->admitted = transaction_forward;
    if (!transaction_identify(txn))
        return;
    if (!txn->settings.upstream)
        transaction_reject(txn, 404, "No route for this path has an upstream.");
    else if (!transaction_recall(txn))
        transaction_admit(txn);
}

static void on_request(struct exchange *exchange)
{
    struct transaction *txn = transaction_begin(exchange);
    if (txn->peer_trusted || (txn->request->present & ADDRESS_FIELDS))
        warn_about_proxy(txn->request, &exchange->peer, txn->peer_trusted);
    txn->start = serve;
    if (!transaction_answer_probe(txn))
        serve(txn);
}

static void on_response(struct exchange *exchange, const struct http_head *head)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_settle(txn, head->status, head);
    if (txn->idempotent)
        claim_response(txn, head);
    else
        transaction_send_head(txn, head, recall_notice(txn));
}

static void on_response_body(struct exchange *exchange, struct span piece)
{
    if (transaction_of(exchange)->settling == STATUS_MAY_TRAIL)
        transaction_settle_message(transaction_of(exchange));
    if (transaction_of(exchange)->idempotent)
        claim_response_body(transaction_of(exchange), piece);
    else
        exchange_send_body(exchange, piece);
}

/* Slots are freed before the client has its answer, so that its next request finds them free on any worker.
 */
static void on_response_end(struct exchange *exchange, struct span trailers)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_settle_trailers(txn, trailers);
    transaction_free_slots(txn);
    if (txn->idempotent)
        claim_response_end(txn, trailers);
    else
        exchange_send_end(exchange, trailers);
}

static void on_failed(struct exchange *exchange, enum problem problem)
{
    struct transaction *txn = transaction_of(exchange);
    transaction_withdraw(txn);
    transaction_settle(txn, problem_status(problem), NULL);
    transaction_free_slots(txn);
    if (!txn->idempotent || !claim_failed(txn, problem))
        transaction_reject(txn, problem_status(problem), problem_detail(problem));
}

static void on_request_body(struct exchange *exchange, struct span piece, bool last)
{
    struct transaction *txn = transaction_of(exchange);
    if (txn->scanning == SCAN_NOTHING || transaction_scan_body(txn, piece, last))
        recall_request_body(exchange, piece, last);
}

const struct exchange_handler gateway_handler = {
    .state_size = sizeof(struct transaction),
    .request = on_request,
    .request_body = on_request_body,
    .response = on_response,
    .response_body = on_response_body,
    .response_end = on_response_end,
    .failed = on_failed,
    .abandoned = transaction_abandoned,
    .finished = transaction_finished,
};
