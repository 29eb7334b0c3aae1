/* A timeout that does not blame the store for time in which this process was stalled, by a busy machine or a
 * signal. Its owner ticks it at least every quarter of the timeout. A gap of over half the timeout between
 * ticks is taken for a stall, and restarts every wait. Times are in any one unit. */
#pragma once

#include <stdint.h>

#include "base/macros.h"

struct stall_timeout {
    uint64_t timeout;
    uint64_t ticked, woke;
};

/* Call it as the first wait begins, and by stall_timeout_next for as long as any lasts. */
static inline void stall_timeout_tick(struct stall_timeout *stall, uint64_t now)
{
    if (now - stall->ticked > stall->timeout / 2 + 1)
        stall->woke = now;
    stall->ticked = now;
}

static inline uint64_t stall_timeout_due(const struct stall_timeout *stall, uint64_t began)
{
    return MAX(began, stall->woke) + stall->timeout;
}

static inline uint64_t stall_timeout_next(const struct stall_timeout *stall, uint64_t began)
{
    return MIN(stall_timeout_due(stall, began), stall->ticked + stall->timeout / 4);
}
