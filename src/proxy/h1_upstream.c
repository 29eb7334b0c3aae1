/* HTTP/1.1 towards an upstream: a connection carries one exchange at a time, and is pooled between them. */
#include <stdlib.h>

#include "proxy/internal.h"
#include "proxy/pool.h"
#include "proxy/protocol.h"

enum { MOST_POOLED = 8192 };

struct h1_upstream {
    struct stream stream;
    struct upstream_server *server;
    struct exchange *exchange; /* NULL while pooled */
    struct list link;
    struct proxy *proxy; /* it may close after its server has gone */
    struct holding holding;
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

const size_t h1_upstream_size = sizeof(struct h1_upstream);
_Static_assert(offsetof(struct h1_upstream, stream) == 0, "see h1_upstream_adopt");

static struct h1_upstream *conn_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct h1_upstream, stream);
}

static void leave_pool(struct h1_upstream *conn)
{
    assert(!conn->exchange && conn->server->idle_count > 0);
    list_remove(&conn->link);
    conn->server->idle_count--;
}

static void close_pooled(struct h1_upstream *conn)
{
    leave_pool(conn);
    stream_hang_up(&conn->stream);
}

static void pool_or_close(struct h1_upstream *conn, bool more_input)
{
    struct stream *stream = &conn->stream;
    struct upstream_server *server = conn->server;
    conn->exchange = NULL;
    if (more_input || !conn->pooled_ms || !conn->request_sent || stream_unsent(stream) || stream->ended ||
        server->idle_count == MOST_POOLED) {
        stream_hang_up(stream);
        return;
    }
    conn->reused = true;
    server->idle_count++;
    list_append(&server->idle, &conn->link);
    stream_expire_in(stream, conn->pooled_ms);
}

static void end_response(struct h1_upstream *conn, struct span trailers, bool more_input)
{
    struct exchange *exchange = conn->exchange;
    pool_or_close(conn, more_input);
    exchange_got_response_end(exchange, trailers);
}

static bool hold_end(struct h1_upstream *conn)
{
    conn->end_is_held = (!conn->request_sent || stream_unsent(&conn->stream)) && conn->reads_on;
    if (conn->end_is_held) {
        stream_await_drained(&conn->stream);
        exchange_got_early_end(conn->exchange);
    }
    return conn->end_is_held;
}

/* If Keep-Alive gives the server's timeout, we close a second earlier, so that no request races its close. */
static uint32_t pooled_time_ms(const struct http_head *head, uint32_t most_ms)
{
    uint64_t seconds;
    if (!head->keep_alive)
        return 0;
    for (struct span parameters = http_value(head, FIELD_KEEP_ALIVE); parameters.len;) {
        const struct span parameter = span_trim(span_cut(&parameters, ','));
        if (span_istarts(parameter, SPAN("timeout=")) &&
            span_to_u64(span_skip(parameter, strlen("timeout=")), &seconds) && seconds <= most_ms / 1000)
            return (uint32_t)(seconds > 1 ? (seconds - 1) * 1000 : seconds * 500);
    }
    return most_ms;
}

static void start_body(struct h1_upstream *conn, const struct http_head *head)
{
    assert(!conn->in_body);
    const struct proxy_limits *limits = &conn->server->proxy->limits;
    conn->in_body = true;
    conn->reads_on = exchange_upload_goes_on(conn->exchange, head);
    conn->until_close = head->body == BODY_UNTIL_CLOSE;
    conn->pooled_ms = pooled_time_ms(head, limits->pooled_ms);
    h1_body_init(&conn->body, head->body, head->length);
    if (head->status == 101) {
        conn->sending = BODY_UNTIL_CLOSE;
        stream_expire_idle(&conn->stream, limits->tunnel_ms);
    }
}

static bool is_expected(struct h1_upstream *conn, const struct http_head *head)
{
    if (head->status == 101)
        return conn->exchange->request.websocket &&
               http_list_has(http_value(head, FIELD_UPGRADE), SPAN("websocket"));
    return head->status >= 200 || conn->interims++ < MOST_INTERIMS;
}

static size_t read_head(struct h1_upstream *conn, struct span bytes)
{
    struct proxy *proxy = conn->server->proxy;
    const struct h1_bounds bounds = upstream_bounds(proxy);
    struct http_head head;
    head.fields = proxy->fields;
    enum problem problem;
    const size_t len = h1_parse_response(bytes, bounds, conn->exchange->request.method, &head, &problem);
    conn->stream.in_most = bounds.bytes;
    if (problem || (len && !is_expected(conn, &head))) {
        upstream_malformed(conn->exchange, problem);
    } else if (len) {
        upstream_answered(conn->server);
        if (head.status >= 200 || head.status == 101)
            start_body(conn, &head);
        exchange_got_response(conn->exchange, &head);
    }
    return len;
}

