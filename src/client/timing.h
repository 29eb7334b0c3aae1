/* How long a server takes to answer, and by when it had charged each recent request. Serials number the
 * requests from 1, and `latest` is the last that has left. All zeroes knows nothing. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

enum { CHARGES_KEPT = 256 };

/* A server that is slow to answer is taken to charge a request within this long of its leaving. */
#define ARRIVAL_NS (200 * NS_PER_MS)

struct timing {
    uint64_t latency_ns;               /* of the latest answer */
    uint64_t slowest_ns;               /* of the last few; 0 before the first */
    uint64_t charged_ns[CHARGES_KEPT]; /* by serial; 0 if unknown */
};

void timing_send(struct timing *timing, uint64_t serial, uint64_t now_ns);
void timing_answer(struct timing *timing, uint64_t serial, uint64_t latest, uint64_t sent_ns,
                   uint64_t now_ns);

bool timing_is_slow(const struct timing *timing);

/* When the first of the last `count` requests had been charged; 0 if that is unknown. */
uint64_t timing_first_charge_ns(const struct timing *timing, uint64_t latest, uint64_t count);

/* How many of the recent requests may have been charged at `since_ns` or later. */
uint64_t timing_charges_since(const struct timing *timing, uint64_t latest, uint64_t since_ns);

static inline double in_seconds(uint64_t ns)
{
    return (double)ns / (double)NS_PER_S;
}
