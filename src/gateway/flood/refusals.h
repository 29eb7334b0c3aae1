/* Which callers are refused again and again: a count of each one's recent refusals, which drains with time
 * and with its admitted requests. The table has a fixed size, and forgets the lowest counts first. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    REFUSALS_ALLOWED = 32,   /* a caller whose count is above this is a flood */
    REFUSAL_DRAINS_MS = 500, /* the count falls by one in this time */
    REFUSAL_ADMISSIONS = 4,  /* and by one for this many admitted requests */
    REFUSAL_SETS = 1024,
    REFUSAL_COUNTS_IN_SET = 4,
};

struct refusal_count {
    uint64_t id;
    uint64_t drained_ms; /* when its count will be 0 */
    uint64_t retry_ms;   /* when one of its deferred requests is next tried, ahead of the rest */
};

/* Starts as zeroes. */
struct refusals {
    struct refusal_count sets[REFUSAL_SETS][REFUSAL_COUNTS_IN_SET];
};

/* Counts a refusal. `id` is a hash. The result is good until the next call. */
struct refusal_count *refusals_add(struct refusals *refusals, uint64_t id, uint64_t now_ms);

/* Counts an admitted request, and returns whether its caller is a flood. */
bool refusals_forgive(struct refusals *refusals, uint64_t id, uint64_t now_ms);

static inline bool refusals_exceed(const struct refusal_count *refused, unsigned count, uint64_t now_ms)
{
    return refused->drained_ms > now_ms + (uint64_t)count * REFUSAL_DRAINS_MS;
}
