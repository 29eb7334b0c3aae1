/* Exact counts of up to ten seconds, in tables of a fixed size. They may be written out and cleared early,
 * which loses nothing, since pages add up. */
#pragma once

#include "usage/hashed_event.h"
#include "usage/page.h"

struct counters;

struct counters *counters_new(uint64_t seed);
void counters_free(struct counters *counters);
void counters_clear(struct counters *counters);

/* One for each caller, endpoint, call site and so on. */
size_t counters_rows(const struct counters *counters);

/* Check it before counting each event. While it is false, that event and any advice that it causes will fit.
 */
bool counters_is_full(const struct counters *counters);

/* What is counted from now on happened in this second of Unix time. */
void counters_set_second(struct counters *counters, uint64_t second);

/* Counting an event misses the cache twice. To overlap the misses, call the first for a few events, and then
 * the second. */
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
