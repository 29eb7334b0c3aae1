/* A timeout that does not blame the store for time that this process lost, to a busy machine or a signal.
 * Whoever waits looks at the clock several times in a timeout. After a long gap, every wait starts again.
 * Times are in any one unit. */
#pragma once

#include <stdint.h>

#include "base/macros.h"

struct stall_timeout {
    uint64_t timeout;
    uint64_t looked, woke;
};

/* Call it as the first wait begins, and by stall_timeout_next for as long as any lasts. */
static inline void stall_timeout_tick(struct stall_timeout *stall_timeout, uint64_t now)
{
    if (now - stall_timeout->looked > stall_timeout->timeout / 2 + 1)
        stall_timeout->woke = now;
    stall_timeout->looked = now;
}

static inline uint64_t stall_timeout_due(const struct stall_timeout *stall_timeout, uint64_t began)
{
    return MAX(began, stall_timeout->woke) + stall_timeout->timeout;
}

static inline uint64_t stall_timeout_next(const struct stall_timeout *stall_timeout, uint64_t began)
{
    return MIN(stall_timeout_due(stall_timeout, began), stall_timeout->looked + stall_timeout->timeout / 4);
}
