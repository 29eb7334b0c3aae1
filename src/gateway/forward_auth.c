#include "config/route_tree.h"
#include "gateway/decisions.h"
#include "gateway/idempotent.h"
#include "gateway/warnings.h"
#include "gateway/worker.h"
#include "policy/address.h"
#include "routes/field.h"
#include "routes/values.h"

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

/* Each of the describe_ functions turns `head` from the proxy's question into the client's request. It
 * returns NULL, or what is wrong with the question. */

static void set_method(struct http_head *head, struct span method)
{
    head->method_text = method;
    head->method = (uint8_t)http_method_of(method);
}

static const char *describe_by_x_forwarded(struct http_head *head)
{
    const struct field method = field_in_headers(head, SPAN("x-forwarded-method"));
    const struct field uri = field_in_headers(head, SPAN("x-forwarded-uri"));
    if (method.count > 1 || uri.count > 1)
        return "X-Forwarded-Method and X-Forwarded-Uri may each appear once. Have the proxy replace the "
               "client's.";
    if (method.count && !http_is_token(method.value))
        return "X-Forwarded-Method must be a method, such as GET.";
    if (!http_has(head, FIELD_X_FORWARDED_URI)) {
        warn_about_missing_header("X-Forwarded-Uri");
        return "X-Forwarded-Uri is missing. Have the proxy set it to the client's path and query, or set "
               "forward_auth to ingress-nginx or envoy.";
    }
    if (!span_starts(uri.value, SPAN("/")) && !span_equal(uri.value, SPAN("*")))
        return "X-Forwarded-Uri must be a path with its query, such as /v1/items?page=2.";
    if (http_has(head, FIELD_X_FORWARDED_METHOD))
        set_method(head, method.value);
    http_set_target(head, uri.value);
    return NULL;
}

/* Returns the value of a field that appears exactly once, or else nothing. The field then no longer counts as
 * an override that the client sent. */
static struct span take_field(struct http_head *head, struct span name)
{
    struct span value = {0};
    if (field_in_headers(head, name).count != 1)
        return value;
    head->present = 0;
    for (struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
        if (span_iequal(field->name, name)) {
            value = field->value;
            field->id = FIELD_OTHER;
        }
        head->present |= FIELD_BIT(field->id);
    }
    return value;
}

static void set_host(struct http_head *head, struct span host)
{
    head->authority = host;
    for (struct http_field *field = head->fields; field < head->fields + head->field_count; field++)
        if (field->id == FIELD_HOST)
            field->value = host;
}

/* X-Original-URI is not read: ingress-nginx usually passes on the client's own. */
static const char *describe_by_x_original(struct http_head *head)
{
    const struct span method = take_field(head, SPAN("x-original-method"));
    struct span url = take_field(head, SPAN("x-original-url"));
    if (!method.len || !url.len) {
        warn_about_missing_header(url.len ? "X-Original-Method" : "X-Original-URL");
        return "With forward_auth: ingress-nginx, X-Original-Method and X-Original-URL must each appear "
               "once.";
    }
    if (!http_is_token(method))
        return "X-Original-Method must be a method, such as GET.";
    /* nginx joins the client's Host and target. It allows ? and # in Host, so only a slash ends that. */
    const struct span scheme = span_cut(&url, ':');
    const char *slash = span_starts(url, SPAN("//")) ? memchr(url.ptr + 2, '/', url.len - 2) : NULL;
    const size_t target_at = slash ? (size_t)(slash - url.ptr) : 0;
    if (!slash || !http_is_token(scheme) || !http_is_authority(span_skip(span_take(url, target_at), 2)))
        return "X-Original-URL must be a whole URL, such as https://api.example.com/v1/items?page=2.";
    set_method(head, method);
    set_host(head, span_skip(span_take(url, target_at), 2));
    http_set_target(head, span_skip(url, target_at));
    return NULL;
}

