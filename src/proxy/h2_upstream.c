/* HTTP/2 towards an upstream: exchanges share a connection, and another opens when those are full. */
#include <stdlib.h>

#include "http/grpc.h"
#include "proxy/h2.h"
#include "proxy/pool.h"

/* A stream moves one window in a round trip, and a server behind TLS may be far away. */
enum { DOWNLOAD_WINDOW = 1 << 20 };

/* Servers end a connection on which many streams are reset (CVE-2023-44487), with everybody's requests: Netty
 * after 200, and nghttp2 after 1,000. So after this many it gets no new streams, and the open ones run to
 * their end. Even if they are all reset too, that makes fewer than 200. */
enum { MOST_RESETS = 64 };

/* Bodies that a server does not read use up the window of their whole connection. Another body needs so much.
 */
enum { LEAST_UPLOAD_WINDOW = 16 << 10 };

struct h2_upstream {
    struct stream transport;
    struct h2_session session;
    struct upstream_server *server;
    struct list link; /* among its server's */
    struct holding holding;
    uint32_t epoch; /* the dialer's, when it connected */
    bool suspect;   /* a stream timed out, and nothing has arrived since */
};

const size_t h2_upstream_size = sizeof(struct h2_upstream);
_Static_assert(offsetof(struct h2_upstream, transport) == 0, "see h2_upstream_adopt");

static struct h2_upstream *conn_of(struct stream *transport)
{
    return CONTAINER_OF(transport, struct h2_upstream, transport);
}

static void send_body(struct exchange *exchange, struct span piece)
{
    h2_stream_send(exchange->upstream_side, piece);
}

static void send_end(struct exchange *exchange)
{
    h2_stream_send_end(exchange->upstream_side, (struct span){0});
}

static bool congested(struct exchange *exchange)
{
    return h2_stream_congested(exchange->upstream_side);
}

static void resume(struct exchange *exchange)
{
    h2_stream_progress(exchange->upstream_side);
    h2_stream_wake(exchange->upstream_side);
}

static void cancel(struct exchange *exchange)
{
    assert(((struct h2_stream *)exchange->upstream_side)->exchange == exchange);
    h2_stream_reset(exchange->upstream_side, NGHTTP2_CANCEL);
}

static void measure(struct exchange *exchange, struct census_entry *entry)
{
    h2_stream_measure(exchange->upstream_side, entry);
}

static size_t on_head(struct h2_stream *stream, struct span text)
{
    struct exchange *exchange = stream->exchange;
    if (!exchange)
        return text.len;
    struct http_head head;
    head.fields = stream->proxy->fields;
    enum problem problem = PROBLEM_HEAD_TOO_LARGE;
    const size_t len = stream->too_large ? 0
                                         : h1_parse_response(text, upstream_bounds(stream->proxy),
                                                             exchange->request.method, &head, &problem);
    if (!len || head.status == 101 || (head.status < 200 && stream->interims++ == MOST_INTERIMS)) {
        upstream_malformed(exchange, problem);
        return text.len;
    }
    upstream_answered(exchange->server);
    exchange->server->longest_head = MAX(exchange->server->longest_head, exchange->head_bytes);
    head.version = 20;
    head.keep_alive = !grpc_is(&exchange->request); /* a call is over when its status arrives */
    stream->reads_on = exchange_upload_goes_on(exchange, &head);
    /* Trailers may follow a length of 0. */
    if (head.body != BODY_SIZED && http_response_has_body(exchange->request.method, head.status))
        head.body = h2_stream_bodiless(stream) ? BODY_NONE : BODY_CHUNKED;
    h2_stream_progress(stream);
    exchange->never_indexed |= stream->never_indexed;
    exchange_got_response(exchange, &head);
    return len;
}

