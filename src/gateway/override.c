/* Follows a _method in the request's body, on paths where another method would meet other terms. The start of
 * the body is read before the request is charged. The rest is read on its way to the upstream, and a _method
 * there can only end the request. */
#include "gateway/call.h"
#include "gateway/worker.h"
#include "policy/field.h"

static bool match(struct call *call, unsigned body_methods, struct route_terms *terms)
{
    return routes_match(call->policy, call->request, body_methods, terms, call->worker->scratch);
}

static bool is_compressed(const struct http_head *request)
{
    HTTP_EACH_FIELD (field, request)
        if (field->id == FIELD_CONTENT_ENCODING && field->value.len &&
            !span_iequal(field->value, SPAN("identity")))
            return true;
    return false;
}

bool call_match_routes(struct call *call)
{
    const bool judged = match(call, call->body_methods, &call->terms);
    if (!call->terms.override_matters || call->scanning != SCAN_NOTHING ||
        !method_scan_init(&call->method_scan, call->request))
        return judged;
    if (is_compressed(call->request)) {
        call->body_methods = call->terms.limited_methods;
        return match(call, call->body_methods, &call->terms);
    }
    /* JSON of unknown length may be a stream, whose sender waits for an answer before it goes on. */
    const bool ends_unprompted = call->request->body == BODY_SIZED || call->method_scan.as_parts ||
                                 (call->method_scan.as_form && http_has(call->request, FIELD_CONTENT_TYPE));
    call->scanning = ends_unprompted ? SCAN_AHEAD : SCAN_ALONG;
    return judged;
}

static void judge_again(struct call *call)
{
    if (call_identify(call))
        call_admit(call);
}

static void peeked(struct exchange *exchange, struct span body, bool whole)
{
    (void)body;
    (void)whole;
    call_read_clock(call_of(exchange));
    call_admit(call_of(exchange));
}

bool call_follow_body_method(struct call *call)
{
    if (call->scanning == SCAN_AHEAD) {
        call->scanning = SCAN_ALONG;
        exchange_peek(call_exchange(call), FIELD_MAX_BODY, peeked);
        return true;
    }
    if (call->method_scan.methods == call->body_methods)
        return false;
    call->body_methods = (uint16_t)call->method_scan.methods;
    call->start = judge_again;
    judge_again(call);
    return true;
}

bool call_scan_body(struct call *call, struct span piece, bool last)
{
    method_scan_add(&call->method_scan, piece, last);
    const bool admitted = call->outcome == USAGE_ADMITTED || call->outcome == USAGE_EXEMPT;
    if (!admitted || call->method_scan.methods == call->body_methods)
        return true;
    call->body_methods = (uint16_t)call->method_scan.methods;
    const struct route_terms *met = &call->terms;
    struct route_terms due;
    return match(call, call->body_methods, &due) && due.limit_count == met->limit_count &&
           due.cost == met->cost && due.auth == met->auth && due.exempt == met->exempt;
}
