#include "gateway/flood/knocks.h"

#include "base/macros.h"

/* The caller's entry, or else the one with the lowest count in its set. */
static struct knocker *find(struct knocks *knocks, uint64_t id)
{
    struct knocker *set = knocks->sets[id % KNOCKER_SETS], *lowest = set;
    for (struct knocker *knocker = set; knocker < set + KNOCKERS_IN_SET; knocker++) {
        if (knocker->id == id)
            return knocker;
        if (knocker->drained_ms < lowest->drained_ms)
            lowest = knocker;
    }
    return lowest;
}

struct knocker *knocks_add(struct knocks *knocks, uint64_t id, uint64_t now_ms)
{
    /* The count stops a little past the allowance, so that a flood is forgotten soon after it ends. */
    const uint64_t most_ms = (uint64_t)(KNOCKS_ALLOWED + 8) * KNOCK_DRAINS_MS;
    struct knocker *knocker = find(knocks, id);
    if (knocker->id != id)
        *knocker = (struct knocker){.id = id};
    knocker->drained_ms = MIN(MAX(knocker->drained_ms, now_ms) + KNOCK_DRAINS_MS, now_ms + most_ms);
    return knocker;
}

bool knocks_forgive(struct knocks *knocks, uint64_t id, uint64_t now_ms)
{
    struct knocker *knocker = find(knocks, id);
    if (knocker->id != id || knocker->drained_ms <= now_ms)
        return false;
    knocker->drained_ms -= MIN(knocker->drained_ms, KNOCK_DRAINS_MS / KNOCK_ADMISSIONS);
    return knocker_exceeds(knocker, KNOCKS_ALLOWED, now_ms);
}