/* A response that has used up its first window is a download, and gets a wider one. */
static void on_body(struct exchange *exchange, struct span piece)
{
    struct h2_stream *stream = exchange->upstream_side;
    const struct h2_session *session = stream->session;
    const bool was_short = stream->body_bytes < H2_STREAM_WINDOW;
    stream->body_bytes += piece.len;
    if (was_short && stream->body_bytes >= H2_STREAM_WINDOW && session && session->transport->tls &&
        !stream->proxy->net->thrifty)
        nghttp2_session_set_local_window_size(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id,
                                              DOWNLOAD_WINDOW);
    exchange_got_response_body(exchange, piece);
}

static void on_end(struct h2_stream *stream, struct span trailers)
{
    struct exchange *exchange = stream->exchange;
    if (stream->too_large) {
        upstream_malformed(exchange, PROBLEM_HEAD_TOO_LARGE);
        return;
    }
    cancel(exchange); /* resets the stream if the request has not ended */
    exchange->never_indexed |= stream->never_indexed;
    exchange_got_response_end(exchange, trailers);
}

/* RFC 9113 8.1.1: a PROTOCOL_ERROR stands for a 400. Go says it of a bad % escape, for one. But the request
 * is not to blame if the server had begun to answer, or if the stream was one too many for it (5.1.2). */
static bool was_found_malformed(const struct h2_stream *stream)
{
    const bool began_answer = stream->has_head || stream->interims || stream->heads.len;
    return stream->error == NGHTTP2_PROTOCOL_ERROR && !stream->malformed && !began_answer &&
           stream->place <= stream->exchange->server->most_streams;
}

static void on_broken(struct h2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    const bool falls_back =
        stream->error == NGHTTP2_HTTP_1_1_REQUIRED && upstream_protocols(exchange) != ONLY_HTTP2;
    exchange->server->demands_http1 |= falls_back;
    /* RFC 9113 8.7: a refused stream, or one past a GOAWAY, was not processed. A connection may also be
     * retired while a stream is still queued. */
    const bool refused =
        falls_back || stream->error == NGHTTP2_REFUSED_STREAM || (!stream->head_sent && stream->id > 1);
    const bool left = stream->head_sent && !refused;
    if (was_found_malformed(stream)) {
        upstream_answered(exchange->server);
        exchange_fail(exchange, PROBLEM_UPSTREAM_REFUSED);
        return;
    }
    if (stream->has_head || (left && !stream->cut_off)) {
        upstream_fail(exchange, PROBLEM_UPSTREAM_CLOSED, "broke off a stream");
        return;
    }
    cancel(exchange);
    upstream_lost(exchange, (struct loss){.left = left, .reused = stream->id > 1, .refused = refused});
}

static void on_stream_expired(struct h2_stream *stream)
{
    if (exchange_response_is_paused(stream->exchange) ||
        (!stream->out.len && exchange_client_owes_body(stream->exchange))) {
        h2_stream_progress(stream);
        return;
    }
    if (stream->in_ended) { /* the response is whole, and only the upload has stalled */
        stream->reads_on = false;
        h2_stream_wake(stream);
        return;
    }
    if (stream->session) /* a peer that vanished leaves its connection open for many minutes */
        conn_of(stream->session->transport)->suspect = true;
    upstream_fail(stream->exchange, PROBLEM_UPSTREAM_SLOW, "was silent for too long");
}

static bool takes_streams(const struct h2_session *session)
{
    return session->resets < MOST_RESETS && !session->on_trial;
}

static void on_occupied(struct h2_session *session)
{
    const bool is_wanted = session->stream_count || takes_streams(session);
    stream_expire_in(session->transport, is_wanted ? session->proxy->limits.pooled_ms : 0);
}

static uint32_t most_streams(const struct h2_upstream *conn)
{
    return MIN(H2_MOST_STREAMS, nghttp2_session_get_remote_settings(conn->session.nghttp2,
                                                                    NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS));
}

