#include "proxy/proxy.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "net/listener.h"
#include "proxy/internal.h"
#include "proxy/protocol.h"

const struct proxy_limits proxy_default_limits = {
    .head_bytes = 32 << 10,
    .head_fields = 100,
    .head_ms = 10000,
    .connect_ms = 5000,
    .body_ms = 60000,
    .response_ms = 60000,
    .tunnel_ms = 3600000,
    .pooled_ms = 30000,
    .keep_alive_ms = 75000,
    .connections = 50000,
    .sockets = UINT32_MAX,
    .buffered_bytes = UINT64_C(1) << 50,
};

struct proxy_listener {
    struct listener listener;
    struct proxy *proxy;
    struct listener_options options;
    struct list link;
};

static void census_settled(void *context, bool calm)
{
    struct proxy *proxy = context;
    if (calm) {
        exchange_free_spares(proxy);
        h2_spares_free(&proxy->h2_spares);
    }
    LIST_EACH (link, &proxy->listeners) {
        struct listener *listener = &CONTAINER_OF(link, struct proxy_listener, link)->listener;
        if (listener->stopped && shares_may_accept(proxy->shares))
            listener_start(listener);
    }
}

struct proxy *proxy_new(struct net *net, struct shares *shares)
{
    struct proxy *proxy = shares ? calloc(1, sizeof *proxy) : NULL;
    if (!proxy || !(proxy->shares = shares_join(shares, net, census_settled, proxy))) {
        free(proxy);
        return NULL;
    }
    proxy->net = net;
    proxy->drain_grace_ms = DRAIN_GRACE_MS;
    proxy_set_limits(proxy, &proxy_default_limits);
    list_init(&proxy->spares);
    list_init(&proxy->clients);
    list_init(&proxy->listeners);
    list_init(&proxy->orphans);
    return proxy;
}

void proxy_set_limits(struct proxy *proxy, const struct proxy_limits *limits)
{
    proxy->limits = *limits;
    proxy->limits.head_fields = MIN(limits->head_fields, MOST_HEAD_FIELDS);
    const uint64_t caps[RESOURCE_COUNT] = {[RESOURCE_SOCKETS] = limits->sockets,
                                           [RESOURCE_CONNECTIONS] = limits->connections,
                                           [RESOURCE_BUFFERS] = limits->buffered_bytes};
    shares_set_caps(proxy->shares, caps);
}

void proxy_put_date(struct proxy *proxy, struct buf *lines)
{
    struct timespec now; /* time() can lag by a tick, and a client measures Reset from Date */
    clock_gettime(CLOCK_REALTIME, &now);
    /* Formatting takes 2,200 instructions and the C library's lock on the time zone. */
    if (now.tv_sec != proxy->date_second)
        http_date_format(proxy->date_second = now.tv_sec, proxy->date);
    http_put_field(lines, SPAN("Date"), (struct span){proxy->date, HTTP_DATE_LEN});
}

static void describe_peer(struct peer *peer, const struct sockaddr_storage *from)
{
    if (!ip_from_socket((const struct sockaddr *)from, &peer->address))
        ip_parse(SPAN("127.0.0.1"), &peer->address);
    peer->text_len = (uint8_t)ip_format(&peer->address, peer->text).len;
}

static void accepted(struct listener *listener, int fd, const struct sockaddr_storage *from)
{
    const struct proxy_listener *entry = CONTAINER_OF(listener, struct proxy_listener, listener);
    struct proxy *proxy = entry->proxy;
    struct client *client = calloc(1, sizeof *client);
    if (!client) {
        log_out_of_memory();
        close(fd);
        return;
    }
    client->peer.tls = entry->options.tls != NULL;
    if (!client->peer.tls) {
        stream_accept(&client->stream, proxy->net, fd, &h1_downstream_events);
    } else if (!stream_open_tls(&client->stream, proxy->net, fd, &h1_downstream_events,
                                tls_accept(entry->options.tls, uv_now(proxy->net->loop)))) {
        free(client);
        return;
    }
    client->proxy = proxy;
    client->options = entry->options;
    describe_peer(&client->peer, from);
    list_append(&proxy->clients, &client->link);
    h1_downstream_start(client);
    if (proxy->limits.proxy_protocol)
        client_await_proxy_header(client);
    if (!client_count_accepted(client))
        listener_stop(listener);
}

