/* HTTP/2 towards a client: an exchange for each stream. */
#include <stdlib.h>

#include "http/grpc.h"
#include "proxy/h2.h"

/* RFC 9113 6.8: requests may be on their way when a client is warned, so the last GOAWAY follows a round trip
 * later. A ping measures that, and this is the wait for a client that does not answer it. */
enum { GOAWAY_DELAY_MS = 1000 };

/* curl stops uploading once it has a whole response. So the end of an early response is held until the upload
 * ends. If the upload pauses for this long, its client may be waiting for that end, and gets it. */
enum { PAUSED_UPLOAD_MS = 1000 };

struct h2_downstream {
    struct h2_session session;
    struct deadline final_goaway;
};

static struct h2_downstream *conn_of(struct stream *transport)
{
    return CONTAINER_OF(transport, struct client, stream)->h2;
}

static struct buf *start_lines(struct proxy *proxy, unsigned status)
{
    struct buf *lines = &proxy->lines;
    buf_clear(lines);
    buf_add(lines, SPAN(":status: "));
    buf_add_u64(lines, status);
    buf_add(lines, SPAN("\r\n"));
    return lines;
}

enum head_kind { INTERIM, BEFORE_BODY, ALONE };

static void submit(struct h2_stream *stream, struct buf *lines, enum head_kind kind)
{
    nghttp2_session *nghttp2 = stream->session->nghttp2;
    const struct h2_pairs pairs = h2_pairs_of(stream, lines);
    const nghttp2_data_provider *body = kind == ALONE ? NULL : &h2_stream_provider;
    int result = NGHTTP2_ERR_NOMEM;
    if (pairs.count && kind == INTERIM)
        result =
            nghttp2_submit_headers(nghttp2, NGHTTP2_FLAG_NONE, stream->id, NULL, pairs.at, pairs.count, NULL);
    else if (pairs.count)
        result = nghttp2_submit_response(nghttp2, stream->id, pairs.at, pairs.count, body);
    stream->out_ended = kind == ALONE;
    if (result != 0) {
        h2_pairs_release(stream->session, pairs.at);
        stream->out.failed = true;
        h2_stream_wake(stream);
    }
    h2_session_wake(stream->session);
}

static void send_grpc_error(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                            struct span added)
{
    struct buf fields = {0}, *lines = start_lines(exchange->proxy, 200);
    exchange_put_response_fields(exchange, head, drop, added, &fields);
    grpc_put_error(lines, head->status, buf_span(&fields));
    buf_fini(&fields);
    submit(exchange->downstream_side, lines, ALONE);
}

static void send_head(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                      struct span added)
{
    struct h2_stream *stream = exchange->downstream_side;
    assert(stream->exchange == exchange);
    if (!stream->session)
        return;
    stream->never_indexed |= exchange->never_indexed;
    if (head->status >= 300 && grpc_is(&exchange->request) && !grpc_is(head) &&
        !exchange->handler->keeps_status) {
        send_grpc_error(exchange, head, drop, added);
        return;
    }
    struct buf *lines = start_lines(exchange->proxy, head->status);
    exchange_put_response_fields(exchange, head, drop, added, lines);
    if (!stream->in_ended && exchange_upload_goes_on(exchange, head)) { /* no length: see PAUSED_UPLOAD_MS */
        submit(stream, lines, BEFORE_BODY);
        return;
    }
    if (exchange_response_sized(exchange, head))
        h1_put_framing(lines, BODY_SIZED, head->length);
    const bool has_body =
        head->body != BODY_NONE && http_response_has_body(exchange->request.method, head->status);
    const enum head_kind final_kind = has_body ? BEFORE_BODY : ALONE;
    submit(stream, lines, head->status < 200 ? INTERIM : final_kind);
}

static void send_body(struct exchange *exchange, struct span piece)
{
    h2_stream_send(exchange->downstream_side, piece);
}

static void seal(struct exchange *exchange)
{
    struct h2_stream *stream = exchange->downstream_side;
    if (stream->out_ended)
        return;
    stream->idle_ms = MIN(stream->idle_ms, PAUSED_UPLOAD_MS);
    h2_stream_progress(stream);
}

static void end_response(struct h2_stream *stream, struct span trailers)
{
    if (stream->exchange->sealed) {
        stream->idle_ms = stream->proxy->limits.body_ms;
        h2_stream_progress(stream);
    }
    h2_stream_send_end(stream, trailers);
}

static void send_end(struct exchange *exchange, struct span trailers)
{
    struct h2_stream *stream = exchange->downstream_side;
    stream->never_indexed |= exchange->never_indexed;
    end_response(stream, trailers);
    h2_stream_let_go(stream);
}

static void abort_exchange(struct exchange *exchange)
{
    h2_stream_reset(exchange->downstream_side, NGHTTP2_INTERNAL_ERROR);
}

static bool congested(struct exchange *exchange)
{
    return h2_stream_congested(exchange->downstream_side);
}

static bool resume(struct exchange *exchange)
{
    struct h2_stream *stream = exchange->downstream_side;
    if (!stream->out.len)
        h2_stream_progress(stream); /* the wait so far was not the client's doing */
    h2_stream_wake(stream);
    return stream->session;
}

