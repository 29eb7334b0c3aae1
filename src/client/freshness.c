#include "client/freshness.h"

#include "client/header_values.h"
#include "client/identity.h"
#include "http/idempotence.h"
#include "http/parameter.h"

/* Looks through every field called `name` for a directive, and gives its unquoted argument. */
static bool find_directive(const struct http_head *head, struct span name, struct span directive,
                           struct span *argument)
{
    HTTP_EACH_FIELD (field, head) {
        for (struct span rest = field->value; rest.len && span_iequal(field->name, name);) {
            *argument = span_trim(http_cut(&rest, ','));
            if (!span_iequal(span_cut(argument, '='), directive))
                continue;
            *argument = span_skip(*argument, span_starts(*argument, SPAN("\"")));
            *argument = span_cut(argument, '"');
            return true;
        }
    }
    return false;
}

static bool controls(const struct http_head *head, struct span directive)
{
    struct span argument;
    return find_directive(head, SPAN("cache-control"), directive, &argument);
}

static bool forbids_storing(const struct http_head *head)
{
    return controls(head, SPAN("no-store"));
}

bool freshness_applies(const struct http_head *request)
{
    HTTP_EACH_FIELD (field, request)
        if (span_istarts(field->name, SPAN("if-")) || span_iequal(field->name, SPAN("range")))
            return false;
    return request->method == METHOD_GET && http_request_safe(request) && !forbids_storing(request);
}

bool freshness_demands_check(const struct http_head *request)
{
    struct span argument;
    return controls(request, SPAN("no-cache")) || controls(request, SPAN("max-age")) ||
           find_directive(request, SPAN("pragma"), SPAN("no-cache"), &argument);
}

static int64_t lifetime_ns(const struct http_head *response, uint64_t asked_ns)
{
    struct span max_age;
    if (controls(response, SPAN("no-cache")))
        return 0;
    if (find_directive(response, SPAN("cache-control"), SPAN("max-age"), &max_age))
        return delay_read(max_age, NS_PER_S);
    const int64_t date_ns = date_read(http_value(response, FIELD_DATE));
    return date_read(http_value_named(response, SPAN("expires"))) -
           (date_ns == UNKNOWN ? (int64_t)asked_ns : date_ns);
}

bool freshness_is_tracing(struct span name)
{
    return span_istarts(name, SPAN("x-b3-")) || span_istarts(name, SPAN("x-datadog-")) ||
           http_list_has(
               SPAN("traceparent,tracestate,baggage,b3,sentry-trace,uber-trace-id,newrelic,x-amzn-trace-id,"
                    "x-cloud-trace-context,request-id,x-request-id,x-correlation-id,x-trace-id,"
                    "x-client-request-id,x-ms-client-request-id,x-stainless-retry-count"),
               name);
}

/* Those are not part of an entry's key. */
static bool varies_by_tracing(const struct http_head *response)
{
    HTTP_EACH_FIELD (field, response)
        for (struct span rest = field->value; rest.len && span_iequal(field->name, SPAN("vary"));)
            if (freshness_is_tracing(span_trim(span_cut(&rest, ','))))
                return true;
    return false;
}

bool freshness_storable(const struct http_head *response)
{
    struct span argument;
    if (!controls(response, SPAN("max-age")) && !http_value_named(response, SPAN("expires")).len &&
        !http_value_named(response, SPAN("etag")).len &&
        !http_value_named(response, SPAN("last-modified")).len)
        return false;
    if ((response->status != 200 && response->status != 203) || forbids_storing(response) ||
        find_directive(response, SPAN("vary"), SPAN("*"), &argument) || varies_by_tracing(response))
        return false;
    HTTP_EACH_FIELD (field, response) /* a Link may quote the request's key */
        if (query_has_credential(field->value))
            return false;
    return true;
}

static int64_t age_ns(const struct http_head *response, uint64_t asked_ns, uint64_t now_ns)
{
    struct span ages = http_value_named(response, SPAN("age"));
    const int64_t stated_ns = delay_read(span_trim(span_cut(&ages, ',')), NS_PER_S);
    return MAX(0, stated_ns) + (int64_t)(now_ns - asked_ns);
}

bool freshness_holds(const struct http_head *response, uint64_t asked_ns, uint64_t now_ns)
{
    return asked_ns <= now_ns && age_ns(response, asked_ns, now_ns) < lifetime_ns(response, asked_ns);
}

bool freshness_allows_merging(const struct http_head *response, uint64_t now_ns)
{
    return !http_has(response, FIELD_SET_COOKIE) && freshness_storable(response) &&
           freshness_holds(response, now_ns, now_ns);
}

/* A server that compresses a body weakens its tag, and may not do so in a 304. */
static struct span opaque_tag(const struct http_head *response)
{
    const struct span tag = http_value_named(response, SPAN("etag"));
    return span_skip(tag, span_starts(tag, SPAN("W/")) ? 2 : 0);
}

bool freshness_supersedes(const struct http_head *response, const struct http_head *stored)
{
    if (response->status != 304)
        return response->status < 400 || response->status == 404 || response->status == 410;
    /* RFC 9111 4.3.4: with another tag, it speaks of another body. */
    const struct span tag = opaque_tag(response), stored_tag = opaque_tag(stored);
    return tag.len && stored_tag.len && !span_equal(tag, stored_tag);
}

void freshness_put_conditions(struct buf *lines, const struct http_head *stored)
{
    const struct span tag = http_value_named(stored, SPAN("etag"));
    const struct span modified = http_value_named(stored, SPAN("last-modified"));
    if (tag.len)
        http_put_field(lines, SPAN("If-None-Match"), tag);
    if (modified.len)
        http_put_field(lines, SPAN("If-Modified-Since"), modified);
}

/* A 304 speaks of the stored body, and cannot change what describes that. */
static bool describes_body(const struct http_field *field)
{
    return field->id == FIELD_CONTENT_LENGTH || field->id == FIELD_CONTENT_ENCODING ||
           span_iequal(field->name, SPAN("etag"));
}

static bool may_be_kept(const struct http_field *field)
{
    return !field->hop && field->id != FIELD_SET_COOKIE;
}

void freshness_put_head(struct buf *out, const struct header_block *stored, const struct http_head *update)
{
    buf_add(out, header_block_status_line(stored));
    HTTP_EACH_FIELD (field, &stored->head) {
        const bool replaced =
            update && !describes_body(field) &&
            (http_value_named(update, field->name).ptr || span_iequal(field->name, SPAN("age")));
        if (!replaced && may_be_kept(field))
            http_put_field(out, field->name, field->value);
    }
    if (update)
        HTTP_EACH_FIELD (field, update)
            if (!describes_body(field) && may_be_kept(field))
                http_put_field(out, field->name, field->value);
    buf_add(out, SPAN("\r\n"));
}

void freshness_put_aged_head(struct buf *out, const struct header_block *stored, uint64_t asked_ns,
                             uint64_t now_ns)
{
    char seconds[U64_DIGITS];
    const uint64_t age_s = (uint64_t)age_ns(&stored->head, asked_ns, now_ns) / NS_PER_S;
    struct http_field field;
    struct http_head update = {.fields = &field};
    http_add_field(&update, SPAN("Age"), (struct span){seconds, (size_t)(put_u64(seconds, age_s) - seconds)});
    freshness_put_head(out, stored, &update);
}
