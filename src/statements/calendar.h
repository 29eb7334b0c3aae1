/* The days of statements. A day is counted from 1 January 1970, and a month from that January, in whatever
 * time zone its account has. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/tzif.h"

enum { DAY_S = 24 * 3600, STATEMENT_DAYS = 400 };

struct month_day {
    unsigned month, day; /* the day is from 1 to 31 */
};

static inline uint32_t day_in_zone(const struct time_zone *zone, uint64_t wall_ns)
{
    const int64_t unix_s = (int64_t)(wall_ns / NS_PER_S);
    return (uint32_t)((unix_s + time_zone_offset_s(zone, unix_s)) / DAY_S);
}

struct month_day day_split(uint32_t day);
uint32_t month_first_day(unsigned month);

/* The day on which a billing cycle starts in that month. */
uint32_t month_billing_day(unsigned month, unsigned billing_day);

/* As 2027-01-31, from 1970 to 2199. */
bool day_parse(struct span text, uint32_t *day);

struct statement_calendar {
    uint32_t today;
    uint32_t cycle_starts[3]; /* the first days of the last, the current and the next cycle */
};