static struct client *client_of(const struct h2_stream *stream)
{
    return CONTAINER_OF(stream->session->transport, struct client, stream);
}

/* A proxy's connection is a tenant of its own, so that it never closes for the sake of one that it carries.
 */
static void set_tenant(struct exchange *exchange, bool through_proxy)
{
    struct h2_stream *stream = exchange->downstream_side;
    holding_take_tenant(&stream->holding, exchange);
    if (!stream->session)
        return;
    struct holding *connection = &client_of(stream)->holding;
    holding_take_tenant(connection, exchange);
    if (through_proxy) {
        connection->tenant = (uintptr_t)connection;
        connection->verified = true;
    }
}

static void measure_stream(struct holding *holding, struct census_entry *entry)
{
    struct h2_stream *stream = CONTAINER_OF(holding, struct h2_stream, holding);
    if (!stream->session)
        return;
    client_name_tenant(client_of(stream), entry);
    h2_stream_measure(stream, entry);
    if (stream->exchange)
        exchange_measure(stream->exchange, entry);
}

/* Its output is dropped at once, since a client that reads nothing would never take the reset. */
static void stream_gives_way(struct holding *holding, enum resource short_of)
{
    struct h2_stream *stream = CONTAINER_OF(holding, struct h2_stream, holding);
    const bool is_answered = !stream->exchange || stream->exchange->status;
    (void)short_of;
    if (stream->exchange)
        exchange_give_way(stream->exchange);
    if (is_answered) {
        h2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
        net_return(stream->proxy->net, &stream->out);
        stream->out.failed = true;
    }
}

static void stream_goes_on(struct holding *holding)
{
    exchange_go_on(CONTAINER_OF(holding, struct h2_stream, holding)->exchange);
}

static void reject(struct h2_stream *stream, enum problem problem)
{
    struct buf *lines = start_lines(stream->proxy, problem_status(problem));
    proxy_put_date(stream->proxy, lines);
    buf_add(lines, SPAN(PROBLEM_FIELDS ANY_ORIGIN_FIELD));
    const bool asks_head = span_starts(buf_span(&stream->heads), SPAN("HEAD "));
    submit(stream, lines, asks_head ? ALONE : BEFORE_BODY);
    if (!asks_head)
        problem_put_body(&stream->out, problem_status(problem), problem_detail(problem));
    h2_stream_send_end(stream, (struct span){0});
}

static enum problem read_request(struct h2_stream *stream, struct span text, struct http_head *head)
{
    enum problem problem;
    if (stream->too_large)
        return PROBLEM_HEAD_TOO_LARGE;
    if (!h1_parse_request(text, (struct h1_bounds){UINT32_MAX, stream->proxy->limits.head_fields}, head,
                          &problem))
        return problem ? problem : PROBLEM_BAD_FIELD;
    head->version = 20;
    if (!http_has(head, FIELD_CONTENT_LENGTH) && !h2_stream_bodiless(stream)) {
        head->body = BODY_CHUNKED;
        head->expects_continue = http_awaits_continue(head);
    }
    return PROBLEM_NONE;
}

static size_t on_head(struct h2_stream *stream, struct span text)
{
    static const struct downstream_ops ops = {send_head, send_body, send_end, abort_exchange,
                                              congested, resume,    seal,     set_tenant};
    static const struct holding_ops holding_ops = {measure_stream, stream_gives_way, stream_goes_on};
    assert(stream->session && !stream->exchange);
    const struct client *client = client_of(stream);
    stream->holding.verified = !client->options.handler->has_tenants;
    shares_add_holding(stream->proxy->shares, &stream->holding, &holding_ops);
    struct http_head head;
    head.fields = stream->proxy->fields;
    stream->idle_ms = stream->proxy->limits.body_ms;
    h2_stream_progress(stream);
    enum problem problem = read_request(stream, text, &head);
    if (!problem && !(stream->exchange = exchange_new(client, &head, text, &ops, stream)))
        problem = PROBLEM_OVERLOADED;
    if (problem) {
        reject(stream, problem);
    } else {
        stream->end_told = head.body == BODY_NONE;
        stream->exchange->never_indexed = stream->never_indexed;
        stream->exchange->body_arrived = stream->in_ended;
        exchange_begin(stream->exchange);
    }
    return text.len;
}

static void on_end(struct h2_stream *stream, struct span trailers)
{
    (void)trailers;
    exchange_got_request_end(stream->exchange);
}

/* The end of a request that has been answered closes its stream, and is no sign that the client gave up. */
static void hand_on_the_rest(struct h2_stream *stream)
{
    if (stream->in.len)
        exchange_got_request_body(stream->exchange, buf_span(&stream->in));
    if (stream->exchange)
        exchange_got_request_end(stream->exchange);
}

static void on_broken(struct h2_stream *stream)
{
    if (stream->exchange->sealed && stream->in_ended && !stream->end_told && !stream->in.failed)
        hand_on_the_rest(stream);
    struct exchange *exchange = stream->exchange;
    if (!exchange)
        return;
    h2_stream_reset(stream, NGHTTP2_CANCEL);
    exchange_client_left(exchange);
}

