#include "gateway/flood/refusals.h"

#include "base/macros.h"

/* The caller's entry, or else the one with the lowest count in its set. */
static struct refusal_count *find(struct refusals *refusals, uint64_t id)
{
    struct refusal_count *set = refusals->sets[id % REFUSAL_SETS], *lowest = set;
    for (struct refusal_count *refused = set; refused < set + REFUSAL_COUNTS_IN_SET; refused++) {
        if (refused->id == id)
            return refused;
        if (refused->drained_ms < lowest->drained_ms)
            lowest = refused;
    }
    return lowest;
}

struct refusal_count *refusals_add(struct refusals *refusals, uint64_t id, uint64_t now_ms)
{
    /* The count stops a little past the allowance, so that a flood is forgotten soon after it ends. */
    const uint64_t most_ms = (uint64_t)(REFUSALS_ALLOWED + 8) * REFUSAL_DRAINS_MS;
    struct refusal_count *refused = find(refusals, id);
    if (refused->id != id)
        *refused = (struct refusal_count){.id = id};
    refused->drained_ms = MIN(MAX(refused->drained_ms, now_ms) + REFUSAL_DRAINS_MS, now_ms + most_ms);
    return refused;
}

bool refusals_forgive(struct refusals *refusals, uint64_t id, uint64_t now_ms)
{
    struct refusal_count *refused = find(refusals, id);
    if (refused->id != id || refused->drained_ms <= now_ms)
        return false;
    refused->drained_ms -= MIN(refused->drained_ms, REFUSAL_DRAINS_MS / REFUSAL_ADMISSIONS);
    return refusals_exceed(refused, REFUSALS_ALLOWED, now_ms);
}
