/* A new connection to a server, from its dial until it is known which protocol it speaks. Exchanges that are
 * likely to get HTTP/2 wait for the same one, so a burst of them costs one handshake. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/internal.h"
#include "proxy/pool.h"
#include "proxy/protocol.h"

/* It is the upstream side of each exchange that waits for it. */
struct opening {
    struct upstream_server *server;
    struct list link;    /* among its server's, while others may join */
    struct list waiters; /* exchanges, the first of which answers for the socket */
    uint32_t joined;
    uint32_t epoch; /* the dialer's, when it connected */
    enum protocols protocols;
    struct dial *dial;
    struct stream *stream; /* during the handshake */
};

/* A stream cannot move, so this has room for the connection of either protocol, which then takes it over. */
struct handshake {
    struct stream stream;
    struct opening *opening;
};

static struct exchange *next_waiter(struct opening *opening)
{
    struct list *link = list_shift(&opening->waiters);
    if (!link)
        return NULL;
    struct exchange *exchange = CONTAINER_OF(link, struct exchange, opening_link);
    exchange->upstream_side = NULL;
    return exchange;
}

static void stop(struct opening *opening)
{
    if (opening->dial)
        dial_cancel(opening->dial);
    if (opening->stream)
        stream_close(opening->stream);
    opening->dial = NULL;
    opening->stream = NULL;
    list_remove(&opening->link);
    shares_give_back(opening->server->proxy->shares, RESOURCE_SOCKETS, 1);
}

static void fail_for_want_of_room(struct exchange *exchange)
{
    upstream_fail(exchange, PROBLEM_OVERLOADED, "cannot be called for want of open files or memory");
}

static void fail(struct opening *opening, enum problem problem, const char *cause)
{
    stop(opening);
    for (struct exchange *exchange; (exchange = next_waiter(opening));) {
        if (problem == PROBLEM_OVERLOADED)
            fail_for_want_of_room(exchange);
        else
            upstream_unreachable(exchange, problem, cause);
    }
    free(opening);
}

static void hand_over(struct opening *opening, bool http2)
{
    struct upstream_server *server = opening->server;
    struct stream *stream = opening->stream;
    CONTAINER_OF(stream, struct handshake, stream)->opening = NULL;
    opening->stream = NULL;
    stop(opening); /* the connection counts its socket again */
    struct exchange *exchange = next_waiter(opening);
    if (!http2)
        h1_upstream_adopt(server, stream, opening->epoch, exchange);
    else if (!h2_upstream_adopt(server, stream, opening->epoch, exchange))
        fail_for_want_of_room(exchange);
    while ((exchange = next_waiter(opening)))
        if (!http2 || !h2_upstream_share(stream, exchange))
            upstream_find_connection(exchange, false);
    free(opening);
}

static struct opening *opening_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct handshake, stream)->opening;
}

static void on_secured(struct stream *stream)
{
    struct opening *opening = opening_of(stream);
    const bool http2 = span_equal(tls_protocol(stream->tls), SPAN("h2"));
    if (opening->protocols == EITHER_PROTOCOL)
        opening->server->chose_http1 = !http2;
    if (opening->protocols == ONLY_HTTP2 && !http2)
        fail(opening, PROBLEM_UPSTREAM_UNREACHABLE, "it does not offer HTTP/2");
    else
        hand_over(opening, http2);
}

/* A record that came with the end of the handshake may be followed by one that breaks it. */
static size_t on_input(struct stream *stream, struct span bytes)
{
    (void)stream;
    return bytes.len;
}

static void on_ended(struct stream *stream)
{
    fail(opening_of(stream), PROBLEM_UPSTREAM_UNREACHABLE, stream_handshake_failure(stream));
}

static void on_expired(struct stream *stream)
{
    fail(opening_of(stream), PROBLEM_UPSTREAM_SLOW, stream_handshake_failure(stream));
}

static void on_closed(struct stream *stream)
{
    free(CONTAINER_OF(stream, struct handshake, stream));
}

static bool open_stream(struct opening *opening, struct stream *stream, int fd)
{
    static const struct stream_events events = {.input = on_input,
                                                .ended = on_ended,
                                                .expired = on_expired,
                                                .closed = on_closed,
                                                .secured = on_secured};
    static const struct span offers[] = {
        [ONLY_HTTP2] = SPAN_INIT(ALPN_HTTP2), [EITHER_PROTOCOL] = SPAN_INIT(ALPN_HTTP2 ALPN_HTTP1)};
    const struct upstream_server *server = opening->server;
    if (!server->tls)
        return stream_open(stream, server->proxy->net, fd, &events);
    const char *name = server->origin.server_name ? server->origin.server_name : server->origin.endpoint.host;
    return stream_open_tls(stream, server->proxy->net, fd, &events,
                           tls_connect(server->tls, name, offers[opening->protocols]));
}

