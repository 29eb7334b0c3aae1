/* Learns the length of a window that opens with its first request, where the reset is a Unix time that was
 * rounded up. Such a window ends up to a second before its reset, which is half of a one-second budget.
 *
 * Headers do not tell it from a window that is a second longer and follows the clock. So the last unit of a
 * window is kept until the earlier end. If its answer shows a new window, that is the length; if not, it was
 * the last unit all the same, and nothing is refused. */
#pragma once

#include "client/report.h"

struct window {
    uint64_t server_reset_ns; /* of the one that is open; 0 if its opening was not seen */
    uint64_t opened_ns;       /* at the latest */
    uint64_t length_ns;
    bool repeated; /* the window before had that length too, which a bucket would not keep to */
    bool proven;
    bool waited; /* a request has waited for a reset, so the job is longer than a window */
    uint8_t tests;
};

/* Takes a report on a budget whose requests each take `cost`, and brings its reset forward if it can. */
void window_update(struct window *window, struct report *report, int64_t cost, uint64_t now_ns);

/* When the last unit should go to test the length; or 0. */
uint64_t window_test_at(const struct window *window);
