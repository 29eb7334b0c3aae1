/* Finds overage and thresholds. A budget cannot tell them, as it also holds reservations and leases, and
 * charges that will be refunded. So a limit with `over` or `notify` has a second budget, its *total*, which
 * takes each request's final charge and never falls. The part of a charge that lies past the count there is
 * overage.
 *
 * A request is judged by the count that it was admitted under, so order matters when that changes. All
 * workers therefore share one queue, and charges reach the totals in the order that their requests ended. An
 * embedded store takes them at once. In a fleet a thread sends them, and keeps them until the store answers.
 *
 * A total is out of reach once its window has ended, or in a fleet, total_grace_ns after that. The charge is
 * then added to what this gateway knows of the total. That is all of it for a lone gateway, and never more. A
 * gateway that stops in an outage bills by that too, and makes up the difference after its next start.
 */
#pragma once

#include "gateway/addition.h"

struct services;

/* The store, keyring, usage, notifier and `data_dir` must outlast it. */
struct totals *totals_new(const struct services *services, const char *data_dir, struct error *error);

/* Concludes every addition, after the workers have ended. Accepts NULL. */
void totals_free(struct totals *totals);

/* Takes over the addition. For any worker, which lends its client and its recorder. It never waits. */
void totals_put(struct totals *totals, struct addition *addition, struct budget_client *budgets,
                struct usage_recorder *recorder);

/* Blocks until the overage of the requests that have ended is recorded, or for 2 s at most. */
void totals_catch_up(struct totals *totals);
