#include "policy/description.h"

#include "routes/field.h"

static void set_method(struct http_head *head, struct span method)
{
    head->method_text = method;
    head->method = (uint8_t)http_method_of(method);
}

static const char *describe_by_x_forwarded(struct http_head *head, const char **missing)
{
    const struct field method = field_in_headers(head, SPAN("x-forwarded-method"));
    const struct field uri = field_in_headers(head, SPAN("x-forwarded-uri"));
    if (method.count > 1 || uri.count > 1)
        return "X-Forwarded-Method and X-Forwarded-Uri may each appear once. Have the proxy replace the "
               "client's.";
    if (method.count && !http_is_token(method.value))
        return "X-Forwarded-Method must be a method, such as GET.";
    if (!http_has(head, FIELD_X_FORWARDED_URI)) {
        *missing = "X-Forwarded-Uri";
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
static const char *describe_by_x_original(struct http_head *head, const char **missing)
{
    const struct span method = take_field(head, SPAN("x-original-method"));
    struct span url = take_field(head, SPAN("x-original-url"));
    if (!method.len || !url.len) {
        *missing = url.len ? "X-Original-Method" : "X-Original-URL";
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
const char *description_read(struct http_head *head, enum forward_auth style, const char **missing)
{
    head->body = BODY_NONE;
    if (style == FORWARD_AUTH_ENVOY)
        return describe_by_path(head);
    if (!span_equal(head->path, SPAN(FORWARD_AUTH_PATH)))
        return "A path may follow " FORWARD_AUTH_PATH " only with forward_auth: envoy.";
    if (style == FORWARD_AUTH_INGRESS_NGINX)
        return describe_by_x_original(head, missing);
    return describe_by_x_forwarded(head, missing);
}