/* Envoy asks with the client's method and Host. */
static const char *describe_by_path(struct http_head *head)
{
    if (!span_starts(head->path, SPAN(FORWARD_AUTH_PATH "/")))
        return "With forward_auth: envoy, the client's path must follow " FORWARD_AUTH_PATH ".";
    http_set_target(head, span_skip(head->target, strlen(FORWARD_AUTH_PATH)));
    return NULL;
}

/* Only the setting chooses, since a proxy passes on whichever headers it does not set itself. */
static const char *describe(struct http_head *described, const struct decision *decision)
{
    *described = *decision->request;
    described->body = BODY_NONE;
    if (decision->config->forward_auth == FORWARD_AUTH_ENVOY)
        return describe_by_path(described);
    if (!span_equal(described->path, SPAN(FORWARD_AUTH_PATH)))
        return "A path may follow " FORWARD_AUTH_PATH " only with forward_auth: envoy.";
    if (decision->config->forward_auth == FORWARD_AUTH_INGRESS_NGINX)
        return describe_by_x_original(described);
    return describe_by_x_forwarded(described);
}

/* Proxies that do not pass the client's method on ask with GET, so a GET says nothing of it. */
static bool lacks_method(const struct http_head *described, const struct config *config)
{
    return config->forward_auth == FORWARD_AUTH_X_FORWARDED && described->method == METHOD_GET &&
           !http_has(described, FIELD_X_FORWARDED_METHOD);
}

/* Some proxies pass the client's Host on, and others put their own name for this listener there. */
static bool lacks_host(const struct http_head *described, const struct config *config)
{
    if (config->forward_auth != FORWARD_AUTH_X_FORWARDED || http_value(described, FIELD_X_FORWARDED_HOST).len)
        return false;
    struct span port = described->authority;
    uint64_t number;
    span_cut(&port, ':');
    return host_is_internal(described->authority) ||
           (config->decisions && span_to_u64(port, &number) && number == config->decisions->endpoint.port);
}

/* Returns NULL, or what the routes need to know and were not told. */
static const char *check_complete(const struct decision *decision)
{
    const bool no_method = lacks_method(decision->request, decision->config);
    const bool no_host = decision->config->route_count && decision->config->route_tree->has_groups &&
                         lacks_host(decision->request, decision->config);
    if (!no_method && !no_host)
        return NULL;
    struct route_settings settings;
    decision_match(decision, &settings);
    if (no_method && settings.by_method) {
        warn_about_missing_header("X-Forwarded-Method");
        return "X-Forwarded-Method is missing, and a route for this path names a method. Have the proxy set "
               "it.";
    }
    if (no_host && settings.by_host) {
        warn_about_missing_header("X-Forwarded-Host");
        return "X-Forwarded-Host is missing, and a route for this path names a host. Have the proxy set it.";
    }
    return NULL;
}

static bool may_have_body(const struct http_head *described, const struct config *config)
{
    if (described->method == METHOD_GET)
        return lacks_method(described, config);
    return described->method != METHOD_HEAD && described->method != METHOD_OPTIONS;
}

static void adopt_description(struct decision *decision, const struct http_head *described)
{
    decision->request = described;
    /* Whoever may ask is a proxy of ours, listed or not. */
    if (!decision->peer_trusted)
        decision->caller.address =
            address_behind(decision->config, &decision->caller.address, decision->request).address;
    if (may_have_body(described, decision->config))
        decision->body_state = BODY_STATE_UNKNOWABLE;
}

void forward_auth_serve(struct decisions_transaction *asking)
{
    struct transaction *txn = &asking->txn;
    struct decision *decision = &txn->decision;
    const char *mistake = describe(&asking->described, decision);
    if (!mistake) {
        adopt_description(decision, &asking->described);
        mistake = check_complete(decision);
    }
    if (mistake) {
        exchange_reply_problem(transaction_exchange(txn), 400, SPAN(ANY_ORIGIN_FIELD), mistake);
        return;
    }
    warn_about_proxy(decision->config, decision->request, &transaction_exchange(txn)->peer, true);
    txn->admitted = allow;
    transaction_admit(txn);
}
