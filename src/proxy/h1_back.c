/* HTTP/1.1 towards an upstream: a connection carries one exchange at a time, and rests in its server's pool.
 */
#include <stdlib.h>
#include <unistd.h>

#include "proxy/h1_output.h"
#include "proxy/pool.h"
#include "proxy/sides.h"
#include "proxy/state.h"

enum { MOST_POOLED = 8192 };

struct h1_back {
    struct stream stream;
    struct backend *backend;
    struct exchange *exchange; /* NULL while pooled */
    struct list link;
    struct h1_body body;
    uint64_t sent_before; /* the stream's count when this exchange began */
    uint32_t epoch;       /* the dialer's, when it connected */
    uint32_t pooled_ms;   /* 0 if it cannot carry another exchange */
    uint8_t sending;      /* enum http_body */
    uint8_t interims;
    bool reused, request_sent, answered, in_body, until_close;
    bool reads_on;    /* the server may want the rest of the request, whenever its response ends */
    bool end_is_held; /* the response has ended, and the exchange is told once the request has left */
};

static struct h1_back *back_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct h1_back, stream);
}

static void leave_pool(struct h1_back *back)
{
    list_remove(&back->link);
    back->backend->idle_count--;
}

static void close_pooled(struct h1_back *back)
{
    leave_pool(back);
    stream_hang_up(&back->stream);
}

static void rest_or_close(struct h1_back *back, bool more_input)
{
    struct stream *stream = &back->stream;
    struct backend *backend = back->backend;
    back->exchange = NULL;
    if (more_input || !back->pooled_ms || !back->request_sent || stream_unsent(stream) || stream->ended ||
        backend->idle_count == MOST_POOLED) {
        stream_hang_up(stream);
        return;
    }
    back->reused = true;
    backend->idle_count++;
    list_append(&backend->idle, &back->link);
    stream_expire_in(stream, back->pooled_ms);
}

static void end_response(struct h1_back *back, struct span trailers, bool more_input)
{
    struct exchange *exchange = back->exchange;
    rest_or_close(back, more_input);
    exchange_got_response_end(exchange, trailers);
}

static bool hold_end(struct h1_back *back)
{
    back->end_is_held = (!back->request_sent || stream_unsent(&back->stream)) && back->reads_on;
    if (back->end_is_held) {
        stream_await_drained(&back->stream);
        exchange_got_early_end(back->exchange);
    }
    return back->end_is_held;
}

/* A server that says when it will close is left a second earlier, so that no request meets its closing. */
static uint32_t pooled_time_ms(const struct http_head *head, uint32_t most_ms)
{
    uint64_t seconds;
    if (!head->keep_alive)
        return 0;
    for (struct span hints = http_value(head, FIELD_KEEP_ALIVE); hints.len;) {
        const struct span hint = span_trim(span_cut(&hints, ','));
        if (span_istarts(hint, SPAN("timeout=")) &&
            span_to_u64(span_skip(hint, strlen("timeout=")), &seconds) && seconds <= most_ms / 1000)
            return (uint32_t)(seconds > 1 ? (seconds - 1) * 1000 : seconds * 500);
    }
    return most_ms;
}

static void start_body(struct h1_back *back, const struct http_head *head)
{
    const struct proxy_limits *limits = &back->backend->proxy->limits;
    back->in_body = true;
    back->reads_on = exchange_upload_goes_on(back->exchange, head);
    back->until_close = head->body == BODY_UNTIL_CLOSE;
    back->pooled_ms = pooled_time_ms(head, limits->pooled_ms);
    h1_body_init(&back->body, head->body, head->length);
    if (head->status == 101) {
        back->sending = BODY_UNTIL_CLOSE;
        stream_expire_idle(&back->stream, limits->tunnel_ms);
    }
}

static bool is_expected(struct h1_back *back, const struct http_head *head)
{
    if (head->status == 101)
        return back->exchange->request.websocket &&
               http_list_has(http_value(head, FIELD_UPGRADE), SPAN("websocket"));
    return head->status >= 200 || back->interims++ < MOST_INTERIMS;
}

