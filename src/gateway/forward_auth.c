#include "gateway/decisions.h"
#include "gateway/hints.h"
#include "gateway/idempotent.h"
#include "gateway/worker.h"
#include "policy/field.h"

static void allow(struct call *call)
{
    struct buf *fields = call_budget_fields(call);
    call_put_key_fields(fields, call);
    buf_add(fields, SPAN("Cache-Control: no-store\r\n"));
    if (idempotency_key_present(call->request))
        buf_add(fields, IDEMPOTENCY_NOTICE("off"));
    call_free_slots(call);
    if (fields->failed)
        exchange_abort(call_exchange(call));
    else
        exchange_reply(call_exchange(call), 200, buf_span(fields), (struct span){0});
}

static void judge(struct call *call)
{
    if (call_identify(call))
        call_admit(call);
}

/* Returns NULL, or what is wrong with the description. */
static const char *describe(struct http_head *described, const struct http_head *asked)
{
    const struct field method = field_in_headers(asked, SPAN("x-forwarded-method"));
    const struct field uri = field_in_headers(asked, SPAN("x-forwarded-uri"));
    if (method.count > 1 || uri.count > 1)
        return "X-Forwarded-Method and X-Forwarded-Uri may each appear once. Have the proxy replace the "
               "client's.";
    if (method.count && !http_is_token(method.value))
        return "X-Forwarded-Method must be a method, such as GET.";
    if (!http_has(asked, FIELD_X_FORWARDED_URI)) {
        hint_undescribed("X-Forwarded-Uri");
        return "X-Forwarded-Uri is missing. Have the proxy set it to the client's path and query.";
    }
    if (!span_starts(uri.value, SPAN("/")) && !span_equal(uri.value, SPAN("*")))
        return "X-Forwarded-Uri must be a path with its query, such as /v1/items?page=2.";
    *described = *asked;
    described->body = BODY_NONE;
    if (http_has(asked, FIELD_X_FORWARDED_METHOD)) {
        described->method_text = method.value;
        described->method = (uint8_t)http_method_of(method.value);
    }
    http_set_target(described, uri.value);
    return NULL;
}

/* Proxies that do not pass the client's method on ask with GET, so a GET says nothing of it. */
static const char *check_method(struct call *call, const struct http_head *described)
{
    if (http_has(described, FIELD_X_FORWARDED_METHOD) || described->method != METHOD_GET)
        return NULL;
    struct route_terms terms;
    routes_match(call->policy, described, 0, &terms, call->worker->scratch);
    if (!terms.by_method)
        return NULL;
    hint_undescribed("X-Forwarded-Method");
    return "X-Forwarded-Method is missing, and a route for this path names a method. Have the proxy set it.";
}

void forward_auth_serve(struct decisions_call *asking)
{
    struct call *call = &asking->call;
    const char *mistake = describe(&asking->described, call->request);
    if (!mistake)
        mistake = check_method(call, &asking->described);
    if (mistake) {
        exchange_reply_problem(call_exchange(call), 400, SPAN(ANY_ORIGIN_FIELD), mistake);
        return;
    }
    call->request = &asking->described;
    /* Whoever may ask is a proxy of ours, listed or not. */
    if (!call->peer_trusted)
        call->caller.address = address_behind(call->config, &call->caller.address, call->request);
    hint_proxy(call->request, &call_exchange(call)->peer, true);
    call->admitted = allow;
    call->start = judge;
    judge(call);
}
