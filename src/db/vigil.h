/* A timeout that does not blame the store for time that this process lost, to a busy machine or a signal.
 * Whoever waits looks at the clock several times in a timeout. After a long gap, every wait starts again.
 * Times are in any one unit. */
#pragma once

#include <stdint.h>

#include "base/macros.h"

struct vigil {
    uint64_t timeout;
    uint64_t looked, woke;
};

/* Call it as the first wait begins, and by vigil_next for as long as any lasts. */
static inline void vigil_look(struct vigil *vigil, uint64_t now)
{
    if (now - vigil->looked > vigil->timeout / 2 + 1)
        vigil->woke = now;
    vigil->looked = now;
}

static inline uint64_t vigil_due(const struct vigil *vigil, uint64_t began)
{
    return MAX(began, vigil->woke) + vigil->timeout;
}

static inline uint64_t vigil_next(const struct vigil *vigil, uint64_t began)
{
    return MIN(vigil_due(vigil, began), vigil->looked + vigil->timeout / 4);
}