static size_t read_head(struct h1_back *back, struct span bytes)
{
    struct proxy *proxy = back->backend->proxy;
    const struct h1_bounds bounds = upstream_bounds(proxy);
    struct http_head head;
    head.fields = proxy->fields;
    enum problem problem;
    const size_t len = h1_parse_response(bytes, bounds, back->exchange->request.method, &head, &problem);
    back->stream.in_most = bounds.bytes;
    if (problem || (len && !is_expected(back, &head))) {
        upstream_malformed(back->exchange, back->backend, problem);
    } else if (len) {
        upstream_answered(back->backend);
        if (head.status >= 200 || head.status == 101)
            start_body(back, &head);
        exchange_got_response(back->exchange, &head);
    }
    return len;
}

static size_t on_input(struct stream *stream, struct span bytes)
{
    struct h1_back *back = back_of(stream);
    if (!back->exchange) { /* nothing was asked */
        close_pooled(back);
        return bytes.len;
    }
    if (back->end_is_held) { /* it has taken the body for another request */
        end_response(back, (struct span){0}, true);
        return bytes.len;
    }
    back->answered = true;
    if (!exchange_wants_response(back->exchange))
        return 0;
    struct span rest = bytes;
    for (size_t used = 1; used && back->exchange; rest = span_skip(rest, used)) {
        if (!back->in_body) {
            used = read_head(back, rest);
            continue;
        }
        const struct h1_step step = h1_body_next(&back->body, rest);
        used = step.used;
        if (step.data.len)
            exchange_got_response_body(back->exchange, step.data);
        if (step.bad)
            upstream_malformed(back->exchange, back->backend, PROBLEM_BAD_CHUNK);
        if (step.done && back->exchange) {
            if (rest.len > used || step.trailers.len || !hold_end(back))
                end_response(back, step.trailers, rest.len > used);
            return bytes.len;
        }
    }
    return bytes.len - rest.len;
}

static void fail_handshake(struct h1_back *back, enum problem problem)
{
    stream_close(&back->stream);
    upstream_unreachable(back->exchange, back->backend, problem, stream_handshake_failure(&back->stream));
}

/* RFC 9112 9.8: anyone on the path can close a TCP connection, so under TLS only the closing alert ends a
 * body that has no other end. A tunnel's own protocol marks its end. */
static bool lacks_closing_alert(const struct h1_back *back)
{
    return back->stream.tls && tls_state(back->stream.tls) != TLS_PEER_CLOSED && !back->exchange->tunnel;
}

static void end_at_close(struct h1_back *back)
{
    if (lacks_closing_alert(back))
        upstream_fail(
            back->exchange, back->backend, PROBLEM_UPSTREAM_CLOSED,
            "closed without TLS's close_notify, so its response may be cut short; have it send that, "
            "or a Content-Length, or chunks");
    else
        end_response(back, (struct span){0}, false);
}

static void on_ended(struct stream *stream)
{
    struct h1_back *back = back_of(stream);
    struct exchange *exchange = back->exchange;
    if (!exchange) {
        close_pooled(back);
    } else if (stream_handshaking(stream)) {
        fail_handshake(back, PROBLEM_UPSTREAM_UNREACHABLE);
    } else if (stream->in.len && !exchange_wants_response(exchange)) {
        return; /* told again once the client has room for the rest */
    } else if (back->end_is_held) {
        end_response(back, (struct span){0}, false);
    } else if (back->in_body && back->until_close && !stream->error) {
        end_at_close(back);
    } else if (back->answered) {
        upstream_fail(exchange, back->backend, PROBLEM_UPSTREAM_CLOSED,
                      "closed the connection in the middle of a response");
    } else {
        stream_close(stream);
        upstream_lost(exchange, back->backend,
                      (struct loss){.left = stream->sent > back->sent_before, .reused = back->reused});
    }
}

static void on_drained(struct stream *stream)
{
    struct h1_back *back = back_of(stream);
    if (back->exchange && back->end_is_held && back->request_sent)
        end_response(back, (struct span){0}, false);
    else if (back->exchange)
        exchange_back_drained(back->exchange);
}

static void on_expired(struct stream *stream)
{
    struct h1_back *back = back_of(stream);
    if (!back->exchange)
        close_pooled(back);
    else if (stream_handshaking(stream))
        fail_handshake(back, PROBLEM_UPSTREAM_SLOW);
    else if (!exchange_wants_response(back->exchange) ||
             (!stream_unsent(stream) && exchange_client_owes_body(back->exchange)))
        stream_expire_idle(stream, stream->idle_ms); /* the client's timeout is the one that counts */
    else if (back->end_is_held)
        end_response(back, (struct span){0}, false);
    else
        upstream_fail(back->exchange, back->backend, PROBLEM_UPSTREAM_SLOW, "was silent for too long");
}

