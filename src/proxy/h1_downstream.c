/* HTTP/1 towards a client: one exchange at a time. Pipelined requests wait in the stream's input. */
#include "proxy/internal.h"
#include "proxy/protocol.h"

enum state {
    BETWEEN_REQUESTS,
    IN_HEAD,
    IN_BODY,
    AWAITING_RESPONSE,
    SKIPPING_BODY, /* of a request that has been answered */
};

enum {
    /* Reading a longer unwanted body costs more than a new connection would. */
    MOST_SKIPPED_BYTES = 256 << 10,
    /* A client that closed its sending half has usually left, but a few are waiting for the answer. */
    HALF_CLOSED_MS = 1000,
};

static const struct downstream_ops downstream_ops;

static struct client *client_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct client, stream);
}

static void finish(struct client *client, bool linger)
{
    stream_finish(&client->stream, client->proxy->limits.body_ms, linger);
}

static void put_status_line(struct buf *out, unsigned status, struct span reason)
{
    reason = reason.len ? reason : http_reason(status);
    char line[] = "HTTP/1.1 000 ";
    put_u64(line + strlen("HTTP/1.1 "), status);
    buf_add(out, (struct span){line, sizeof line - 1});
    buf_add(out, reason);
    buf_add(out, SPAN("\r\n"));
}

static bool asks_head(struct span request)
{
    while (span_starts(request, SPAN("\r\n")))
        request = span_skip(request, 2);
    return span_starts(request, SPAN("HEAD "));
}

void h1_downstream_reject(struct client *client, enum problem problem, struct span request)
{
    assert(!client->h1.exchange);
    client_note_stray_header(client, request);
    struct buf body = {0}, *out = stream_output(&client->stream);
    problem_put_body(&body, problem_status(problem), problem_detail(problem));
    put_status_line(out, problem_status(problem), (struct span){0});
    proxy_put_date(client->proxy, out);
    h1_put_framing(out, BODY_SIZED, body.len);
    if (problem == PROBLEM_OVERLOADED) /* This tells a client that it may send even a write again. */
        buf_add(out, SPAN("Retry-After: 1\r\n"));
    buf_add(out, SPAN(PROBLEM_FIELDS ANY_ORIGIN_FIELD "Connection: close\r\n\r\n"));
    if (!asks_head(request))
        buf_add(out, buf_span(&body));
    buf_fini(&body);
    finish(client, true);
}

static void await_request(struct client *client)
{
    assert(!client->h1.exchange);
    client->h1.state = BETWEEN_REQUESTS;
    const struct proxy *proxy = client->proxy;
    stream_expire_idle(&client->stream,
                       client_is_draining(client) ? proxy->drain_grace_ms : proxy->limits.keep_alive_ms);
}

static void begin_exchange(struct client *client, const struct http_head *head, struct span bytes,
                           size_t bytes_after)
{
    struct h1_downstream *h1 = &client->h1;
    struct exchange *exchange = exchange_new(client, head, bytes, &downstream_ops, client);
    if (!exchange) {
        h1_downstream_reject(client, PROBLEM_OVERLOADED, bytes);
        return;
    }
    h1->exchange = exchange;
    exchange->over_cap = !client->within_cap;
    exchange->body_arrived = head->body != BODY_CHUNKED && bytes_after >= head->length;
    h1->served = true;
    h1->deferral.is_late = h1->deferral.overdue > 0;
    h1->deferral.overdue -= (uint32_t)MIN(h1->deferral.overdue, bytes.len + head->length);
    h1->state = head->body == BODY_NONE ? AWAITING_RESPONSE : IN_BODY;
    h1->closes = !head->keep_alive;
    h1_body_init(&h1->body, head->body, head->length);
    stream_expire_idle(&client->stream, client->proxy->limits.body_ms);
    exchange_begin(exchange);
}