static size_t on_input(struct stream *transport, struct span bytes)
{
    struct h2_upstream *conn = conn_of(transport);
    conn->suspect = false;
    h2_session_input(&conn->session, bytes);
    conn->server->most_streams = most_streams(conn);
    return bytes.len;
}

static void close_conn(struct h2_upstream *conn)
{
    list_remove(&conn->link);
    h2_session_end(&conn->session, NGHTTP2_NO_ERROR);
    stream_close(&conn->transport);
}

static void on_ended(struct stream *transport)
{
    close_conn(conn_of(transport));
}

static void on_drained(struct stream *transport)
{
    h2_session_wake(&conn_of(transport)->session);
}

static void on_expired(struct stream *transport)
{
    struct h2_upstream *conn = conn_of(transport);
    if (conn->session.stream_count)
        on_occupied(&conn->session);
    else
        close_conn(conn);
}

static void on_closed(struct stream *transport)
{
    struct h2_upstream *conn = conn_of(transport);
    list_remove(&conn->link);
    upstream_count_closed(conn->session.proxy, &conn->holding);
    h2_session_fini(&conn->session);
    free(conn);
}

/* Of one tenant's exchanges, or of all if `tenant` is NULL. NULL if there is none. */
static struct exchange *oldest_exchange(struct h2_upstream *conn, const uint64_t *tenant)
{
    LIST_EACH (link, &conn->session.streams) {
        struct exchange *exchange = CONTAINER_OF(link, struct h2_stream, link)->exchange;
        if (exchange && (!tenant || exchange->holding.tenant == *tenant))
            return exchange;
    }
    return NULL;
}

/* A connection belongs to the tenant of its oldest request. */
static void measure_conn(struct holding *holding, struct census_entry *entry)
{
    struct h2_upstream *conn = CONTAINER_OF(holding, struct h2_upstream, holding);
    const struct exchange *oldest = oldest_exchange(conn, NULL);
    stream_measure(&conn->transport, entry);
    entry->state = oldest ? HOLDING_BUSY : HOLDING_SPARE;
    entry->tenant = holding->tenant = oldest ? oldest->holding.tenant : (uintptr_t)holding;
    if (oldest) {
        entry->verified = oldest->holding.verified;
        entry->since_ms = oldest->holding.since_ms;
    }
}

/* If other tenants are on it too, it stays open and becomes one of theirs. */
static void conn_gives_way(struct holding *holding, enum resource short_of)
{
    struct h2_upstream *conn = CONTAINER_OF(holding, struct h2_upstream, holding);
    (void)short_of;
    for (struct exchange *exchange; (exchange = oldest_exchange(conn, &holding->tenant));)
        exchange_give_way(exchange);
    if (!oldest_exchange(conn, NULL))
        close_conn(conn);
}

static struct buf *request_lines(struct upstream_server *server, const struct exchange *exchange)
{
    const struct http_head *request = &exchange->request;
    struct buf *lines = &server->proxy->lines;
    buf_clear(lines);
    http_put_field(lines, SPAN(":method"), request->method_text);
    http_put_field(lines, SPAN(":scheme"), server->origin.tls ? SPAN("https") : SPAN("http"));
    http_put_field(lines, SPAN(":authority"), upstream_authority(server, exchange));
    buf_add(lines, SPAN(":path: "));
    http_put_target(lines, server->prefix, request);
    buf_add(lines, SPAN("\r\n"));
    exchange_put_request_fields(exchange, &server->origin, lines);
    if (http_has(request, FIELD_CONTENT_LENGTH))
        h1_put_framing(lines, BODY_SIZED, request->length);
    if (http_list_has(http_value(request, FIELD_TE), SPAN("trailers")))
        buf_add(lines, SPAN("te: trailers\r\n"));
    return lines;
}