static void on_stream_expired(struct h2_stream *stream)
{
    h2_stream_progress(stream);
    const bool paused = !stream->in_ended && exchange_client_owes_body(stream->exchange);
    if (stream->exchange->sealed && !stream->out_ended) {
        if (paused)
            end_response(stream, (struct span){0});
    } else if (stream->out.len) {
        on_broken(stream);
    } else if (paused) {
        exchange_fail(stream->exchange, PROBLEM_CLIENT_SLOW);
    } else if (stream->exchange->wanted_bytes) {
        exchange_fail(stream->exchange, PROBLEM_OVERLOADED);
    }
}

/* With no stream, pings and settings do not keep a connection open. */
static void on_occupied(struct h2_session *session)
{
    const struct proxy_limits *limits = &session->proxy->limits;
    CONTAINER_OF(session->transport, struct client, stream)->has_streams = session->stream_count > 0;
    if (session->stream_count)
        stream_expire_idle(session->transport, limits->body_ms);
    else
        stream_expire_in(session->transport, limits->keep_alive_ms);
}

static size_t on_input(struct stream *transport, struct span bytes)
{
    return h2_session_input(&conn_of(transport)->session, bytes);
}

static void on_ended(struct stream *transport)
{
    h2_session_end(&conn_of(transport)->session, NGHTTP2_NO_ERROR);
}

static void on_drained(struct stream *transport)
{
    h2_session_wake(&conn_of(transport)->session);
}

static void on_expired(struct stream *transport)
{
    struct h2_session *session = &conn_of(transport)->session;
    if (!session->stream_count)
        h2_session_end(session, NGHTTP2_NO_ERROR);
    else if (transport->blocked)
        stream_reset(transport);
    else
        on_occupied(session); /* each stream has its own timeout */
}

static void on_closed(struct stream *transport)
{
    struct h2_downstream *conn = conn_of(transport);
    deadline_clear(&conn->final_goaway, transport->net);
    h2_session_fini(&conn->session);
    free(conn);
    client_closed(transport);
}

static void on_final_goaway(struct deadline *deadline)
{
    struct h2_session *session = &CONTAINER_OF(deadline, struct h2_downstream, final_goaway)->session;
    if (session->transport->state != STREAM_OPEN)
        return;
    nghttp2_submit_goaway(session->nghttp2, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session->nghttp2), NGHTTP2_NO_ERROR, NULL,
                          0);
    h2_session_wake(session);
}

static void on_echoed(struct h2_session *session)
{
    struct deadline *final_goaway = &CONTAINER_OF(session, struct h2_downstream, session)->final_goaway;
    if (!list_empty(&final_goaway->link))
        deadline_set(final_goaway, session->transport->net, 0);
}

static void drain(struct client *client)
{
    struct h2_session *session = &client->h2->session;
    nghttp2_submit_shutdown_notice(session->nghttp2);
    h2_session_send(session); /* a ping would overtake what is queued */
    nghttp2_submit_ping(session->nghttp2, NGHTTP2_FLAG_NONE, NULL);
    h2_session_wake(session);
    deadline_set(&client->h2->final_goaway, client->stream.net, GOAWAY_DELAY_MS);
}

static void abort_client(struct client *client)
{
    LIST_EACH (link, &client->h2->session.streams) {
        struct exchange *exchange = CONTAINER_OF(link, struct h2_stream, link)->exchange;
        if (exchange)
            exchange_abort(exchange);
    }
    stream_reset(&client->stream);
    h2_session_end(&client->h2->session, NGHTTP2_CANCEL);
}

static void give_way(struct client *client)
{
    if (client->has_streams || client->stream.blocked)
        abort_client(client);
    else
        h2_session_end(&client->h2->session, NGHTTP2_NO_ERROR);
}

size_t h2_downstream_start(struct client *client, struct span bytes)
{
    static const struct h2_role role = {.is_server = true,
                                        .head = on_head,
                                        .wants_body = exchange_wants_request,
                                        .body = exchange_got_request_body,
                                        .end = on_end,
                                        .drained = exchange_downstream_drained,
                                        .broken = on_broken,
                                        .expired = on_stream_expired,
                                        .occupied = on_occupied,
                                        .echoed = on_echoed};
    static const struct stream_events events = {.input = on_input,
                                                .ended = on_ended,
                                                .drained = on_drained,
                                                .expired = on_expired,
                                                .closed = on_closed};
    static const struct client_protocol protocol = {drain, abort_client, give_way};
    struct h2_downstream *conn = client->h2 = malloc(sizeof *conn);
    if (!conn) {
        stream_close(&client->stream);
        return bytes.len;
    }
    deadline_init(&conn->final_goaway, on_final_goaway);
    client->protocol = &protocol;
    client->stream.events = &events;
    if (!h2_session_init(&conn->session, &role, client->proxy, &client->stream)) {
        stream_close(&client->stream);
        return bytes.len;
    }
    on_occupied(&conn->session);
    if (client_is_draining(client))
        drain(client);
    return h2_session_input(&conn->session, bytes);
}
