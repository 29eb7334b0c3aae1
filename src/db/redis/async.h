/* One loop's client of the shared store: a single server, the primary that sentinels name, or a cluster.
 *
 * All work is Lua scripts. The EVALs of one turn of the loop leave in one write to each server. The client
 * follows redirections and failovers, loads scripts that a server lacks, and sends an EVAL again if its
 * connection breaks. So a script may run twice, out of order, or after it was reported to have failed.
 *
 * A server that refuses, or stays silent for the timeout, is marked down: its EVALs fail without waiting,
 * while the client tries it again in the background. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/error.h"
#include "base/span.h"

struct arena;
struct buf;
struct store_settings;
struct uv_loop_s;

enum { REDIS_SLOTS = 16384 };

/* With no script, ARGV is a plain command, and the one key only chooses its server. */
struct redis_eval {
    const char *script;      /* Lua, in static storage: it is known by its address */
    const struct span *args; /* KEYS, then ARGV */
    size_t key_count;        /* one or more; in a cluster, all of one slot */
    size_t arg_count;
};

struct redis_answer {
    /* NULL on failure, and never an error reply. `done` may take it over by setting this to NULL. */
    redisReply *reply;
    const char *failure; /* a line for a person, which lasts until `done` returns */
};

typedef void redis_done(void *context, struct redis_answer *answer);

struct redis_async;

/* Starts to connect, and works whether or not the store is up. Keeps no pointer into `settings`. */
struct redis_async *redis_async_new(struct uv_loop_s *loop, const struct store_settings *settings,
                                    struct error *error);

/* Fails the EVALs under way before it returns; their `done` must send no more. Not for use within a `done`.
 * The loop must run on until its handles have closed. Accepts NULL. */
void redis_async_free(struct redis_async *async);

/* Copies `eval`. `done` is called once, within the timeout, and never from here. False, with no `done`,
 * without memory or when 64 MiB of EVALs are under way. */
bool redis_async_send(struct redis_async *async, const struct redis_eval *eval, redis_done *done,
                      void *context);

/* Whether the keys of an EVAL must share a slot: in a cluster, until a redis:// server has said what it is,
 * and once one has failed with CROSSSLOT, as it does on a proxy that hides a cluster. */
bool redis_async_has_slots(const struct redis_async *async);

/* Appends, as an `unsigned`, one slot of each primary, and one that has none if there are any such. */
void redis_async_list_primaries(const struct redis_async *async, struct buf *slots);

/* Whether the server of this key is marked down, so that an EVAL would fail without being sent. */
bool redis_async_is_down(const struct redis_async *async, struct span key);

/* Whether any part of the store is marked down. */
bool redis_async_is_failing(const struct redis_async *async);

/* Makes it log each outage, recovery and change of primary. One client in a gateway should. */
void redis_async_log_outages(struct redis_async *async);

/* Moves all that `settings` points to into `arena`, so that it outlives a reload. False without memory. */
bool redis_settings_keep(struct store_settings *settings, struct arena *arena);

/* The slot that a cluster keeps `key` in, {hash tags} included. */
unsigned redis_slot(struct span key);

/* These accept NULL and any type of reply, and give NULL, no bytes or 0 for what is not there. */

static inline size_t redis_count(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_ARRAY ? reply->elements : 0;
}

static inline const redisReply *redis_at(const redisReply *reply, size_t index)
{
    return index < redis_count(reply) ? reply->element[index] : NULL;
}

static inline struct span redis_span(const redisReply *reply)
{
    return reply && reply->str ? (struct span){reply->str, reply->len} : SPAN("");
}

/* Of an integer, or of a string of digits. */
static inline uint64_t redis_u64(const redisReply *reply)
{
    uint64_t value;
    if (reply && reply->type == REDIS_REPLY_INTEGER)
        return (uint64_t)reply->integer;
    return span_to_u64(redis_span(reply), &value) ? value : 0;
}