static bool start_exchange(struct h2_upstream *conn, struct exchange *exchange)
{
    assert(conn->transport.state == STREAM_OPEN);
    static const struct upstream_ops ops = {send_body, send_end, congested, resume, cancel, measure};
    struct h2_session *session = &conn->session;
    struct h2_stream *stream = h2_stream_new(session, session->proxy->limits.response_ms);
    if (!stream)
        return false;
    stream->place = session->stream_count;
    stream->never_indexed = exchange->never_indexed;
    stream->rules = (struct h2_rules){.is_response = true,
                                      .answers_head = exchange->request.method == METHOD_HEAD,
                                      .is_lenient = conn->server->origin.negotiates};
    stream->out_ended = exchange->request.body == BODY_NONE;
    const struct h2_pairs pairs = h2_pairs_of(stream, request_lines(conn->server, exchange));
    if (pairs.count)
        stream->id = nghttp2_submit_request(session->nghttp2, NULL, pairs.at, pairs.count,
                                            stream->out_ended ? NULL : &h2_stream_provider, stream);
    h2_session_wake(session);
    if (stream->id <= 0) {
        h2_pairs_release(session, pairs.at);
        h2_stream_closed(stream, NGHTTP2_INTERNAL_ERROR);
        return false;
    }
    session->on_trial = upstream_head_is_risky(exchange);
    stream->exchange = exchange;
    exchange_attach_upstream(exchange, &ops, stream);
    return true;
}

/* A new connection has not been told its limit yet, so the one that the server last gave counts too. */
static bool has_room(struct h2_upstream *conn, const struct exchange *exchange)
{
    if (exchange->request.body != BODY_NONE && conn->session.stream_count &&
        nghttp2_session_get_remote_window_size(conn->session.nghttp2) < LEAST_UPLOAD_WINDOW)
        return false;
    return conn->transport.state == STREAM_OPEN && !conn->suspect && takes_streams(&conn->session) &&
           nghttp2_session_check_request_allowed(conn->session.nghttp2) &&
           conn->session.stream_count < MIN(most_streams(conn), conn->server->most_streams);
}

bool h2_upstream_reuse(struct upstream_server *server, struct exchange *exchange)
{
    const uint32_t epoch = dialer_epoch(server->dialer);
    const bool goes_alone = upstream_goes_alone(exchange);
    LIST_EACH (link, &server->shared) {
        struct h2_upstream *conn = CONTAINER_OF(link, struct h2_upstream, link);
        if (conn->epoch == epoch && !(goes_alone && conn->session.stream_count) && has_room(conn, exchange))
            return start_exchange(conn, exchange);
    }
    return false;
}

bool h2_upstream_share(struct stream *adopted, struct exchange *exchange)
{
    return has_room(conn_of(adopted), exchange) && start_exchange(conn_of(adopted), exchange);
}

bool h2_upstream_adopt(struct upstream_server *server, struct stream *stream, uint32_t epoch,
                       struct exchange *exchange)
{
    static const struct h2_role role = {.is_server = false,
                                        .head = on_head,
                                        .wants_body = exchange_wants_response,
                                        .body = on_body,
                                        .end = on_end,
                                        .drained = exchange_upstream_drained,
                                        .broken = on_broken,
                                        .expired = on_stream_expired,
                                        .occupied = on_occupied};
    static const struct stream_events events = {on_input, on_ended, on_drained, on_expired, on_closed, NULL};
    static const struct holding_ops holding_ops = {measure_conn, conn_gives_way, NULL};
    struct h2_upstream *conn = conn_of(stream);
    stream->events = &events;
    conn->server = server;
    conn->epoch = epoch;
    upstream_count_open(server->proxy, &conn->holding, &holding_ops);
    list_append(&server->shared, &conn->link);
    if (h2_session_init(&conn->session, &role, server->proxy, &conn->transport) &&
        start_exchange(conn, exchange))
        return true;
    stream_close(&conn->transport);
    return false;
}

void h2_upstream_close_all(struct upstream_server *server)
{
    for (struct list *link; (link = list_shift(&server->shared));)
        close_conn(CONTAINER_OF(link, struct h2_upstream, link));
}
