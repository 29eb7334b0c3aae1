/* Where fixed windows end. Weeks begin on Monday; everything else is counted from 1 January 1970. */
#pragma once

#include <weir/limiter.h>

#include "base/tzif.h"

/* All zeroes is the calendar of UTC, with months that begin on the 1st. */
struct calendar {
    const struct time_zone *zone;
    unsigned day; /* on which months begin; in a shorter month, its last day */
};

/* The end of the fixed window that holds `wall_ns`. */
uint64_t calendar_window_end(struct calendar calendar, const struct weir_limit *limit, uint64_t wall_ns);

/* For an open window that may have begun under another calendar. It never ends sooner than it would have. If
 * the next would then be very short, and so a second refill for one period, it runs on to that one's end. */
uint64_t calendar_align(struct calendar calendar, const struct weir_limit *limit, uint64_t end_ns);

/* Where an open window of an unknown calendar ends once the clock is set from `from_ns` to `to_ns`. */
uint64_t calendar_move(const struct weir_limit *limit, uint64_t end_ns, uint64_t from_ns, uint64_t to_ns);
