/* The request path's side of usage: events packed end to end, and handed over a batch at a time. */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "usage/usage.h"

enum event_text {
    EVENT_CALLER,
    EVENT_METHOD,
    EVENT_PATH,
    EVENT_ROUTE,
    EVENT_CALL_SITE,
    EVENT_LIMIT,
    EVENT_ACCOUNT,
    EVENT_MODEL,
    EVENT_TEXTS
};

/* A struct usage_event with its texts after it, then its amounts if it has any, what the logs alone need,
 * and then its charges. */
struct packed_event {
    uint64_t wall_ms, duration_us, cost;
    struct ip address;
    uint32_t query_hash, spent_reset_s, retry_after_s, limit_per_minute, day;
    uint16_t size; /* to the next event */
    uint16_t status, spent_permille, replay_len;
    uint8_t outcome, caller_kind, charge_count;
    bool has_no_call_site, is_served, is_refused, stands_alone, model_is_priced, has_amounts;
    uint8_t series[LABEL_COUNT];
    uint8_t tier_len, traceparent_len; /* for the logs; what replay_write wrote comes after these two */
    uint8_t lengths[EVENT_TEXTS];
    char texts[];
};

static inline const struct usage_charge *event_charges(const struct packed_event *packed)
{
    return (const struct usage_charge *)(const void *)((const char *)packed + packed->size) -
           packed->charge_count;
}

enum { RECORDER_BYTES = 2 << 20 };

struct usage_recorder {
    struct lock lock;
    char *filling; /* under the lock */
    size_t filled; /* under the lock */

    /* Called by the recording thread, without the lock, to have recorder_take make room. */
    void (*full)(struct usage *usage);
    struct usage *usage;

    /* The rest is under usage's lock. */
    struct list link;
    char *taken;
    struct span unread;
};

struct usage_recorder *recorder_new(struct usage *usage, void (*full)(struct usage *usage));
void recorder_free(struct usage_recorder *recorder);

/* Makes what was recorded so far `unread`. The batch before must have been read. */
void recorder_take(struct usage_recorder *recorder);

/* The first unread event, which may be changed, or NULL. */
static inline struct packed_event *recorder_peek(const struct usage_recorder *recorder)
{
    return recorder->unread.len ? (void *)recorder->unread.ptr : NULL;
}
