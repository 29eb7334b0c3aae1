/* The one cache and merge path, for `weir fetch`, `weir pace` and the library. It spares the API each request
 * that the cache can answer, or an identical request under way: that one leads, and the others follow it.
 * It makes the decisions, and its owner moves the bodies. One request goes through these steps:
 *
 *   reuse_begin
 *   reuse_follow        true: wait for the leader's response, or to be dismissed
 *   reuse_look_up       true: deliver reuse_stored_head and the body in `stored`
 *   reuse_lead          and send the request, with freshness_put_conditions for `stored`
 *   reuse_invalidate    true: deliver reuse_stored_head and the body in `stored`
 *   reuse_accept        true: store the response too, from reuse_begin_storing */
#pragma once

#include "base/list.h"
#include "client/cache.h"

struct reuse;

struct reuse_pool {
    /* Its owner sets these before reuse_pool_init. */
    bool (*is_sent)(struct reuse *leader);   /* whether the API may have its request already */
    void (*dismiss)(struct reuse *follower); /* it must ask for itself after all */

    struct cache cache;  /* without a `folder` when there is none */
    struct list leaders; /* that may be followed */
    /* Requests whose latest response could not be shared, by their key's first byte. Identical ones would
     * wait for each other in vain, so they do not. Losing an entry costs only that wait. */
    struct digest unmerged[256];
};

enum response_source { SOURCE_API, SOURCE_CACHE, SOURCE_CACHE_AFTER_304 };

/* One request's part. */
struct reuse {
    struct reuse_pool *pool;
    struct list link; /* among the pool's leaders, or a leader's followers */
    struct list followers;
    struct digest key;
    bool shareable;    /* its response may come from, and go to, the cache and other requests */
    bool must_ask;     /* the request forbids a response that the API has not just confirmed */
    uint64_t asked_ns; /* in Unix time; its owner sets this as each attempt leaves */
    enum response_source source;
    struct cache_entry stored;
    struct cache_writer writer;
};

/* Takes `cache_dir` and `on_notice` from the options. Afterwards the owner calls cache_fini. */
bool reuse_pool_init(struct reuse_pool *pool, const struct weir_client_options *options, struct error *error);

void reuse_init(struct reuse *reuse, struct reuse_pool *pool);

/* Stops leading or following, closes `stored` and discards `writer`. It may be repeated, and reuse_begin may
 * follow. */
void reuse_end(struct reuse *reuse);

/* The same for requests that may share a response. It covers the URL and every field that could select one,
 * which honours any Vary and keeps credentials apart whatever they are called. `variant` and `removed` say
 * how else the request as sent differs, and fields in the set `drop` do not count. */
struct digest reuse_key(struct span url, struct span variant, struct span removed,
                        const struct http_head *request, uint64_t drop);

/* A request with a body is not `eligible` for any reuse. */
void reuse_begin(struct reuse *reuse, struct digest key, const struct http_head *request, bool eligible);

bool reuse_follow(struct reuse *reuse);

/* Opens `stored` if the cache has a response. Returns whether that may be used without asking the API. */
bool reuse_look_up(struct reuse *reuse, struct span url);

/* Lets identical requests follow this one, until reuse_accept. */
void reuse_lead(struct reuse *reuse);

/* Drops whatever the API's response makes obsolete. Returns whether it is a 304 for `stored`. */
bool reuse_invalidate(struct reuse *reuse, const struct http_head *request, struct span url,
                      const struct http_head *response);

/* Sets `out` to the stored head, updated by a 304 or, if that is NULL, with its Age. False without memory. */
bool reuse_stored_head(struct reuse *reuse, const struct http_head *not_modified, struct header_block *out);

/* Takes the head that will be delivered, and dismisses the followers unless they may have it too. Returns
 * whether to store the response. */
bool reuse_accept(struct reuse *reuse, const struct http_head *response);

/* The owner adds the body to `writer`, and commits it. */
void reuse_begin_storing(struct reuse *reuse, const struct header_block *response);

void reuse_dismiss_followers(struct reuse *reuse);

/* The same, and identical requests stop following each other until one gets a response that can be shared. */
void reuse_stop_merging(struct reuse *reuse);
