/* Watches callers' habits, and notes on the counter table those that deserve advice. It has room for the
 * 65,536 most recently active callers, and the 4,096 most recently refused. */
#pragma once

#include "usage/counters.h"

struct advisor;

struct advisor *advisor_new(void);
void advisor_free(struct advisor *advisor);

void advisor_prefetch(const struct advisor *advisor, const struct hashed_event *event);
void advisor_watch(struct advisor *advisor, const struct hashed_event *event, struct counters *counters);

/* A burst is known for one only once it has ended. Notes at most one, and returns whether it did. */
bool advisor_judge_burst(struct advisor *advisor, uint64_t now_ms, struct event_hasher *hasher,
                         struct counters *counters);

/* The evidence reads: the number of requests, `after_count`, the measure, `after_measure`. */
struct advice_kind {
    struct span name;
    const char *title, *after_count, *after_measure, *remedy;
};

/* NULL for a name that this version does not know. */
const struct advice_kind *advice_kind_named(struct span name);