static size_t read_head(struct client *client, struct span bytes)
{
    struct h1_downstream *h1 = &client->h1;
    const struct proxy_limits *limits = &client->proxy->limits;
    assert(!h1->exchange && h1->head_seen <= bytes.len);
    if (stream_congested(&client->stream))
        return 0;
    /* RFC 9112 2.2: some clients end a body with an empty line. It starts no head, and buys no more time. */
    if (span_equal(bytes, SPAN("\r\n")) && client->stream.idle_ms && h1->state == BETWEEN_REQUESTS) {
        stream_expire_in(&client->stream, client->stream.idle_ms);
        return bytes.len;
    }
    /* Parse again only once a line has ended, or a head that trickles in would take quadratic time. */
    if (h1->head_seen && bytes.len < limits->head_bytes &&
        !memchr(bytes.ptr + h1->head_seen, '\n', bytes.len - h1->head_seen)) {
        h1->head_seen = (uint32_t)bytes.len;
        return 0;
    }
    struct http_head head;
    head.fields = client->proxy->fields;
    enum problem problem;
    const size_t len =
        h1_parse_request(bytes, (struct h1_bounds){limits->head_bytes, limits->head_fields}, &head, &problem);
    h1->head_seen = len ? 0 : (uint32_t)bytes.len;
    if (len) {
        h1->lingers = bytes.len > len + head.length;
        begin_exchange(client, &head, span_take(bytes, len), bytes.len - len);
    } else if (problem) {
        h1_downstream_reject(client, problem, bytes);
    } else {
        client->stream.in_most = MAX(limits->head_bytes, STREAM_WINDOW);
        if (h1->state == BETWEEN_REQUESTS)
            stream_expire_in(&client->stream, limits->head_ms);
        h1->state = IN_HEAD;
    }
    return len;
}

/* The rest of the body cannot be read, so the connection ends with this response. */
static void fail_body(struct client *client, enum problem problem)
{
    client->h1.state = AWAITING_RESPONSE;
    client->h1.closes = client->h1.lingers = true;
    exchange_fail(client->h1.exchange, problem);
}

static size_t read_body(struct client *client, struct span bytes)
{
    struct h1_downstream *h1 = &client->h1;
    assert(h1->exchange);
    if (h1->exchange->wanted_bytes) /* the kernel keeps the rest, until these bytes are offered again */
        client->stream.in_most = 1;
    if (!exchange_wants_request(h1->exchange))
        return 0;
    const struct h1_step step = h1_body_next(&h1->body, bytes);
    if (step.bad) {
        fail_body(client, PROBLEM_BAD_CHUNK);
        return 0;
    }
    if (step.done)
        h1->state = AWAITING_RESPONSE;
    if (step.data.len)
        exchange_got_request_body(h1->exchange, step.data);
    if (step.done && h1->exchange)
        exchange_got_request_end(h1->exchange);
    return step.used;
}

static size_t skip_body(struct client *client, struct span bytes)
{
    const struct h1_step step = h1_body_next(&client->h1.body, bytes);
    if (step.done)
        await_request(client);
    return step.used;
}

enum opening { OPENS_HTTP1, OPENS_HTTP2, OPENING_UNCLEAR };

/* What ALPN chose is binding (RFC 7301 3.2), and that protocol's parser refuses the other's opening. Without
 * it, HTTP/2 is known by its first line. */
static enum opening opening_of(const struct stream *stream, struct span bytes)
{
    static const struct span http2 = SPAN_INIT("PRI * HTTP/2.0\r\n");
    const struct span chosen = stream->tls ? tls_protocol(stream->tls) : (struct span){0};
    if (chosen.len)
        return span_equal(chosen, SPAN("h2")) ? OPENS_HTTP2 : OPENS_HTTP1;
    if (!span_starts(http2, span_take(bytes, http2.len)))
        return OPENS_HTTP1;
    return bytes.len < http2.len ? OPENING_UNCLEAR : OPENS_HTTP2;
}

