/* Finds overage and thresholds. A budget cannot tell them, as it also holds reservations and leases, and
 * charges that will be refunded. So a limit with `over` or `notify` has a second budget, its *total*, which
 * takes each request's final charge and never falls. The part of a charge that lies past the count there is
 * overage, so a window's overage adds up to exactly what was spent past the count, in any order.
 *
 * In a fleet, a worker sums each caller's charges for a moment, and keeps them until the store answers. */
#pragma once

#include <uv.h>

#include "base/list.h"

enum { TOTALS_RECENT = 1024 };

/* One worker's additions that the store has yet to take. */
struct totals {
    struct list waiting, sent;
    size_t count;                           /* of both */
    struct addition *recent[TOTALS_RECENT]; /* some that wait, by hash */
    uv_timer_t timer;
};

void totals_init(struct totals *totals, uv_loop_t *loop);

/* Runs the loop until the store has answered for them all, or has failed to. */
void totals_close(struct totals *totals);

struct transaction;

/* For a finished request whose plan `is_watched`: adds to its totals, and announces the bans that it began.
 */
void transaction_watch(struct transaction *txn);