static size_t on_input(struct stream *stream, struct span bytes)
{
    struct h1_upstream *conn = conn_of(stream);
    if (!conn->exchange) { /* nothing was asked */
        close_pooled(conn);
        return bytes.len;
    }
    if (conn->end_is_held) { /* the server has read the rest of the body as another request */
        end_response(conn, (struct span){0}, true);
        return bytes.len;
    }
    conn->answered = true;
    if (!exchange_wants_response(conn->exchange))
        return 0;
    stream->in_most = MAX(stream->in_most, STREAM_WINDOW);
    struct span rest = bytes;
    for (size_t used = 1; used && conn->exchange; rest = span_skip(rest, used)) {
        if (!conn->in_body) {
            used = read_head(conn, rest);
            continue;
        }
        struct span offered = rest;
        if (UNLIKELY(conn->exchange->response_step) && rest.len && h1_body_is_at_data(&conn->body)) {
            if (!exchange_wants_response(conn->exchange))
                break;
            offered = span_take(rest, conn->exchange->response_step);
        }
        const struct h1_step step = h1_body_next(&conn->body, offered);
        used = step.used;
        if (step.data.len)
            exchange_got_response_body(conn->exchange, step.data);
        if (step.bad)
            upstream_malformed(conn->exchange, PROBLEM_BAD_CHUNK);
        if (step.done && conn->exchange) {
            if (rest.len > used || step.trailers.len || !hold_end(conn))
                end_response(conn, step.trailers, rest.len > used);
            return bytes.len;
        }
    }
    if (stream->net->thrifty && conn->exchange && !exchange_wants_response(conn->exchange))
        stream->in_most = 0; /* until `resume`, the kernel keeps the rest */
    return bytes.len - rest.len;
}

/* RFC 9112 9.8: anyone on the path can close a TCP connection, so under TLS only the closing alert ends a
 * body that has no other end. A tunnel's own protocol marks its end. */
static bool lacks_closing_alert(const struct h1_upstream *conn)
{
    return conn->stream.tls && tls_state(conn->stream.tls) != TLS_PEER_CLOSED && !conn->exchange->tunnel;
}

static void end_at_close(struct h1_upstream *conn)
{
    if (lacks_closing_alert(conn))
        upstream_fail(
            conn->exchange, PROBLEM_UPSTREAM_CLOSED,
            "closed without TLS's close_notify, so its response may be cut short; have it send that, "
            "or a Content-Length, or chunks");
    else
        end_response(conn, (struct span){0}, false);
}

static void on_ended(struct stream *stream)
{
    struct h1_upstream *conn = conn_of(stream);
    struct exchange *exchange = conn->exchange;
    if (!exchange) {
        close_pooled(conn);
    } else if (stream->in.len && !exchange_wants_response(exchange)) {
        return; /* told again once the client has room for the rest */
    } else if (conn->end_is_held) {
        end_response(conn, (struct span){0}, false);
    } else if (conn->in_body && conn->until_close && !stream->error) {
        end_at_close(conn);
    } else if (conn->answered) {
        upstream_fail(exchange, PROBLEM_UPSTREAM_CLOSED, "closed the connection in the middle of a response");
    } else {
        stream_close(stream);
        upstream_lost(exchange,
                      (struct loss){.left = stream->sent > conn->sent_before, .reused = conn->reused});
    }
}

static void on_drained(struct stream *stream)
{
    struct h1_upstream *conn = conn_of(stream);
    if (conn->exchange && conn->end_is_held && conn->request_sent)
        end_response(conn, (struct span){0}, false);
    else if (conn->exchange)
        exchange_upstream_drained(conn->exchange);
}

static void on_expired(struct stream *stream)
{
    struct h1_upstream *conn = conn_of(stream);
    if (!conn->exchange)
        close_pooled(conn);
    else if (exchange_response_is_paused(conn->exchange) ||
             (!stream_unsent(stream) && exchange_client_owes_body(conn->exchange)))
        stream_expire_idle(stream, stream->idle_ms); /* the client's timeout is the one that counts */
    else if (conn->end_is_held)
        end_response(conn, (struct span){0}, false);
    else
        upstream_fail(conn->exchange, PROBLEM_UPSTREAM_SLOW, "was silent for too long");
}

static void on_closed(struct stream *stream)
{
    struct h1_upstream *conn = conn_of(stream);
    upstream_count_closed(conn->proxy, &conn->holding);
    free(conn);
}

static void send_body(struct exchange *exchange, struct span piece)
{
    struct h1_upstream *conn = exchange->upstream_side;
    h1_write_body(&conn->stream, conn->sending, piece);
}

