/* A budget that is short only of what requests in flight have reserved is not spent. Nobody knows when they
 * will settle, so its callers are told to come back in a second, as for a concurrency slot. */
#pragma once

#include "policy/decision.h"

/* Before the budgets are asked. Returns the query's `unsettled`. */
uint64_t *decision_mark_reservations(struct decision *decision);

/* The wait to report for a charge that the budgets have `read` as CHARGE_UNSETTLED. */
uint64_t unsettled_wait_ns(const struct weir_charge *charge);

/* After their verdict, if the query has `unsettled`. */
void decision_shorten_waits(struct decision *decision);

/* Before and after they settle one of its charges. */
void decision_restore_wait(struct decision *decision, size_t at);
void decision_shorten_wait(struct decision *decision, size_t at);
