/* Counts requests in flight. One that stays unanswered for two to four times `timeout_ns` drops out: by then
 * the server has charged it, or its process was killed. So nobody has to find out which processes are alive.
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"
#include "base/macros.h"

struct inflight {
    uint64_t current_since_ns, previous_since_ns;
    uint32_t current, previous; /* of those sent since then */
    uint64_t last_sent_ns;
};

/* Call it before counting. */
static inline void inflight_age(struct inflight *inflight, uint64_t timeout_ns, uint64_t now_ns)
{
    if (now_ns < inflight->current_since_ns + 2 * timeout_ns)
        return;
    const bool recent = now_ns < inflight->last_sent_ns + 2 * timeout_ns;
    inflight->previous = recent ? inflight->current : 0;
    inflight->previous_since_ns = recent ? inflight->current_since_ns : now_ns;
    inflight->current = 0;
    inflight->current_since_ns = now_ns;
}

static inline uint32_t inflight_count(const struct inflight *inflight)
{
    return inflight->current + inflight->previous;
}

/* Returns how many were in flight already. */
static inline uint32_t inflight_begin(struct inflight *inflight, uint64_t now_ns)
{
    const uint32_t others = inflight_count(inflight);
    inflight->current++;
    inflight->last_sent_ns = now_ns;
    return others;
}

static inline void inflight_end(struct inflight *inflight, uint64_t sent_ns)
{
    if (sent_ns >= inflight->current_since_ns)
        inflight->current -= MIN(inflight->current, 1);
    else if (sent_ns >= inflight->previous_since_ns)
        inflight->previous -= MIN(inflight->previous, 1);
}

/* Whether at least `count` are in flight, and their answers are still worth waiting for. */
static inline bool inflight_busy(const struct inflight *inflight, uint64_t count, uint64_t timeout_ns,
                                 uint64_t now_ns)
{
    return inflight_count(inflight) >= count && now_ns < inflight->last_sent_ns + timeout_ns;
}
