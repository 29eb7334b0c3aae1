/* The units that unsettled reservations hold of each embedded budget. They are in memory alone, so those of a
 * process that was killed count as spent. */
#pragma once

#include "base/lock.h"
#include "budgets/budgets.h"

/* Starts as zeroes, but for `lock`, which keeps it in step with the budgets. */
struct reservations {
    struct lock lock;
    struct reserved **buckets;
    size_t bucket_count, count;
};

void reservations_fini(struct reservations *reservations);

/* As table_decide, for a query that has `unsettled`. */
struct weir_verdict reservations_decide(struct reservations *reservations, struct weir_limiter *limiter,
                                        const struct budget_query *query, struct weir_time now);

/* As weir_settle, for a charge that is CHARGE_UNSETTLED. */
void reservations_settle(struct reservations *reservations, struct weir_limiter *limiter,
                         struct weir_charge *charge, uint64_t cost, struct weir_time now);