static void on_secured(struct stream *stream)
{
    struct h1_back *back = back_of(stream);
    stream_expire_idle(stream, back->backend->proxy->limits.response_ms);
    exchange_back_drained(back->exchange);
}

static void on_closed(struct stream *stream)
{
    free(back_of(stream));
}

static void send_body(struct exchange *exchange, struct span piece)
{
    struct h1_back *back = exchange->back;
    h1_write_body(&back->stream, back->sending, piece);
}

static void send_end(struct exchange *exchange)
{
    struct h1_back *back = exchange->back;
    back->request_sent = true;
    if (back->sending == BODY_CHUNKED)
        h1_put_last_chunk(stream_output(&back->stream), (struct span){0});
    else if (back->sending == BODY_UNTIL_CLOSE)
        stream_shutdown(&back->stream);
    if (back->end_is_held)
        stream_await_drained(&back->stream);
}

static bool congested(struct exchange *exchange)
{
    struct stream *stream = &((struct h1_back *)exchange->back)->stream;
    return stream_handshaking(stream) || stream_congested(stream);
}

static void resume(struct exchange *exchange)
{
    struct stream *stream = &((struct h1_back *)exchange->back)->stream;
    if (stream->idle_ms)
        stream_expire_idle(stream, stream->idle_ms);
    stream_resume(stream);
}

static void cancel(struct exchange *exchange)
{
    struct h1_back *back = exchange->back;
    back->exchange = NULL;
    stream_close(&back->stream);
}

static void put_request_head(struct h1_back *back, struct exchange *exchange, struct buf *out)
{
    const struct http_head *request = &exchange->request;
    buf_add(out, request->method_text);
    buf_add_char(out, ' ');
    http_put_target(out, back->backend->prefix, request);
    buf_add(out, SPAN(" HTTP/1.1\r\nHost: "));
    buf_add(out, upstream_authority(back->backend, exchange));
    buf_add(out, SPAN("\r\n"));
    exchange_put_request_fields(exchange, out);
    h1_put_framing(out, back->sending, request->length);
    if (request->websocket)
        buf_add(out, SPAN(H1_UPGRADE_FIELDS));
    buf_add(out, SPAN("\r\n"));
}

static void start_exchange(struct h1_back *back, struct exchange *exchange)
{
    static const struct back_ops ops = {send_body, send_end, congested, resume, cancel};
    back->exchange = exchange;
    back->sent_before = back->stream.sent;
    back->sending = http_has(&exchange->request, FIELD_CONTENT_LENGTH) ? BODY_SIZED : exchange->request.body;
    back->request_sent = back->answered = back->in_body = back->end_is_held = false;
    back->interims = 0;
    put_request_head(back, exchange, stream_output(&back->stream));
    if (!stream_handshaking(&back->stream))
        stream_expire_idle(&back->stream, back->backend->proxy->limits.response_ms);
    exchange_attach_back(exchange, &ops, back);
}

bool h1_back_reuse(struct backend *backend, struct exchange *exchange)
{
    const uint32_t epoch = dialer_epoch(backend->dialer);
    while (backend->idle_count) {
        struct h1_back *back = CONTAINER_OF(backend->idle.prev, struct h1_back, link);
        if (back->epoch == epoch && !back->stream.in.len) {
            leave_pool(back);
            start_exchange(back, exchange);
            return true;
        }
        close_pooled(back);
    }
    return false;
}

bool h1_back_open(struct backend *backend, struct exchange *exchange, int fd)
{
    static const struct stream_events events = {on_input,   on_ended,  on_drained,
                                                on_expired, on_closed, on_secured};
    struct h1_back *back = calloc(1, sizeof *back);
    if (!back) {
        close(fd);
        return false;
    }
    if (!upstream_open_stream(backend, &back->stream, fd, &events, false)) {
        free(back);
        return false;
    }
    back->backend = backend;
    back->epoch = dialer_epoch(backend->dialer);
    start_exchange(back, exchange);
    return true;
}

void h1_back_close_idle(struct backend *backend)
{
    while (backend->idle_count)
        close_pooled(CONTAINER_OF(backend->idle.prev, struct h1_back, link));
}
