#include "http/h1.h"
#include "http/syntax.h"

enum { READ_SIZED, READ_ENDLESS, READ_SIZE_LINE, READ_CHUNK, READ_CHUNK_END, READ_TRAILERS };

static const struct h1_step need_more = {0}, malformed = {.bad = true};

void h1_body_init(struct h1_body *body, enum http_body framing, uint64_t length)
{
    body->left = framing == BODY_SIZED ? length : 0;
    body->state = framing == BODY_UNTIL_CLOSE ? READ_ENDLESS : READ_SIZED;
    if (framing == BODY_CHUNKED)
        body->state = READ_SIZE_LINE;
}

static struct h1_step read_data(struct h1_body *body, struct span bytes)
{
    const struct span data = span_take(bytes, MIN(body->left, SIZE_MAX));
    body->left -= data.len;
    if (!body->left && body->state == READ_CHUNK)
        body->state = READ_CHUNK_END;
    return (struct h1_step){.used = data.len, .data = data, .done = !body->left && body->state == READ_SIZED};
}

/* RFC 9112 7.1.1. Extensions are never passed on, so it is enough that they cannot hide a line's end. */
static struct h1_step read_size_line(struct h1_body *body, struct span bytes)
{
    const struct span view = span_take(bytes, H1_CHUNK_LINE_BYTES);
    const size_t len = (size_t)(skip_value(view.ptr, view.ptr + view.len) - view.ptr);
    const struct span after = span_take(span_skip(view, len), 2);
    uint64_t size = 0;
    size_t digits = 0;
    for (; digits < len && ascii_hex(view.ptr[digits]) >= 0; digits++) {
        if (size > INT64_MAX >> 4)
            return malformed;
        size = size << 4 | (uint64_t)ascii_hex(view.ptr[digits]);
    }
    const struct span extensions = span_trim((struct span){view.ptr + digits, len - digits});
    if (!digits || (extensions.len && extensions.ptr[0] != ';') || !span_starts(SPAN("\r\n"), after))
        return malformed;
    if (after.len < 2)
        return view.len == H1_CHUNK_LINE_BYTES ? malformed : need_more;
    body->left = size;
    body->state = size ? READ_CHUNK : READ_TRAILERS;
    return (struct h1_step){.used = len + 2};
}

static struct h1_step read_chunk_end(struct h1_body *body, struct span bytes)
{
    if (!span_starts(SPAN("\r\n"), span_take(bytes, 2)))
        return malformed;
    if (bytes.len < 2)
        return need_more;
    body->state = READ_SIZE_LINE;
    return (struct h1_step){.used = 2};
}

static struct h1_step read_trailers(struct span bytes)
{
    struct span rest = span_take(bytes, H1_TRAILER_BYTES), name, value;
    enum problem problem = PROBLEM_NONE;
    while (!span_starts(rest, SPAN("\r\n")))
        if (span_equal(rest, SPAN("\r")) || !h1_take_field(&rest, &name, &value, &problem))
            return problem || bytes.len >= H1_TRAILER_BYTES ? malformed : need_more;
    const size_t len = (size_t)(rest.ptr - bytes.ptr);
    return (struct h1_step){.used = len + 2, .trailers = {bytes.ptr, len}, .done = true};
}

struct h1_step h1_body_next(struct h1_body *body, struct span bytes)
{
    if (body->state == READ_SIZED)
        return read_data(body, bytes);
    if (!bytes.len)
        return need_more;
    switch (body->state) {
    case READ_ENDLESS:
        return (struct h1_step){.used = bytes.len, .data = bytes};
    case READ_SIZE_LINE:
        return read_size_line(body, bytes);
    case READ_CHUNK:
        return read_data(body, bytes);
    case READ_CHUNK_END:
        return read_chunk_end(body, bytes);
    default:
        return read_trailers(bytes);
    }
}

bool h1_body_is_at_data(const struct h1_body *body)
{
    return body->state == READ_SIZED || body->state == READ_ENDLESS || body->state == READ_CHUNK;
}

void h1_put_chunk_size(struct buf *out, size_t len)
{
    char line[2 * sizeof len + 2];
    char *const end = line + sizeof line, *at = end - 2;
    put_span(at, SPAN("\r\n"));
    do
        *--at = "0123456789abcdef"[len % 16];
    while (len /= 16);
    buf_add(out, (struct span){at, (size_t)(end - at)});
}

void h1_put_last_chunk(struct buf *out, struct span trailers)
{
    buf_add(out, SPAN("0\r\n"));
    buf_add(out, trailers);
    buf_add(out, SPAN("\r\n"));
}

void h1_put_framing(struct buf *out, enum http_body framing, uint64_t length)
{
    if (framing == BODY_CHUNKED) {
        buf_add(out, SPAN("Transfer-Encoding: chunked\r\n"));
    } else if (framing == BODY_SIZED) {
        buf_add(out, SPAN("Content-Length: "));
        buf_add_u64(out, length);
        buf_add(out, SPAN("\r\n"));
    }
}
