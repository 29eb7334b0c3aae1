/* Spaces requests evenly: libweir's token bucket, one unit deep, so that a stall earns no burst. */
#pragma once

#include "base/units.h"

struct rate_cap {
    uint64_t at_ns, units; /* as in struct budget */
};

/* Reads a rate that a rate_cap can keep. */
bool rate_cap_parse_rate(const char *text, struct rate *rate, struct error *error);

/* A rate with a count of 0 is no limit. */
uint64_t rate_cap_ready_at(const struct rate_cap *rate_cap, struct rate rate, uint64_t now_ns);
void rate_cap_spend(struct rate_cap *rate_cap, struct rate rate, uint64_t now_ns);
