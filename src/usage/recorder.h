/* The request path's side of usage: events packed end to end, and handed over a batch at a time. */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "usage/usage.h"

enum entry_text { ENTRY_CALLER, ENTRY_METHOD, ENTRY_PATH, ENTRY_ROUTE, ENTRY_SITE, ENTRY_LIMIT, ENTRY_TEXTS };

/* A struct usage_event with its texts after it, and then its charges. */
struct entry {
    uint64_t wall_ms, duration_us, cost;
    struct ip address;
    uint32_t query_hash, spent_reset_s, retry_after_s, limit_per_minute;
    uint16_t size; /* to the next entry */
    uint16_t status, spent_permille;
    uint8_t outcome, caller_kind, charge_count;
    bool site_is_agent;
    uint8_t lengths[ENTRY_TEXTS];
    char texts[];
};

static inline const struct usage_charge *entry_charges(const struct entry *entry)
{
    return (const struct usage_charge *)(const void *)((const char *)entry + entry->size) -
           entry->charge_count;
}

enum { RECORDER_BYTES = 2 << 20 };

struct usage_recorder {
    pthread_mutex_t lock;
    char *filling; /* under the lock */
    size_t filled; /* under the lock */

    /* Called by the recording thread, without the lock, to have recorder_take make room. */
    void (*full)(struct usage *usage);
    struct usage *usage;

    /* The rest is the taker's. */
    struct list link;
    char *taken;
    struct span unread;
};

struct usage_recorder *recorder_new(struct usage *usage, void (*full)(struct usage *usage));
void recorder_free(struct usage_recorder *recorder);

/* Makes what was recorded so far `unread`. The batch before must have been read. */
void recorder_take(struct usage_recorder *recorder);

/* The first unread entry, which the taker may change, or NULL. */
static inline struct entry *recorder_peek(const struct usage_recorder *recorder)
{
    return recorder->unread.len ? (void *)recorder->unread.ptr : NULL;
}
