/* Which callers keep knocking: a count of each one's recent refusals, which drains with time and with its
 * admitted requests. The table has a fixed size, and forgets the lowest counts first. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    KNOCKS_ALLOWED = 32,   /* a caller whose count is above this is a flood */
    KNOCK_DRAINS_MS = 500, /* the count falls by one in this time */
    KNOCK_ADMISSIONS = 4,  /* and by one for this many admitted requests */
    KNOCKER_SETS = 1024,
    KNOCKERS_IN_SET = 4,
};

struct knocker {
    uint64_t id;
    uint64_t drained_ms; /* when its count will be 0 */
    uint64_t retry_ms;   /* when one of its deferred requests is next tried, ahead of the rest */
};

/* Starts as zeroes. */
struct knocks {
    struct knocker sets[KNOCKER_SETS][KNOCKERS_IN_SET];
};

/* Counts a refusal. `id` is a hash. The result is good until the next call. */
struct knocker *knocks_add(struct knocks *knocks, uint64_t id, uint64_t now_ms);

/* Counts an admitted request, and returns whether its caller is a flood. */
bool knocks_forgive(struct knocks *knocks, uint64_t id, uint64_t now_ms);

static inline bool knocker_exceeds(const struct knocker *knocker, unsigned count, uint64_t now_ms)
{
    return knocker->drained_ms > now_ms + (uint64_t)count * KNOCK_DRAINS_MS;
}
