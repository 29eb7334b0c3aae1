/* Follows a _method in the request's body, on paths where another method would meet other settings. The start
 * of the body is read before the request is charged. The rest is read on its way to the upstream, and a
 * _method there can only end the request. */
#include "policy/decision.h"
#include "routes/field.h"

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

bool decision_match_routes(struct decision *decision)
{
    const bool is_clear = decision_match(decision, &decision->settings);
    if (decision->settings.override_matters && decision->scanning == SCAN_NOTHING &&
        method_scan_init(&decision->method_scan, decision->request)) {
        decision->scanning = may_be_stream(decision->request) ? SCAN_ALONG : SCAN_AHEAD;
        if (decision->body_start.len) /* which was read for a condition */
            decision_scan_body(decision, decision->body_start, decision->body_status != 413, false);
    }
    return is_clear;
}

bool decision_found_new_methods(struct decision *decision)
{
    const unsigned before = decision->body_methods;
    decision->body_methods |= (uint16_t)decision->method_scan.methods;
    if (decision->method_scan.unreadable)
        decision->body_methods |= decision->settings.limited_methods;
    return decision->body_methods != before;
}

bool decision_has_body_start(const struct decision *decision)
{
    /* The sender of a series of JSON values may wait for an answer to the first. */
    return decision->scanning == SCAN_PEEKING && decision->request->body != BODY_SIZED &&
           method_scan_is_complete(&decision->method_scan);
}

bool decision_scan_body(struct decision *decision, struct span piece, bool last, bool admitted)
{
    /* Only a request that has been charged may make us inflate more than a little. */
    method_scan_add(&decision->method_scan, piece, last, admitted ? UINT64_MAX : FIELD_MAX_BODY);
    if (!admitted || !decision_found_new_methods(decision))
        return true;
    const struct route_settings *met = &decision->settings;
    struct route_settings due;
    return decision_match(decision, &due) && !due.denied && !due.missing_scope &&
           due.caller_effects == met->caller_effects && due.body_effects == met->body_effects &&
           due.limit_count == met->limit_count && due.cost == met->cost && due.auth == met->auth &&
           due.exempt == met->exempt && due.llm == met->llm;
}