static void start_stream(struct opening *opening, int fd)
{
    const struct upstream_server *server = opening->server;
    const size_t size =
        opening->protocols == ONLY_HTTP1 ? h1_upstream_size : MAX(h1_upstream_size, h2_upstream_size);
    assert(size >= sizeof(struct handshake));
    struct handshake *handshake = calloc(1, size);
    if (!handshake)
        close(fd);
    if (!handshake || !open_stream(opening, &handshake->stream, fd)) {
        free(handshake);
        fail(opening, PROBLEM_OVERLOADED, NULL);
        return;
    }
    handshake->opening = opening;
    opening->stream = &handshake->stream;
    opening->epoch = dialer_epoch(server->dialer);
    if (server->tls)
        stream_expire_in(opening->stream, server->proxy->limits.connect_ms);
    else
        hand_over(opening, opening->protocols == ONLY_HTTP2);
}

static void connected(void *context, int fd, int error, const char *cause)
{
    struct opening *opening = context;
    assert(!list_empty(&opening->waiters));
    opening->dial = NULL;
    if (fd >= 0)
        start_stream(opening, fd);
    else if (error == EMFILE || error == ENFILE || error == ENOMEM)
        fail(opening, PROBLEM_OVERLOADED, NULL);
    else
        fail(opening, error == ETIMEDOUT ? PROBLEM_UPSTREAM_SLOW : PROBLEM_UPSTREAM_UNREACHABLE, cause);
}

static bool always_congested(struct exchange *exchange)
{
    (void)exchange;
    return true;
}

/* No body is read while connecting. If the request's end comes now, exchange_attach_upstream sends it. */
static void do_nothing(struct exchange *exchange)
{
    (void)exchange;
}

static void cancel(struct exchange *exchange)
{
    struct opening *opening = exchange->upstream_side;
    list_remove(&exchange->opening_link);
    const bool under_way = opening->dial || opening->stream; /* if not, its waiters are being told */
    if (under_way && list_empty(&opening->waiters)) {
        stop(opening);
        free(opening);
    }
}

static void measure(struct exchange *exchange, struct census_entry *entry)
{
    const struct opening *opening = exchange->upstream_side;
    entry->held[RESOURCE_SOCKETS] += opening->waiters.next == &exchange->opening_link;
}

/* Those that have been refused most often go first, or a server that takes few requests on each connection
 * could refuse the same ones every time. */
static void add_waiter(struct opening *opening, struct exchange *exchange)
{
    struct list *next = &opening->waiters;
    while (next->prev != &opening->waiters &&
           CONTAINER_OF(next->prev, struct exchange, opening_link)->refusals < exchange->refusals)
        next = next->prev;
    list_append(next, &exchange->opening_link); /* which puts it just before `next` */
}

static void wait_for(struct opening *opening, struct exchange *exchange)
{
    static const struct upstream_ops ops = {.send_end = do_nothing,
                                            .congested = always_congested,
                                            .resume = do_nothing,
                                            .cancel = cancel,
                                            .measure = measure};
    exchange->upstream_ops = &ops;
    exchange->upstream_side = opening;
    add_waiter(opening, exchange);
    if (++opening->joined >= opening->server->most_streams)
        list_remove(&opening->link);
}

static bool expects_to_share(const struct exchange *exchange)
{
    const enum protocols protocols = upstream_protocols(exchange);
    if (protocols == ONLY_HTTP1 || upstream_goes_alone(exchange))
        return false;
    return protocols == ONLY_HTTP2 || !exchange->server->chose_http1;
}

bool opening_join(struct exchange *exchange)
{
    if (!expects_to_share(exchange))
        return false;
    LIST_EACH (link, &exchange->server->openings) {
        struct opening *opening = CONTAINER_OF(link, struct opening, link);
        if (opening->protocols == upstream_protocols(exchange)) {
            wait_for(opening, exchange);
            return true;
        }
    }
    return false;
}

void opening_start(struct exchange *exchange)
{
    struct upstream_server *server = exchange->server;
    struct opening *opening = malloc(sizeof *opening);
    struct dial *dial =
        opening ? dial_start(server->dialer, server->proxy->limits.connect_ms, connected, opening) : NULL;
    if (!dial) {
        free(opening);
        exchange_fail(exchange, PROBLEM_OVERLOADED);
        return;
    }
    *opening = (struct opening){.server = server, .protocols = upstream_protocols(exchange), .dial = dial};
    list_init(&opening->link);
    list_init(&opening->waiters);
    if (expects_to_share(exchange))
        list_append(&server->openings, &opening->link);
    shares_take(server->proxy->shares, RESOURCE_SOCKETS, 1);
    wait_for(opening, exchange);
}
