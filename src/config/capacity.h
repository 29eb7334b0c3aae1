/* How much an upstream takes at once. */
#pragma once

#include "base/units.h"

enum { CAPACITY_MOST_REQUESTS = 1000000, CAPACITY_MOST_WEIGHT = 1000000 };

struct capacity {
    /* Stands for it across reloads and in a fleet: "default" at the top level, and else its first server. */
    const char *name;
    uint32_t requests; /* 0 for no limit, or if `is_auto` */
    bool is_auto;
    struct rate rate; /* a count of 0 for no limit */
    uint64_t wait_ns;
    const uint32_t *weights; /* by tier.index */
};

struct config;

/* Adds the lines that `weir check` prints. Accepts NULL for `capacity`. */
void capacity_describe(struct buf *out, const struct config *config, const struct capacity *capacity);
