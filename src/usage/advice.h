/* Watches callers' habits, and notes in the counters those that deserve advice. It has room for the
 * 65,536 most recently active callers, and the 4,096 most recently refused. */
#pragma once

#include "usage/counters.h"

struct advisor;

struct advisor *advisor_new(void);
void advisor_free(struct advisor *advisor);

void advisor_prefetch(const struct advisor *advisor, const struct hashed_event *event);
void advisor_watch(struct advisor *advisor, const struct hashed_event *event, struct counters *counters);

/* Gives advice on one burst of refusals that has ended. False if there is none. */
bool advisor_judge_burst(struct advisor *advisor, uint64_t now_ms, struct event_hasher *hasher,
                         struct counters *counters);

/* The evidence reads: the number of requests, `after_count`, the measure, `after_measure`. */
struct advice_kind {
    struct span name;
    const char *title, *after_count, *after_measure, *remedy;
};

/* NULL for a name that this version does not know. */
const struct advice_kind *advice_kind_named(struct span name);
