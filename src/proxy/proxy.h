/* Serves HTTP on one libuv loop: accepts clients, and hands each request to its listener's handler. */
#pragma once

#include "base/error.h"
#include "proxy/exchange.h"

struct net;
struct tls_context;

struct proxy_limits {
    uint32_t head_bytes;
    uint32_t head_fields;
    uint32_t head_ms;       /* for a request's whole head */
    uint32_t connect_ms;    /* to an upstream */
    uint32_t body_ms;       /* of silence from a client that is sending or being sent a body */
    uint32_t response_ms;   /* of silence from an upstream */
    uint32_t tunnel_ms;     /* of silence on a WebSocket */
    uint32_t pooled_ms;     /* between requests to an upstream */
    uint32_t keep_alive_ms; /* between a client's requests */

    /* Over all proxies that have the same shares. An eighth more sockets may be open for a moment. */
    uint32_t connections; /* of clients */
    uint32_t sockets;
    uint64_t buffered_bytes;

    /* Connections may open with a PROXY header, if they come from these. The array lasts while it is in
     * force. */
    bool proxy_protocol;
    const struct cidr *balancers;
    size_t balancer_count;
};

extern const struct proxy_limits proxy_default_limits;

/* What a listener leads to. */
struct listener_options {
    const struct exchange_handler *handler;
    void *context;
    struct tls_context *tls; /* or NULL; it must outlive the proxy */
    const void *owner;       /* tells it apart, for proxy_reassign */
};

/* `shares` may be those of other threads' proxies too, and must outlive it. NULL without memory, or if
 * `shares` is NULL. */
struct proxy *proxy_new(struct net *net, struct shares *shares);

/* Applies from now on, also to connections that are open. */
void proxy_set_limits(struct proxy *proxy, const struct proxy_limits *limits);

/* Takes over a socket from listener_bind, and copies `options`. */
bool proxy_listen(struct proxy *proxy, int fd, const struct listener_options *options, struct error *error);

/* Makes the owner's listener lead to `options`, or closes it if that is NULL. Its connections are drained. */
void proxy_reassign(struct proxy *proxy, const void *owner, const struct listener_options *options);

/* From now on a connection closes after its current request. One that has none is given `grace_ms`, since a
 * request may already be on its way. */
void proxy_drain(struct proxy *proxy, uint32_t grace_ms);

enum { DRAIN_GRACE_MS = 100 }; /* the usual one */

/* Whether a connection that was open at proxy_drain still is. */
bool proxy_draining(const struct proxy *proxy);

void proxy_stop_listening(struct proxy *proxy);

/* Whether any client connection or exchange is left. */
bool proxy_busy(const struct proxy *proxy);

/* Stops listening, breaks off every connection and exchange, and runs the loop until those that are held have
 * been released; so not for a callback of that loop. Accepts NULL. */
void proxy_end(struct proxy *proxy);

/* Once it is not busy, and its upstreams are freed and their connections closed. Some of its memory goes when
 * the loop next runs. */
void proxy_free(struct proxy *proxy);
