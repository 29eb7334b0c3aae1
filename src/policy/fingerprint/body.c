#include "policy/fingerprint/body.h"

#include "http/parameter.h"

/* RFC 2046 5.1.1: a delimiter is this and the boundary, which has no line break of its own. */
#define BEFORE_BOUNDARY SPAN("\r\n--")
#define ANY_BOUNDARY SPAN("7f3a9c51e08d46b2a5c4d19e6b0f8273")
enum { BLANK_LINE = 0x0d0a0d0a };

/* RFC 1952 2.3: three fixed bytes, the flags, and then MTIME. */
enum { GZIP_START = 0x1f8b08, GZIP_TIME_AT = 4, GZIP_TIME_END = 8 };

void body_digester_init(struct body_digester *body, struct span content_type)
{
    *body = (struct body_digester){.most = UINT64_MAX};
    digester_init(&body->digester);
    if (span_istarts(content_type, SPAN("multipart/")))
        body->boundary = http_parameter(content_type, SPAN("boundary"));
    if (body->boundary.len)
        body->held = strlen("\r\n"); /* the first delimiter needs no line break */
}

static void digest(struct body_digester *body, struct span bytes)
{
    bytes = span_take(bytes, body->most - body->len);
    digester_add(&body->digester, bytes);
    body->len += bytes.len;
}

static void add_content(struct body_digester *body, struct span bytes)
{
    for (; bytes.len && body->content_at < GZIP_TIME_END; bytes = span_skip(bytes, 1)) {
        const bool is_time = body->content_at >= GZIP_TIME_AT && body->recent >> 8 == GZIP_START;
        digest(body, is_time ? SPAN("\0") : span_take(bytes, 1));
        if (body->content_at < GZIP_TIME_AT)
            body->recent = body->recent << 8 | (uint8_t)bytes.ptr[0];
        if (body->in_part_head)
            body->in_part_head = body->recent != BLANK_LINE;
        else
            body->content_at++;
    }
    digest(body, bytes);
}

static void release_held(struct body_digester *body)
{
    const struct span start = span_take(BEFORE_BOUNDARY, body->held);
    add_content(body, start);
    add_content(body, span_take(body->boundary, body->held - start.len));
    body->held = 0;
}

static char next_of_delimiter(const struct body_digester *body)
{
    const struct span start = BEFORE_BOUNDARY;
    if (body->held < start.len)
        return start.ptr[body->held];
    return body->boundary.ptr[body->held - start.len];
}

static void begin_part(struct body_digester *body)
{
    digest(body, BEFORE_BOUNDARY);
    digest(body, ANY_BOUNDARY);
    body->held = body->recent = body->content_at = 0;
    body->in_part_head = true;
}

static void add_parts(struct body_digester *body, struct span piece)
{
    while (piece.len) {
        if (piece.ptr[0] == next_of_delimiter(body)) {
            piece = span_skip(piece, 1);
            if (++body->held == BEFORE_BOUNDARY.len + body->boundary.len)
                begin_part(body);
        } else if (body->held) {
            release_held(body);
        } else {
            const char *line_end = memchr(piece.ptr, '\r', piece.len);
            const struct span content =
                span_take(piece, line_end ? (size_t)(line_end - piece.ptr) : SIZE_MAX);
            add_content(body, content);
            piece = span_skip(piece, content.len);
        }
    }
}

void body_digester_add(struct body_digester *body, struct span piece, bool last)
{
    body->ended = last;
    if (body->verbatim) {
        digest(body, piece);
    } else if (!body->boundary.len) {
        add_content(body, piece);
    } else {
        add_parts(body, piece);
        if (last)
            release_held(body);
    }
}

struct body_fingerprint body_digester_result(const struct body_digester *body)
{
    struct digester copy = body->digester;
    return (struct body_fingerprint){digester_end(&copy), body->len, body->ended};
}
