#include "http/idempotence.h"

static bool is_safe(enum http_method method)
{
    return method == METHOD_GET || method == METHOD_HEAD || method == METHOD_OPTIONS ||
           method == METHOD_TRACE || method == METHOD_QUERY;
}

/* An override in another spelling, such as "get", is an unknown method and passes no test. */
static bool every_method_passes(const struct http_head *request, bool (*test)(enum http_method method))
{
    if (!test(request->method))
        return false;
    HTTP_EACH_FIELD (field, request)
        if (http_list_has(SPAN("x-http-method-override,x-http-method,x-method-override"), field->name) &&
            !test(http_method_of(field->value)))
            return false;
    for (struct span query = request->query; query.len;) {
        struct span value = span_cut(&query, '&');
        if (span_equal(span_cut(&value, '='), SPAN("_method")) && !test(http_method_of(value)))
            return false;
    }
    return true;
}

bool http_request_safe(const struct http_head *request)
{
    return every_method_passes(request, is_safe);
}

bool http_request_idempotent(const struct http_head *request)
{
    return every_method_passes(request, http_method_idempotent);
}
