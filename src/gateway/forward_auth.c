#include "gateway/decisions.h"
#include "gateway/hints.h"
#include "policy/field.h"

static void allow(struct call *call)
{
    struct buf *fields = call_budget_fields(call);
    call_put_key_fields(fields, call);
    buf_add(fields, SPAN("Cache-Control: no-store\r\n"));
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
    if (uri.count && !span_starts(uri.value, SPAN("/")) && !span_equal(uri.value, SPAN("*")))
        return "X-Forwarded-Uri must be a path with its query, such as /v1/items?page=2.";
    if (uri.count == 0)
        hint_no_forwarded_uri();
    *described = *asked;
    described->body = BODY_NONE;
    if (method.count) {
        described->method_text = method.value;
        described->method = (uint8_t)http_method_of(method.value);
    }
    http_set_target(described, uri.count ? uri.value : SPAN("/"));
    return NULL;
}

void forward_auth_serve(struct decisions_call *asking)
{
    struct call *call = &asking->call;
    const char *mistake = describe(&asking->described, call->request);
    if (mistake) {
        exchange_reply_problem(call_exchange(call), 400, SPAN(ANY_ORIGIN_FIELD), mistake);
        return;
    }
    call->request = &asking->described;
    /* Whoever may ask is a proxy of ours, listed or not. */
    if (!call->peer_trusted)
        call->caller.address = address_behind(call->config, &call->caller.address, call->request);
    call->admitted = allow;
    call->start = judge;
    judge(call);
}
