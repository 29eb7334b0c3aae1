/* Finds the smallest sliding windows, of a second and of an hour, that would have spared most callers. */
#pragma once

#include <weir/limiter.h>

#include "config/config.h"

enum period { PERIOD_SECOND, PERIOD_HOUR, PERIOD_COUNT };

/* The most that one caller has had in a window. The limiter counts a small window exactly and a large one a
 * little late, so there is a figure for each. */
struct peaks {
    uint64_t exact[PERIOD_COUNT], rough[PERIOD_COUNT];
};

/* Measures with the limiter's own windows, so that what it suggests holds in the gateway. */
struct gauge {
    struct weir_limiter *limiter;
    const struct weir_rule *exact[PERIOD_COUNT], *rough[PERIOD_COUNT];
    uint64_t least;   /* the highest cost of a route, which every limit must be able to hold */
    struct buf peaks; /* by the caller's number */
};

struct suggestion {
    uint64_t counts[PERIOD_COUNT];
    uint64_t callers, refused_callers;
};

/* False without memory. All zeroes is fit for gauge_fini. */
bool gauge_init(struct gauge *gauge, const struct config *config);
void gauge_fini(struct gauge *gauge);

/* Callers are numbered from 0. False without memory. */
bool gauge_add(struct gauge *gauge, size_t caller, uint64_t cost, uint64_t now_ns);

/* Neither count can be lowered without refusing more than the rest of `spared_ppm` of the callers. */
struct suggestion gauge_suggest(const struct gauge *gauge, uint32_t spared_ppm);
