/* What changes in a request on its way upstream. */
#include <assert.h>

#include "http/origin.h"
#include "proxy/protocol.h"

void exchange_edit_body(struct exchange *exchange, struct body_edit edit)
{
    struct buf *body = &exchange->body;
    if ((!edit.removed && !edit.inserted.len) || !buf_reserve(body, edit.inserted.len))
        return;
    assert(exchange->request_ended && edit.at + edit.removed <= body->len);
    char *at = body->ptr + edit.at;
    memmove(at + edit.inserted.len, at + edit.removed, body->len - edit.at - edit.removed);
    put_span(at, edit.inserted);
    body->len = body->len - edit.removed + edit.inserted.len;
    if (exchange->request.body == BODY_SIZED)
        exchange->request.length = body->len;
}

void exchange_shorten_query(struct exchange *exchange, struct span query)
{
    struct http_head *request = &exchange->request;
    assert(query.len <= request->query.len);
    put_span(exchange->storage.ptr + (request->query.ptr - exchange->storage.ptr), query);
    const size_t removed = request->query.len - query.len + (query.len ? 0 : strlen("?"));
    request->target.len -= removed;
    request->query.len = query.len;
}

static bool has_field(struct span lines, struct span wanted)
{
    for (struct span name, value; http_next_line(&lines, &name, &value);)
        if (span_iequal(name, wanted))
            return true;
    return false;
}

/* Adds `set` to the lines from `start` on, in place of any of the same names. */
static void set_fields(struct buf *lines, size_t start, struct span set)
{
    if (lines->failed)
        return;
    struct span rest = span_skip(buf_span(lines), start), name, value;
    uint64_t lengths = 0; /* a bit for each length that a name in `set` has */
    for (struct span each = set; http_next_line(&each, &name, &value);)
        lengths |= UINT64_C(1) << name.len % 64;
    lines->len = start;
    for (const char *line = rest.ptr; http_next_line(&rest, &name, &value); line = rest.ptr) {
        if ((lengths >> name.len % 64 & 1) && has_field(set, name))
            continue;
        memmove(lines->ptr + lines->len, line, (size_t)(rest.ptr - line));
        lines->len += (size_t)(rest.ptr - line);
    }
    buf_add(lines, set);
}

void exchange_put_request_fields(const struct exchange *exchange, const struct origin *origin,
                                 struct buf *lines)
{
    const struct http_head *request = &exchange->request;
    const bool drops_expect =
        http_awaits_continue(request) && (!request->expects_continue || exchange->continued);
    const size_t start = lines->len;
    http_put_fields(lines, request, exchange->drop | (drops_expect ? FIELD_BIT(FIELD_EXPECT) : 0));
    buf_add(lines, buf_span(&exchange->added));
    if (origin->set_fields.len && !exchange->anonymous)
        set_fields(lines, start, origin->set_fields);
    if (request->version == 11)
        buf_add(lines, SPAN("Via: 1.1 " VIA_NAME "\r\n"));
    else
        buf_add(lines,
                request->version == 10 ? SPAN("Via: 1.0 " VIA_NAME "\r\n") : SPAN("Via: 2 " VIA_NAME "\r\n"));
}
