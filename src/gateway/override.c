/* Follows a _method in the request's body, on paths where another method would meet other settings. The start
 * of the body is read before the request is charged. The rest is read on its way to the upstream, and a
 * _method there can only end the request. */
#include <assert.h>

#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/field.h"

static bool match(struct transaction *txn, unsigned body_methods, struct route_settings *settings)
{
    return routes_match(txn->policy, txn->request, body_methods, settings, txn->worker->scratch);
}

/* A stream's sender may wait for an answer before it sends anything. */
static bool may_be_stream(const struct http_head *request)
{
    static const struct span STREAM_TYPES[] = {SPAN_INIT("ndjson"),   SPAN_INIT("jsonl"),
                                               SPAN_INIT("json-seq"), SPAN_INIT("stream"),
                                               SPAN_INIT("grpc"),     SPAN_INIT("connect+")};
    if (request->body == BODY_SIZED)
        return false;
    struct span parameters = http_value(request, FIELD_CONTENT_TYPE);
    const struct span type = span_cut(&parameters, ';');
    for (size_t at = 0; at < COUNT_OF(STREAM_TYPES); at++)
        if (span_icontains(type, STREAM_TYPES[at]))
            return true;
    return type.len == 0;
}

bool transaction_match_routes(struct transaction *txn)
{
    const bool judged = match(txn, txn->body_methods, &txn->settings);
    if (txn->settings.override_matters && txn->scanning == SCAN_NOTHING &&
        method_scan_init(&txn->method_scan, txn->request))
        txn->scanning = may_be_stream(txn->request) ? SCAN_ALONG : SCAN_AHEAD;
    return judged;
}

/* Brings `body_methods` up to date, and returns whether it has grown. */
static bool found_new_methods(struct transaction *txn)
{
    const unsigned before = txn->body_methods;
    txn->body_methods |= (uint16_t)txn->method_scan.methods;
    if (txn->method_scan.unreadable)
        txn->body_methods |= txn->settings.limited_methods;
    return txn->body_methods != before;
}

static void judge_again(struct transaction *txn)
{
    if (transaction_identify(txn))
        transaction_admit(txn);
}

static void peeked(struct exchange *exchange, struct span body, bool whole)
{
    (void)body;
    (void)whole;
    struct transaction *txn = transaction_of(exchange);
    assert(txn->scanning == SCAN_PEEKING);
    txn->scanning = SCAN_ALONG;
    transaction_read_clock(txn);
    transaction_admit(txn);
}

bool transaction_follow_body_method(struct transaction *txn)
{
    if (txn->scanning == SCAN_AHEAD) {
        txn->scanning = SCAN_PEEKING;
        exchange_peek(transaction_exchange(txn), FIELD_MAX_BODY, peeked);
        return true;
    }
    if (!found_new_methods(txn))
        return false;
    txn->start = judge_again;
    judge_again(txn);
    return true;
}

bool transaction_scan_body(struct transaction *txn, struct span piece, bool last)
{
    /* Only a request that has been charged may make us inflate more than a little. */
    const bool admitted = txn->outcome == USAGE_ADMITTED || txn->outcome == USAGE_EXEMPT;
    method_scan_add(&txn->method_scan, piece, last, admitted ? UINT64_MAX : FIELD_MAX_BODY);
    /* The sender of a series of JSON values may wait for an answer to the first. */
    if (txn->scanning == SCAN_PEEKING && txn->request->body != BODY_SIZED &&
        method_scan_is_complete(&txn->method_scan))
        exchange_end_peek(transaction_exchange(txn));
    if (!admitted || !found_new_methods(txn))
        return true;
    const struct route_settings *met = &txn->settings;
    struct route_settings due;
    if (match(txn, txn->body_methods, &due) && due.limit_count == met->limit_count && due.cost == met->cost &&
        due.auth == met->auth && due.exempt == met->exempt)
        return true;
    exchange_fail(transaction_exchange(txn), PROBLEM_LATE_METHOD);
    return false;
}
