/* Notices a proxy in front whose connections to the gateway are capped, as by nginx's max_conns.
 *
 * Deferred refusals would take all of those connections, and other callers would wait in the proxy, unseen.
 * The sign is that others' requests from its address stop while more are deferred than any has ever got past,
 * and start again as soon as one is answered. Such an address is spared: nothing of its is deferred for a
 * while. Chance can give the same sign, so that while is short at first, and doubles each time it is seen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    FRONT_SLOTS = 256,      /* addresses that share a slot count as one */
    FRONT_STALL_MS = 60,    /* others' requests have stopped, after this long without one */
    FRONT_RESTART_MS = 25,  /* they were waiting for an answer, if one comes this soon after it */
    FRONT_STALLS = 2,       /* in a row, to rule out chance */
    FRONT_SPARED_MS = 1000, /* at first */
    FRONT_DOUBLINGS = 5,
};

/* What a worker knows of one address. Starts as zeroes. */
struct front {
    uint32_t deferred; /* now */
    uint32_t peak;     /* the most deferred since another caller's latest request */
    uint32_t passed;   /* the most deferred when such a request came */
    uint32_t stalls;
    uint64_t other_ms, answered_ms, spared_until_ms;
};

void front_note_deferred(struct front *front);
void front_note_answered(struct front *front, uint64_t now_ms);

/* For a request of a caller that is no flood. */
void front_note_other(struct front *front, uint64_t now_ms);

static inline bool front_is_spared(const struct front *front, uint64_t now_ms)
{
    return now_ms < front->spared_until_ms;
}
