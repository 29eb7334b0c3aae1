/* Moves the bodies for client/reuse.h. A response is copied into memory as it streams to its own client, and
 * the cache and the followers get the copy once it is whole. So a client that is slow, or leaves, cannot harm
 * another's response. */
#pragma once

#include "client/reuse.h"
#include "proxy/exchange.h"

struct copy_pool {
    /* Its owner sets these before copy_pool_init. */
    struct buf base; /* the URL that targets are appended to */
    void (*ask)(struct exchange *exchange);
    void (*reply)(struct exchange *exchange, const struct http_head *head, struct span body);

    struct reuse_pool reuse;
    struct list receiving; /* copies that have followers and part of a response, oldest first */
    uv_timer_t timer;
    size_t copied_bytes;
};

/* One exchange's part. */
struct copy {
    struct reuse reuse;
    struct copy_pool *pool;
    struct exchange *exchange;
    struct list link; /* in `receiving` */
    bool following;   /* and so it holds the exchange */
    bool to_store;
    uint64_t head_at_ms;
    struct header_block headers; /* with a status only while a response is being copied */
    struct buf body;
};

/* Whatever it returns, the owner closes `timer`. */
bool copy_pool_init(struct copy_pool *pool, uv_loop_t *loop, const struct weir_client_options *options,
                    struct error *error);

void copy_init(struct copy *copy, struct copy_pool *pool, struct exchange *exchange);

/* Leads to the pool's `ask` or `reply`, now or later, unless the client leaves first. */
void copy_begin(struct copy *copy);

/* Takes the API's final response. True if it confirmed a stored one, with which `reply` has been called. */
bool copy_head(struct copy *copy, const struct http_head *head);
void copy_body(struct copy *copy, struct span piece);
void copy_end(struct copy *copy);

/* Stops following, leading and copying; followers then ask for themselves. It may be repeated. */
void copy_drop(struct copy *copy);
