/* Spares the API requests that a stored response, or an identical request under way, can answer. */
#pragma once

#include "client/cache.h"
#include "client/unmerged.h"
#include "proxy/exchange.h"

/* A larger response only passes through. */
enum { MOST_REUSED_BYTES = 4 << 20 };

struct reuse_pool {
    /* Its owner sets these before reuse_pool_init. */
    struct cache cache; /* without a `folder` when there is none */
    struct buf base;    /* the URL that targets are appended to */
    void (*ask)(struct exchange *exchange);
    void (*reply)(struct exchange *exchange, const struct http_head *head, struct span body);

    struct list leaders;   /* that have no response yet, and may be joined */
    struct list receiving; /* those with followers and part of a response */
    struct unmerged unmerged;
    uv_timer_t timer;
    size_t copied_bytes;
};

/* One exchange's part. */
struct reuse {
    struct reuse_pool *pool;
    struct exchange *exchange;
    struct list link; /* in one of the pool's lists, or among a leader's followers */
    struct list followers;
    struct digest key;
    bool shareable;
    bool following;    /* and so it holds the exchange */
    uint64_t asked_ns; /* in Unix time; its owner sets this as each attempt leaves */
    uint64_t head_at_ms;
    struct cache_entry stored;
    struct header_block headers; /* of the response, while it is being copied */
    struct buf body;
};

/* The owner closes `timer`. */
void reuse_pool_init(struct reuse_pool *pool, uv_loop_t *loop);

void reuse_init(struct reuse *reuse, struct reuse_pool *pool, struct exchange *exchange);

/* Leads to the pool's `ask` or `reply`, now or later, unless the client leaves first. */
void reuse_begin(struct reuse *reuse);

/* Takes the API's final response. True if it confirmed a stored one, with which `reply` has been called. */
bool reuse_head(struct reuse *reuse, const struct http_head *head);
void reuse_body(struct reuse *reuse, struct span piece);
void reuse_end(struct reuse *reuse);

/* Stops following, leading and copying; followers then ask for themselves. It may be repeated. */
void reuse_drop(struct reuse *reuse);
