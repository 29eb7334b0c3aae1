#include "gateway/decisions.h"
#include "gateway/idempotent.h"
#include "gateway/warnings.h"
#include "gateway/worker.h"
#include "policy/address.h"
#include "routes/field.h"

static void allow(struct transaction *txn)
{
    struct buf *fields = transaction_budget_fields(txn);
    transaction_put_key_fields(fields, txn);
    buf_add(fields, SPAN("Cache-Control: no-store\r\n"));
    if (idempotency_key_present(txn->decision.request))
        buf_add(fields, IDEMPOTENCY_NOTICE("off"));
    decision_free_slots(&txn->decision, txn->now);
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_reply(transaction_exchange(txn), 200, buf_span(fields), (struct span){0});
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
        warn_about_missing_header("X-Forwarded-Uri");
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
static const char *check_method(const struct decision *decision)
{
    const struct http_head *described = decision->request;
    if (http_has(described, FIELD_X_FORWARDED_METHOD) || described->method != METHOD_GET)
        return NULL;
    struct route_settings settings;
    decision_match(decision, &settings);
    if (!settings.by_method)
        return NULL;
    warn_about_missing_header("X-Forwarded-Method");
    return "X-Forwarded-Method is missing, and a route for this path names a method. Have the proxy set it.";
}

static bool may_have_body(const struct http_head *described)
{
    if (described->method == METHOD_GET)
        return !http_has(described, FIELD_X_FORWARDED_METHOD);
    return described->method != METHOD_HEAD && described->method != METHOD_OPTIONS;
}

static void adopt_description(struct decision *decision, const struct http_head *described)
{
    decision->request = described;
    /* Whoever may ask is a proxy of ours, listed or not. */
    if (!decision->peer_trusted)
        decision->caller.address =
            address_behind(decision->config, &decision->caller.address, decision->request).address;
    if (may_have_body(described))
        decision->body_state = BODY_STATE_UNKNOWABLE;
}

void forward_auth_serve(struct decisions_transaction *asking)
{
    struct transaction *txn = &asking->txn;
    struct decision *decision = &txn->decision;
    const char *mistake = describe(&asking->described, decision->request);
    if (!mistake) {
        adopt_description(decision, &asking->described);
        mistake = check_method(decision);
    }
    if (mistake) {
        exchange_reply_problem(transaction_exchange(txn), 400, SPAN(ANY_ORIGIN_FIELD), mistake);
        return;
    }
    warn_about_proxy(decision->config, decision->request, &transaction_exchange(txn)->peer, true);
    txn->admitted = allow;
    transaction_admit(txn);
}
