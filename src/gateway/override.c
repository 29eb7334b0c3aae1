/* Follows a _method in the request's body, on paths where another method would meet other settings. The start
 * of the body is read before the request is charged. The rest is read on its way to the upstream, and a
 * _method there can only end the request. */
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/field.h"

static bool match(struct transaction *txn, unsigned body_methods, struct route_settings *settings)
{
    return routes_match(txn->policy, txn->request, body_methods, settings, txn->worker->scratch);
}

static bool is_compressed(const struct http_head *request)
{
    HTTP_EACH_FIELD (field, request)
        if (field->id == FIELD_CONTENT_ENCODING && field->value.len &&
            !span_iequal(field->value, SPAN("identity")))
            return true;
    return false;
}

bool transaction_match_routes(struct transaction *txn)
{
    const bool judged = match(txn, txn->body_methods, &txn->settings);
    if (!txn->settings.override_matters || txn->scanning != SCAN_NOTHING ||
        !method_scan_init(&txn->method_scan, txn->request))
        return judged;
    if (is_compressed(txn->request)) {
        txn->body_methods = txn->settings.limited_methods;
        return match(txn, txn->body_methods, &txn->settings);
    }
    /* JSON of unknown length may be a stream, whose sender waits for an answer before it goes on. */
    const bool ends_unprompted = txn->request->body == BODY_SIZED || txn->method_scan.as_parts ||
                                 (txn->method_scan.as_form && http_has(txn->request, FIELD_CONTENT_TYPE));
    txn->scanning = ends_unprompted ? SCAN_AHEAD : SCAN_ALONG;
    return judged;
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
    transaction_read_clock(transaction_of(exchange));
    transaction_admit(transaction_of(exchange));
}

bool transaction_follow_body_method(struct transaction *txn)
{
    if (txn->scanning == SCAN_AHEAD) {
        txn->scanning = SCAN_ALONG;
        exchange_peek(transaction_exchange(txn), FIELD_MAX_BODY, peeked);
        return true;
    }
    if (txn->method_scan.methods == txn->body_methods)
        return false;
    txn->body_methods = (uint16_t)txn->method_scan.methods;
    txn->start = judge_again;
    judge_again(txn);
    return true;
}

bool transaction_scan_body(struct transaction *txn, struct span piece, bool last)
{
    method_scan_add(&txn->method_scan, piece, last);
    const bool admitted = txn->outcome == USAGE_ADMITTED || txn->outcome == USAGE_EXEMPT;
    if (!admitted || txn->method_scan.methods == txn->body_methods)
        return true;
    txn->body_methods = (uint16_t)txn->method_scan.methods;
    const struct route_settings *met = &txn->settings;
    struct route_settings due;
    return match(txn, txn->body_methods, &due) && due.limit_count == met->limit_count &&
           due.cost == met->cost && due.auth == met->auth && due.exempt == met->exempt;
}