/* Whether the client has said all that it will, and no wait of ours depends on seeing it leave. */
static bool has_said_all(const struct h1_downstream *h1)
{
    return h1->closes && !h1->lingers && h1->state == AWAITING_RESPONSE &&
           (!h1->exchange || (h1->exchange->sent && !h1->exchange->request.websocket));
}

static size_t on_input(struct stream *stream, struct span bytes)
{
    struct client *client = client_of(stream);
    if (!client->h1.served && client->peer.tls && !stream->tls) {
        h1_downstream_reject(client, PROBLEM_NOT_TLS, bytes);
        return bytes.len;
    }
    const enum opening opening = client->h1.served ? OPENS_HTTP1 : opening_of(stream, bytes);
    if (opening != OPENS_HTTP1)
        return opening == OPENS_HTTP2 ? h2_downstream_start(client, bytes) : 0;
    size_t taken = 0;
    stream->in_most = MAX(stream->in_most, STREAM_WINDOW);
    for (size_t used = 1; used && taken < bytes.len && stream->state == STREAM_OPEN; taken += used) {
        const struct span rest = span_skip(bytes, taken);
        switch (client->h1.state) {
        case IN_BODY:
            used = read_body(client, rest);
            break;
        case SKIPPING_BODY:
            used = skip_body(client, rest);
            break;
        case AWAITING_RESPONSE:
            client->h1.lingers = true;
            used = 0;
            break;
        default:
            used = read_head(client, rest);
        }
    }
    if (client->h1.exchange && client->h1.deferral.hurry)
        h1_deferral_check(client, span_skip(bytes, taken));
    if (UNLIKELY(stream->unwatched))
        stream->expects_silence = has_said_all(&client->h1);
    return taken;
}

static void lose_client(struct client *client)
{
    struct exchange *exchange = client->h1.exchange;
    client->h1.exchange = NULL;
    stream_reset(&client->stream);
    if (exchange)
        exchange_client_left(exchange);
}

static bool awaits_body(const struct client *client)
{
    return client->h1.state == IN_BODY && exchange_wants_request(client->h1.exchange);
}

/* Whether a client that has stopped sending is taken to have left. */
static bool has_left(const struct client *client)
{
    const struct exchange *exchange = client->h1.exchange;
    if (client->stream.error)
        return true;
    return exchange && !exchange->tunnel &&
           (awaits_body(client) || exchange->impatient ||
            (exchange->body_use == BODY_USE_HOLD && client->stream.in.len < client->h1.body.left));
}

static void on_ended(struct stream *stream)
{
    struct client *client = client_of(stream);
    struct exchange *exchange = client->h1.exchange;
    if (has_left(client)) {
        lose_client(client);
    } else if (!exchange) {
        if (!stream->in.len || !stream_congested(stream))
            finish(client, false);
    } else if (!exchange->tunnel) {
        stream_expire_idle(stream, exchange->sealed ? client->proxy->limits.body_ms : HALF_CLOSED_MS);
        if (client->h1.deferral.hurry)
            client->h1.deferral.hurry(exchange);
    } else if (client->h1.state == IN_BODY && !stream->in.len) {
        client->h1.state = AWAITING_RESPONSE;
        exchange_got_request_end(exchange);
    }
}

static void on_drained(struct stream *stream)
{
    struct client *client = client_of(stream);
    if (client->h1.exchange)
        exchange_downstream_drained(client->h1.exchange);
    else
        stream_resume(stream);
}

