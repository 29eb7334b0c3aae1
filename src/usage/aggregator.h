/* The inside of `struct usage`, which reads no clock and starts no thread. */
#pragma once

#include "base/lock.h"
#include "base/periodic.h"
#include "statements/counter.h"
#include "usage/advice.h"
#include "usage/archive.h"
#include "usage/metrics.h"
#include "usage/request_log.h"

struct usage {
    struct history *history;
    struct periodic counter, saver;

    /* The saver's own. */
    uint64_t rolled_up_minute;
    uint64_t extra_s[HISTORY_LEVELS]; /* how far the clock was set forward within each level's life */
    bool failing;

    /* Guards the rest. Workers may wait for it, so it is never held while the store is called. */
    struct lock lock;
    struct list recorders;
    struct event_hasher hasher;
    uint64_t second; /* under way */
    struct counters *counters;
    uint64_t requests, began_s; /* of what `counters` holds */
    uint64_t writer;            /* in the address of the pages that `counters` will become */
    struct list pending;        /* pages that wait to be saved, oldest first */
    size_t pending_bytes;
    struct advisor *advisor;
    struct request_log request_log;
    struct metrics metrics;
    struct statement_counter statement_counter;
};

/* `keyring` may be NULL. */
struct usage *aggregator_new(struct history *history, const struct keyring *keyring, struct error *error);

/* Counts, logs and saves what is left. */
void aggregator_free(struct usage *usage, uint64_t now_s);

/* Counts all that has been recorded, and moves on to the present. Returns whether there was anything. */
bool aggregator_count(struct usage *usage, uint64_t now_s);

/* Makes pending pages of all that has been recorded. Returns a mark for aggregator_has_saved. */
uint64_t aggregator_flush(struct usage *usage);
bool aggregator_has_saved(struct usage *usage, uint64_t mark);

/* Saves pending pages, and rolls the archive up once a minute. It logs failures. For one thread at a time. */
bool aggregator_save(struct usage *usage, uint64_t now_s);

/* Gathers the pages about `caller` in a range, up to the last request recorded. */
bool aggregator_gather(struct usage *usage, uint64_t caller, struct history_range range, uint64_t now_s,
                       struct page_set *set, struct error *error);
