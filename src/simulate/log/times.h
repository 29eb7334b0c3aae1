/* The times and durations that logs hold. */
#pragma once

#include "base/span.h"

/* The latest minute that was read, which most lines repeat. All zeroes is a fresh one. */
struct minute_cache {
    char text[64];
    size_t len;
    uint64_t ns;
};

struct log_time {
    uint64_t ns;
    bool has_fraction;
};

/* 15/Jan/2027:08:00:00 +0100, 2027-01-15T08:00:00.25Z, or Unix time in seconds or milliseconds. */
bool log_time_parse(struct span text, struct minute_cache *cache, struct log_time *time);

/* A decimal number of `unit_ns`, such as 0.25 or 2.5e-05. False if it is anything else, or over 2^63 ns. */
bool log_number_parse(struct span text, uint64_t unit_ns, uint64_t *ns);