static void on_expired(struct stream *stream)
{
    struct client *client = client_of(stream);
    const struct exchange *exchange = client->h1.exchange;
    const uint32_t idle_ms = client->proxy->limits.body_ms;
    if (stream->blocked) {             /* output that has only just been queued is no sign of a stall */
        if (stream->idle_ms < idle_ms) /* a shorter wait was meant for input */
            stream_expire_idle(stream, idle_ms);
        else
            lose_client(client);
    } else if (!exchange) {
        if (client->h1.state == IN_HEAD && stream->in.len)
            h1_downstream_reject(client, PROBLEM_CLIENT_SLOW, buf_span(&stream->in));
        else
            stream_hang_up(stream);
    } else if (stream->ended || exchange->tunnel) {
        lose_client(client);
    } else {
        stream_expire_idle(stream, idle_ms); /* the handler and the upstream have their own timeouts */
        if (client->h1.state == IN_BODY && exchange_client_owes_body(client->h1.exchange))
            fail_body(client, PROBLEM_CLIENT_SLOW);
        else if (exchange->wanted_bytes)
            exchange_fail(client->h1.exchange, PROBLEM_OVERLOADED);
    }
}

const struct stream_events h1_downstream_events = {.input = on_input,
                                                   .ended = on_ended,
                                                   .drained = on_drained,
                                                   .expired = on_expired,
                                                   .closed = client_closed};

/* Whether the rest of an unread body is sure to come, and short enough to be worth skipping. */
static bool can_skip_body(const struct client *client, const struct exchange *exchange)
{
    return exchange->request.body == BODY_SIZED && client->h1.body.left <= MOST_SKIPPED_BYTES &&
           (exchange->continued || !exchange->request.expects_continue);
}

static void open_tunnel(struct client *client, struct buf *out)
{
    struct h1_downstream *h1 = &client->h1;
    buf_add(out, SPAN(H1_UPGRADE_FIELDS));
    h1->state = IN_BODY;
    h1->sending = BODY_UNTIL_CLOSE;
    h1->closes = h1->lingers = true;
    h1_body_init(&h1->body, BODY_UNTIL_CLOSE, 0);
    stream_expire_idle(&client->stream, client->proxy->limits.tunnel_ms);
    stream_resume(&client->stream);
}

static void put_framing(struct client *client, struct exchange *exchange, const struct http_head *head,
                        struct buf *out)
{
    struct h1_downstream *h1 = &client->h1;
    const bool is_old = exchange->request.version == 10;
    if (exchange_response_sized(exchange, head))
        h1->sending = BODY_SIZED;
    else if (!http_response_has_body(exchange->request.method, head->status))
        h1->sending = BODY_NONE;
    else
        h1->sending = is_old ? BODY_UNTIL_CLOSE : BODY_CHUNKED;
    h1_put_framing(out, h1->sending, head->length);

    if (client_is_draining(client) || h1->sending == BODY_UNTIL_CLOSE ||
        (h1->state == IN_BODY && !can_skip_body(client, exchange) &&
         !exchange_upload_goes_on(exchange, head)))
        h1->closes = true;
    if (h1->closes)
        buf_add(out, SPAN("Connection: close\r\n"));
    else if (is_old)
        buf_add(out, SPAN("Connection: keep-alive\r\n"));
}

static void send_head(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                      struct span added)
{
    struct client *client = exchange->downstream_side;
    if (head->status < 200 && exchange->request.version == 10)
        return;
    struct buf *out = stream_output(&client->stream);
    put_status_line(out, head->status, head->reason);
    exchange_put_response_fields(exchange, head, drop, added, out);
    if (head->status == 101)
        open_tunnel(client, out);
    else if (head->status >= 200)
        put_framing(client, exchange, head, out);
    /* RFC 9110 15.5.22: a 426 must name a protocol, and WebSocket is the only one that we can pass on. */
    if (head->status == 426 && http_list_has(http_value(head, FIELD_UPGRADE), SPAN("websocket")))
        buf_add(out, SPAN(H1_UPGRADE_FIELDS));
    buf_add(out, SPAN("\r\n"));
}

static void send_body(struct exchange *exchange, struct span piece)
{
    struct client *client = exchange->downstream_side;
    h1_write_body(&client->stream, client->h1.sending, piece);
}