static void send_end(struct exchange *exchange)
{
    struct h1_upstream *conn = exchange->upstream_side;
    conn->request_sent = true;
    if (conn->sending == BODY_CHUNKED)
        h1_put_last_chunk(stream_output(&conn->stream), (struct span){0});
    else if (conn->sending == BODY_UNTIL_CLOSE)
        stream_shutdown(&conn->stream);
    if (conn->end_is_held)
        stream_await_drained(&conn->stream);
}

static bool congested(struct exchange *exchange)
{
    return stream_congested(&((struct h1_upstream *)exchange->upstream_side)->stream);
}

static void resume(struct exchange *exchange)
{
    struct stream *stream = &((struct h1_upstream *)exchange->upstream_side)->stream;
    stream->in_most = MAX(stream->in_most, STREAM_WINDOW);
    if (stream->idle_ms)
        stream_expire_idle(stream, stream->idle_ms);
    stream_resume(stream);
}

static void cancel(struct exchange *exchange)
{
    struct h1_upstream *conn = exchange->upstream_side;
    assert(conn->exchange == exchange);
    conn->exchange = NULL;
    stream_close(&conn->stream);
}

static void measure(struct exchange *exchange, struct census_entry *entry)
{
    stream_measure(&((struct h1_upstream *)exchange->upstream_side)->stream, entry);
}

/* While it has an exchange, that one's holding answers for it. */
static void measure_pooled(struct holding *holding, struct census_entry *entry)
{
    struct h1_upstream *conn = CONTAINER_OF(holding, struct h1_upstream, holding);
    if (conn->exchange || conn->stream.state != STREAM_OPEN)
        return;
    stream_measure(&conn->stream, entry);
    entry->state = HOLDING_SPARE;
}

static void pooled_gives_way(struct holding *holding, enum resource short_of)
{
    (void)short_of;
    close_pooled(CONTAINER_OF(holding, struct h1_upstream, holding));
}

static void put_request_head(struct h1_upstream *conn, struct exchange *exchange, struct buf *out)
{
    const struct http_head *request = &exchange->request;
    buf_add(out, request->method_text);
    buf_add_char(out, ' ');
    http_put_target(out, conn->server->prefix, request);
    buf_add(out, SPAN(" HTTP/1.1\r\nHost: "));
    buf_add(out, upstream_authority(conn->server, exchange));
    buf_add(out, SPAN("\r\n"));
    exchange_put_request_fields(exchange, &conn->server->origin, out);
    h1_put_framing(out, conn->sending, request->length);
    if (request->websocket)
        buf_add(out, SPAN(H1_UPGRADE_FIELDS));
    buf_add(out, SPAN("\r\n"));
}

static void start_exchange(struct h1_upstream *conn, struct exchange *exchange)
{
    static const struct upstream_ops ops = {send_body, send_end, congested, resume, cancel, measure};
    assert(!conn->exchange && conn->stream.state == STREAM_OPEN);
    conn->exchange = exchange;
    conn->sent_before = conn->stream.sent;
    conn->sending = http_has(&exchange->request, FIELD_CONTENT_LENGTH) ? BODY_SIZED : exchange->request.body;
    conn->request_sent = conn->answered = conn->in_body = conn->end_is_held = false;
    conn->interims = 0;
    put_request_head(conn, exchange, stream_output(&conn->stream));
    stream_expire_idle(&conn->stream, conn->server->proxy->limits.response_ms);
    exchange_attach_upstream(exchange, &ops, conn);
}

bool h1_upstream_reuse(struct upstream_server *server, struct exchange *exchange)
{
    const uint32_t epoch = dialer_epoch(server->dialer);
    while (server->idle_count) {
        struct h1_upstream *conn = CONTAINER_OF(server->idle.prev, struct h1_upstream, link);
        if (conn->epoch == epoch && !conn->stream.in.len) {
            leave_pool(conn);
            start_exchange(conn, exchange);
            return true;
        }
        close_pooled(conn);
    }
    return false;
}

void h1_upstream_adopt(struct upstream_server *server, struct stream *stream, uint32_t epoch,
                       struct exchange *exchange)
{
    static const struct stream_events events = {on_input, on_ended, on_drained, on_expired, on_closed, NULL};
    static const struct holding_ops holding_ops = {measure_pooled, pooled_gives_way, NULL};
    struct h1_upstream *conn = conn_of(stream);
    stream->events = &events;
    conn->server = server;
    conn->proxy = server->proxy;
    conn->epoch = epoch;
    upstream_count_open(conn->proxy, &conn->holding, &holding_ops);
    start_exchange(conn, exchange);
}

void h1_upstream_close_idle(struct upstream_server *server)
{
    while (server->idle_count)
        close_pooled(CONTAINER_OF(server->idle.prev, struct h1_upstream, link));
}
