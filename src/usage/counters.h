/* Exact counts of up to ten seconds, in tables of a fixed size. A counter table may be closed early and begun
 * again, which loses nothing, since pages add up. */
#pragma once

#include "usage/hashed_event.h"
#include "usage/page.h"

struct counters;

struct counters *counters_new(uint64_t seed);
void counters_free(struct counters *counters);
void counters_clear(struct counters *counters);

/* One for each caller, endpoint, call site and so on. */
size_t counters_rows(const struct counters *counters);

static inline bool counters_is_empty(const struct counters *counters)
{
    return counters_rows(counters) == 0;
}

/* It still has room for one request and all the advice that can follow it. */
bool counters_is_full(const struct counters *counters);

/* What is counted from now on happened in this second of Unix time. */
void counters_set_second(struct counters *counters, uint64_t second);

/* Start the two cache misses of counting an event: call the first for many, and then the second. */
void counters_prefetch_slot(const struct counters *counters, const struct hashed_event *event);
void counters_prefetch_row(const struct counters *counters, const struct hashed_event *event);

void counters_count(struct counters *counters, const struct hashed_event *event);

struct finding {
    struct span kind;
    bool anywhere; /* it concerns no endpoint or call site in particular */
    uint32_t requests, measure;
};

/* Notes that requests like `sample` deserve advice. */
void counters_advise(struct counters *counters, const struct hashed_event *sample, struct finding finding);

/* Writes a page with one caller's summary, or for 0 the whole gateway's. */
void counters_write_one(const struct counters *counters, uint64_t caller, struct buf *page);

/* Writes every summary. A shard with no caller stays empty. False without memory. */
bool counters_write_all(const struct counters *counters, struct buf pages[HISTORY_SHARDS]);