void client_closed(struct stream *stream)
{
    struct client *client = CONTAINER_OF(stream, struct client, stream);
    assert(!client->h1.exchange);
    client_count_closed(client);
    if (client->old)
        client->proxy->old_count--;
    list_remove(&client->link);
    buf_fini(&client->header_so_far);
    free(client);
}

static void free_listener(struct listener *listener)
{
    free(CONTAINER_OF(listener, struct proxy_listener, listener));
}

bool proxy_listen(struct proxy *proxy, int fd, const struct listener_options *options, struct error *error)
{
    struct proxy_listener *entry = malloc(sizeof *entry);
    if (!entry) {
        close(fd);
        return error_set(error, "out of memory");
    }
    *entry = (struct proxy_listener){
        .listener = {.accepted = accepted, .closed = free_listener}, .proxy = proxy, .options = *options};
    if (!listener_open(&entry->listener, proxy->net, fd, error)) {
        free(entry);
        return false;
    }
    list_append(&proxy->listeners, &entry->link);
    return true;
}

static void drain_client(struct client *client)
{
    if (!client->old)
        client->proxy->old_count++;
    client->old = true;
    if (client->stream.state == STREAM_OPEN)
        client->protocol->drain(client);
}

void proxy_reassign(struct proxy *proxy, const void *owner, const struct listener_options *options)
{
    LIST_EACH (link, &proxy->listeners) {
        struct proxy_listener *entry = CONTAINER_OF(link, struct proxy_listener, link);
        if (entry->options.owner == owner && options) {
            entry->options = *options;
        } else if (entry->options.owner == owner) {
            list_remove(link);
            listener_close(&entry->listener);
        }
    }
    LIST_EACH (link, &proxy->clients)
        if (CONTAINER_OF(link, struct client, link)->options.owner == owner)
            drain_client(CONTAINER_OF(link, struct client, link));
}

void proxy_drain(struct proxy *proxy, uint32_t grace_ms)
{
    proxy->drain_grace_ms = grace_ms;
    proxy->draining = true;
    LIST_EACH (link, &proxy->clients)
        drain_client(CONTAINER_OF(link, struct client, link));
}

bool proxy_draining(const struct proxy *proxy)
{
    return proxy->old_count > 0;
}

void proxy_stop_listening(struct proxy *proxy)
{
    for (struct list *link; (link = list_shift(&proxy->listeners));)
        listener_close(&CONTAINER_OF(link, struct proxy_listener, link)->listener);
}

bool proxy_busy(const struct proxy *proxy)
{
    return proxy->exchange_count || !list_empty(&proxy->clients);
}

static void abort_all(struct proxy *proxy)
{
    proxy_stop_listening(proxy);
    LIST_EACH (link, &proxy->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        client->protocol->abort(client);
    }
    for (struct list *link; (link = list_shift(&proxy->orphans));)
        exchange_abort(CONTAINER_OF(link, struct exchange, link));
}

void proxy_end(struct proxy *proxy)
{
    if (!proxy)
        return;
    abort_all(proxy);
    /* A turn may finish the last exchange just before it starts to wait, so none may wait for long. */
    while (proxy_busy(proxy)) {
        uv_run(proxy->net->loop, UV_RUN_NOWAIT);
        uv_sleep(1);
        abort_all(proxy); /* a client that had already left may have orphaned its exchange since */
    }
}

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    assert(!proxy_busy(proxy) && list_empty(&proxy->listeners) && proxy->old_count == 0);
    shares_leave(proxy->shares);
    exchange_free_spares(proxy);
    h2_spares_free(&proxy->h2_spares);
    buf_fini(&proxy->scratch);
    buf_fini(&proxy->trailers);
    buf_fini(&proxy->lines);
    buf_fini(&proxy->pairs);
    free(proxy);
}