static void end_chunks(struct client *client, struct span trailers)
{
    if (client->h1.sending != BODY_CHUNKED)
        return;
    h1_put_last_chunk(stream_output(&client->stream), trailers);
    client->h1.sending = BODY_NONE;
}

static void seal(struct exchange *exchange)
{
    struct client *client = exchange->downstream_side;
    end_chunks(client, (struct span){0});
    stream_expire_idle(&client->stream, client->proxy->limits.body_ms); /* even if it is half closed */
}

static void send_end(struct exchange *exchange, struct span trailers)
{
    struct client *client = exchange->downstream_side;
    struct h1_downstream *h1 = &client->h1;
    struct stream *stream = &client->stream;
    assert(h1->exchange == exchange && (h1->state == IN_BODY || h1->state == AWAITING_RESPONSE));
    h1->exchange = NULL;
    client->within_cap = !exchange->over_cap;
    end_chunks(client, trailers);
    if (h1->closes || (h1->state == IN_BODY && !can_skip_body(client, exchange))) {
        /* Only a client that asked to close, and has sent nothing more, is known to be silent. */
        finish(client, h1->lingers || h1->state == IN_BODY || exchange->request.keep_alive);
        return;
    }
    if (h1->state == IN_BODY) {
        h1->state = SKIPPING_BODY;
        stream_expire_in(stream, client->proxy->limits.body_ms);
    } else {
        await_request(client);
    }
    if (stream->in.len || stream->ended)
        stream_resume(stream);
}

/* If the framing will show the client that the response is cut short, what is queued may still be sent. */
static void abort_exchange(struct exchange *exchange)
{
    struct client *client = exchange->downstream_side;
    client->h1.exchange = NULL;
    if (exchange->status && client->h1.sending != BODY_UNTIL_CLOSE)
        finish(client, true);
    else
        stream_reset(&client->stream);
}

static bool congested(struct exchange *exchange)
{
    return stream_congested(&((struct client *)exchange->downstream_side)->stream);
}

static bool resume(struct exchange *exchange)
{
    struct client *client = exchange->downstream_side;
    struct stream *stream = &client->stream;
    if (!stream_unsent(stream))
        stream_expire_idle(stream, stream->idle_ms); /* the wait so far was not the client's doing */
    if (stream->in.len || stream->ended)
        stream_resume(stream);
    return exchange->sent || stream->ended || !stream_peer_closed(stream);
}

/* Even a proxy's connection carries one request at a time. */
static void set_tenant(struct exchange *exchange, bool through_proxy)
{
    (void)through_proxy;
    holding_take_tenant(&((struct client *)exchange->downstream_side)->holding, exchange);
}

static const struct downstream_ops downstream_ops = {send_head, send_body, send_end, abort_exchange,
                                                     congested, resume,    seal,     set_tenant};

static void drain(struct client *client)
{
    if (!client->h1.exchange && !client->stream.in.len && client->h1.state != SKIPPING_BODY)
        await_request(client);
}

static void abort_client(struct client *client)
{
    if (client->h1.exchange)
        exchange_abort(client->h1.exchange);
    stream_reset(&client->stream);
}

/* A new connection's first request may be on its way, and is told that it has not run. */
static void give_way(struct client *client)
{
    struct exchange *exchange = client->h1.exchange;
    if (client->stream.blocked || (exchange && (exchange->sent || exchange->status))) {
        abort_client(client);
    } else if (exchange) {
        client->h1.closes = true;
        exchange_give_way(exchange);
    } else if (client->h1.state == IN_HEAD) {
        h1_downstream_reject(client, PROBLEM_OVERLOADED, buf_span(&client->stream.in));
    } else {
        stream_hang_up(&client->stream);
    }
}

void h1_downstream_start(struct client *client)
{
    static const struct client_protocol protocol = {drain, abort_client, give_way};
    client->protocol = &protocol;
    client->h1.state = IN_HEAD;
    stream_expire_in(&client->stream, client->proxy->limits.head_ms);
}
