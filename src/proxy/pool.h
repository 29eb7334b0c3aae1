/* What an upstream and the protocols that talk to its servers need of each other. */
#pragma once

#include "http/h1.h"
#include "net/dial.h"
#include "net/stream.h"
#include "proxy/upstream.h"

/* 1xx responses to one request. */
enum { MOST_INTERIMS = 32 };

/* RFC 9113 6.5.2 recommends that a server allow at least so many. */
enum { USUAL_STREAMS = 100 };

/* All zeroes for a server that answers. */
struct health {
    bool failing;
    uint8_t trials; /* requests that have tried it since it began to fail */
    uint64_t skip_until_ms;
};

struct upstream {
    size_t count;
    size_t turn; /* the server to try first for the next request */
    struct upstream_server *servers[];
};

/* One of an upstream's servers. */
struct upstream_server {
    struct proxy *proxy;
    struct dialer *dialer;
    struct list idle;        /* HTTP/1 connections, the latest last */
    struct list shared;      /* HTTP/2 connections */
    struct list openings;    /* that more exchanges may wait for */
    struct tls_context *tls; /* or NULL */
    uint32_t idle_count;
    uint32_t most_streams; /* on an HTTP/2 connection, as it last said */
    uint32_t longest_head; /* of those that it has answered over HTTP/2 */
    bool chose_http1;      /* when it was last offered both protocols */
    bool demands_http1;    /* it has reset a stream for that reason */
    struct health health;
    struct span prefix;
    uint32_t holds; /* one for each upstream that has it */
    const struct upstream *latest_holder;
    struct origin origin;
};

/* Copies the origin. The result has one hold. */
struct upstream_server *upstream_server_new(struct proxy *proxy, const struct origin *origin,
                                            struct error *error);

/* At a reload: keeps `server` in place of `fresh`, which has the same origin and is unused. Frees `fresh`,
 * and returns `server` with another hold. */
struct upstream_server *upstream_server_renew(struct upstream_server *server, struct upstream_server *fresh);

void upstream_server_release(struct upstream_server *server);

/* A set of an upstream's servers is a mask of these. */
uint64_t balance_bit(const struct upstream *upstream, const struct upstream_server *server);

/* The next server in turn that is not in `excluded`, which must leave one. If there is a choice, it avoids
 * those that are being skipped, and `lost`. */
struct upstream_server *balance_choose(struct upstream *upstream, uint64_t excluded,
                                       const struct upstream_server *lost);

/* Skips a server that has just failed, until upstream_answered. */
void balance_skip(struct upstream_server *server);

/* Finds the exchange a connection, or fails it. `lost` is the server whose connection has just died. */
void upstream_send(struct exchange *exchange, const struct upstream_server *lost);

/* What may carry an exchange to its server. */
enum protocols { ONLY_HTTP1, ONLY_HTTP2, EITHER_PROTOCOL };
enum protocols upstream_protocols(const struct exchange *exchange);

/* Whether a server may answer its head by closing the connection. */
bool upstream_head_is_risky(const struct exchange *exchange);

/* Whether it must not start on an HTTP/2 connection that has other streams. */
bool upstream_goes_alone(const struct exchange *exchange);

/* As upstream_send, once its server has been chosen. */
void upstream_find_connection(struct exchange *exchange, bool trusts_pool);

/* The exchange waits for a new connection, or for one that is being opened; false if there is none to share.
 */
void opening_start(struct exchange *exchange);
bool opening_join(struct exchange *exchange);

struct loss {
    bool left;    /* some of the request was sent, and the server has not said that it ignored it */
    bool reused;  /* the connection had carried another */
    bool refused; /* the server said that it ignored it */
};

/* The exchange's connection ended before any reply, and its upstream side has forgotten it. It is sent again
 * if that is safe, and fails otherwise. */
void upstream_lost(struct exchange *exchange, struct loss loss);

/* A response's head came from the server. */
void upstream_answered(struct upstream_server *server);

/* A connection could not be made, and the upstream side has forgotten the exchange. */
void upstream_unreachable(struct exchange *exchange, enum problem problem, const char *cause);

/* Fail the exchange, and log what the server did. `found` is PROBLEM_NONE for a 1xx that is out of place. */
void upstream_fail(struct exchange *exchange, enum problem problem, const char *what);
void upstream_malformed(struct exchange *exchange, enum problem found);

/* Count a connection's socket, and make it a holding. */
void upstream_count_open(struct proxy *proxy, struct holding *holding, const struct holding_ops *ops);
void upstream_count_closed(struct proxy *proxy, struct holding *holding);

/* The Host to send. */
struct span upstream_authority(const struct upstream_server *server, const struct exchange *exchange);

/* For a response's head. */
struct h1_bounds upstream_bounds(const struct proxy *proxy);

/* Send the exchange on a pooled connection. False if they cannot. */
bool h1_upstream_reuse(struct upstream_server *server, struct exchange *exchange);
bool h2_upstream_reuse(struct upstream_server *server, struct exchange *exchange);

/* Take over a stream that is ready, and send the exchange on it. False without memory. The stream is the
 * start of a block from calloc, which is at least of their size. */
void h1_upstream_adopt(struct upstream_server *server, struct stream *stream, uint32_t epoch,
                       struct exchange *exchange);
bool h2_upstream_adopt(struct upstream_server *server, struct stream *stream, uint32_t epoch,
                       struct exchange *exchange);
extern const size_t h1_upstream_size, h2_upstream_size;

/* Sends one more exchange on a stream that h2_upstream_adopt has just been given. False if it cannot. */
bool h2_upstream_share(struct stream *adopted, struct exchange *exchange);

void h1_upstream_close_idle(struct upstream_server *server);
void h2_upstream_close_all(struct upstream_server *server);
