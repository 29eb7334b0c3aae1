/* Blocks of HTTP/2 headers to HTTP/1 text. h2_rules.c checks the order of the pseudo-headers, and
 * that no name or value holds a line end. */
#include "proxy/h2.h"

/* A block may run this far past the limit and still get a 431; beyond that its connection ends. */
enum { MOST_EXCESS = 4, MOST_FRAGMENTS = 256 };

static size_t head_limit(const struct h2_session *session)
{
    const uint32_t limit = session->proxy->limits.head_bytes;
    return session->role->is_server ? limit : MAX(limit, RESPONSE_HEAD_BYTES);
}

void h2_head_forget(struct h2_session *session)
{
    if (!session->head_bytes && !session->head_fragments && !session->head_started)
        return;
    struct net *net = session->proxy->net;
    struct buf *parts[] = {&session->method, &session->path, &session->authority, &session->cookies};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]->ptr || parts[i]->failed)
            net_return(net, parts[i]);
    session->head_bytes = session->head_fragments = 0;
    session->head_started = false;
}

/* Any frame but a continuation shows that the block before it is over, even if nghttp2 dropped that one. */
static int on_frame_begins(nghttp2_session *nghttp2, const nghttp2_frame_hd *frame, void *context)
{
    struct h2_session *session = context;
    (void)nghttp2;
    if (frame->type == NGHTTP2_CONTINUATION)
        return ++session->head_fragments > MOST_FRAGMENTS ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    h2_head_forget(session);
    return 0;
}

static int on_block_begins(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    struct h2_session *session = context;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct h2_stream *stream = h2_stream_new(session, session->proxy->limits.head_ms);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    stream->id = frame->hd.stream_id;
    session->latest = stream;
    return nghttp2_session_set_stream_user_data(nghttp2, stream->id, stream);
}

static void start_request(struct h2_session *session, struct h2_stream *stream)
{
    struct buf *text = &stream->heads;
    session->head_started = true;
    h2_stream_store(stream, text, buf_span(&session->method));
    buf_add_char(text, ' ');
    buf_add(text, buf_span(session->path.len ? &session->path : &session->authority));
    buf_add(text, SPAN(" HTTP/1.1\r\n"));
    if (session->authority.len)
        http_put_field(text, SPAN("Host"), buf_span(&session->authority));
}

static void store_request_field(struct h2_session *session, struct h2_stream *stream, struct span name,
                                struct span value)
{
    if (name.ptr[0] == ':') {
        if (name.ptr[1] == 'm')
            h2_stream_store(stream, &session->method, value);
        else if (name.ptr[1] == 'p')
            h2_stream_store(stream, &session->path, value);
        else if (name.ptr[1] == 'a')
            h2_stream_store(stream, &session->authority, value);
        return;
    }
    if (!session->head_started)
        start_request(session, stream);
    if (span_equal(name, SPAN("cookie"))) { /* RFC 9113 8.2.3 */
        h2_stream_store(stream, &session->cookies, session->cookies.len ? SPAN("; ") : SPAN(""));
        buf_add(&session->cookies, value);
    } else if (!span_equal(name, SPAN("host")) || !span_iequal(value, buf_span(&session->authority))) {
        http_put_field(&stream->heads, name, value);
    }
}

static void store_response_field(struct h2_session *session, struct h2_stream *stream, struct span name,
                                 struct span value)
{
    if (name.ptr[0] != ':') {
        http_put_field(&stream->heads, name, value);
        return;
    }
    session->head_started = value.ptr[0] != '1';
    h2_stream_store(stream, &stream->heads, SPAN("HTTP/1.1 "));
    buf_add(&stream->heads, value);
    buf_add(&stream->heads, SPAN("\r\n"));
}

static int on_field(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name_at,
                    size_t name_len, const uint8_t *value_at, size_t value_len, uint8_t flags, void *context)
{
    struct h2_session *session = context;
    struct h2_stream *stream = h2_session_stream(session, frame->hd.stream_id);
    const struct span name = {(const char *)name_at, name_len}, value = {(const char *)value_at, value_len};
    (void)nghttp2;
    session->head_bytes += name_len + value_len + 4;
    if (session->head_bytes > MOST_EXCESS * head_limit(session))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (!stream || !h2_stream_require(stream, h2_rules_field(&stream->rules, name, value)))
        return 0;
    if (MAX(session->head_bytes, stream->heads.len) > head_limit(session))
        stream->too_large = true;
    if (stream->too_large)
        return 0;
    if (flags & NGHTTP2_NV_FLAG_NO_INDEX)
        stream->never_indexed |= h2_name_bit(name);
    if (stream->has_head) {
        net_borrow(stream->proxy->net, &stream->in_trailers);
        http_put_field(&stream->in_trailers, name, value);
    } else if (session->role->is_server) {
        store_request_field(session, stream, name, value);
    } else {
        store_response_field(session, stream, name, value);
    }
    return 0;
}

void h2_head_end(struct h2_session *session, struct h2_stream *stream)
{
    if (stream && !stream->has_head) {
        if (session->role->is_server && !session->head_started)
            start_request(session, stream);
        if (session->cookies.len)
            http_put_field(&stream->heads, SPAN("cookie"), buf_span(&session->cookies));
        buf_add(&stream->heads, SPAN("\r\n"));
        stream->heads.failed |= session->method.failed || session->path.failed || session->authority.failed ||
                                session->cookies.failed;
        stream->heads_ready = stream->heads.len;
        stream->has_head = session->head_started || stream->too_large;
    }
    h2_head_forget(session);
}

void h2_head_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_frame_begins);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_block_begins);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
}
