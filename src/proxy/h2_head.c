/* Blocks of HTTP/2 headers to HTTP/1 text, and back. nghttp2 has checked the order of the pseudo-headers, and
 * that no name or value holds a line end. */
#include "base/hash.h"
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

static uint64_t name_bit(struct span name)
{
    return UINT64_C(1) << hash_span(name, 0) % 64;
}

static int on_field(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name_at,
                    size_t name_len, const uint8_t *value_at, size_t value_len, uint8_t flags, void *context)
{
    struct h2_session *session = context;
    struct h2_stream *stream = nghttp2_session_get_stream_user_data(nghttp2, frame->hd.stream_id);
    const struct span name = {(const char *)name_at, name_len}, value = {(const char *)value_at, value_len};
    session->head_bytes += name_len + value_len + 4;
    if (session->head_bytes > MOST_EXCESS * head_limit(session))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (stream && MAX(session->head_bytes, stream->heads.len) > head_limit(session))
        stream->too_large = true;
    if (!stream || stream->too_large)
        return 0;
    if (flags & NGHTTP2_NV_FLAG_NO_INDEX)
        stream->never_indexed |= name_bit(name);
    if (stream->has_head)
        http_put_field(&stream->in_trailers, name, value);
    else if (session->role->is_server)
        store_request_field(session, stream, name, value);
    else
        store_response_field(session, stream, name, value);
    return 0;
}

/* nghttp2 would drop such a field without a word, and RFC 9113 8.2.1 calls its message malformed. */
static int on_invalid_field(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name,
                            size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                            void *context)
{
    (void)nghttp2, (void)frame, (void)name, (void)name_len, (void)value, (void)value_len, (void)flags,
        (void)context;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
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
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_field);
}

/* Values that differ in each response would only push useful ones out of the compression table. */
static bool changes_each_time(struct span name)
{
    const enum http_field_id id = http_field_id(name);
    return id == FIELD_X_RATELIMIT_REMAINING || id == FIELD_RATELIMIT;
}

struct h2_pairs h2_pairs_of(struct proxy *proxy, const struct buf *lines, uint64_t never_indexed)
{
    struct buf *pairs = &proxy->pairs;
    buf_clear(pairs);
    for (struct span rest = buf_span(lines), name, value; rest.len;) {
        const size_t pseudo = rest.ptr[0] == ':';
        rest = span_skip(rest, pseudo);
        http_next_line(&rest, &name, &value);
        name = (struct span){name.ptr - pseudo, name.len + pseudo};
        const bool unindexed = (never_indexed && (never_indexed & name_bit(name))) || changes_each_time(name);
        const nghttp2_nv pair = {(uint8_t *)name.ptr, (uint8_t *)value.ptr, name.len, value.len,
                                 unindexed ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE};
        buf_add(pairs, (struct span){(const char *)&pair, sizeof pair});
    }
    const bool failed = pairs->failed || lines->failed;
    return (struct h2_pairs){(nghttp2_nv *)(void *)pairs->ptr, failed ? 0 : pairs->len / sizeof(nghttp2_nv)};
}
