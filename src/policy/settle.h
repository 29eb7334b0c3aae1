/* What a response changes of a request's charges: refunds, the final cost, and freed slots.
 *
 * The functions that return bool may count a 401 against `failed-auth`. They return true if the budgets
 * answer that later, and the decision must then last until its `failure_counted` hook has run. */
#pragma once

#include "policy/decision.h"

/* False if no response can change the charges, so that settling may be left out. */
static inline bool decision_needs_settling(const struct decision *decision)
{
    return decision->plan.may_refund || decision->plan.holds_slots || decision->settings.cost_header.len ||
           decision->settings.auth == AUTH_UPSTREAM;
}

/* Applies `refund` and `cost_header` for a response's status and head, which is NULL for an error of our own.
 * Only the first status counts: what goes wrong after it changes no charge. */
bool decision_settle(struct decision *decision, unsigned status, const struct http_head *response,
                     struct weir_time now);

/* For STATUS_MAY_TRAIL: a gRPC call has been given a message, so it stands as a 200. */
void decision_settle_message(struct decision *decision, struct weir_time now);

/* Applies a gRPC status or a `cost_header` that comes as a trailer. */
bool decision_settle_trailers(struct decision *decision, struct span trailers, struct weir_time now);

/* Applies the figure that `cost_from` has found. */
void decision_settle_cost(struct decision *decision, uint64_t cost, struct weir_time now);

/* Once, for a decision that `is_metered`. If `used` is NULL, the reservation stands. */
void decision_settle_tokens(struct decision *decision, const struct tokens *used, struct weir_time now);

/* Finishes what was put off until the failure had been counted. */
void decision_settle_failure(struct decision *decision, struct weir_time now);

/* Gives back everything, for a request that will not reach the upstream after all. */
void decision_refund(struct decision *decision, struct weir_time now);

/* Whether the limit that stands for what the caller pays has given its charge back. */
bool decision_was_refunded(const struct decision *decision);

/* Frees the slots of `concurrent` limits. Harmless when repeated. */
void decision_free_slots(struct decision *decision, struct weir_time now);
