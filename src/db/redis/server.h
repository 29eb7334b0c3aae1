/* One server of the store, kept connected: each connection signs in and proves that it can run scripts before
 * it carries anything else. Only the async client and its topology use this. */
#pragma once

#include <hiredis/hiredis.h>

#include "config/config.h"
#include "net/dial.h"

/* What the servers of one async client share. */
struct redis_env {
    struct store_settings settings;
    struct net *net;
    struct tls_context *tls; /* or NULL */
    char *probe_key;         /* one of ours, for the script that a greeting runs */
    uint32_t timeout_ms;
    bool logs;
    void (*changed)(struct redis_env *env); /* a server has become ready, or been marked down */
    struct task dispatch;                   /* sends the EVALs that wait */
};

struct redis_request {
    struct list queued;
    /* Takes over `reply`, which is NULL if the connection ended first. */
    void (*replied)(struct redis_request *request, redisReply *reply);
};

struct redis_server {
    struct endpoint endpoint;
    char name[ENDPOINT_TEXT_SIZE];
    bool is_sentinel;
    bool ready;           /* takes requests */
    bool down;            /* from a failure until it is ready again */
    bool in_cluster;      /* as it last said */
    struct error trouble; /* why it is down */
    uint64_t heard_ms;    /* the loop's time of its latest input */

    /* Its own. */
    struct redis_env *env;
    struct dialer *dialer;
    struct dial *dial;
    struct redis_connection *connection;
    struct list requests;
    struct deadline deadline; /* to connect, or to give up connecting */
    unsigned greetings_due;
    bool probed_without_key;
    uint64_t next_reconnect_ms; /* a reconnection before this marks it down */
};

/* Starts to connect. `env` must outlast it. NULL without memory. */
struct redis_server *redis_server_new(struct redis_env *env, bool is_sentinel,
                                      const struct endpoint *endpoint);

/* These three end its requests before they return. */
void redis_server_free(struct redis_server *server);

/* It is marked down only if the new connection fails too, or if this keeps happening. */
void redis_server_reconnect(struct redis_server *server, const char *cause);

/* Marks it down for not answering. An attempt to connect goes on. */
void redis_server_overdue(struct redis_server *server);

/* Queues `request` on a ready server, and returns where to append its one command. */
struct buf *redis_server_ask(struct redis_server *server, struct redis_request *request);
