/* Limits with `over`. The limiter enforces the ceiling, and callers are told of the count. */
#pragma once

#include "policy/plan.h"

/* How far past its count a budget is, by an outcome as the limiter gave it. */
static inline uint64_t rule_overage(const struct rule *rule, uint64_t remaining)
{
    return rule->extra - MIN(rule->extra, remaining);
}

/* Turns the limiter's outcome into the one to show. */
static inline void outcome_hide_extra(struct weir_outcome *outcome, const struct rule *rule)
{
    if (!rule->extra)
        return;
    outcome->limit = rule->allowance.rate.count;
    outcome->remaining -= MIN(outcome->remaining, rule->extra);
    if (outcome->remaining == 0 && !outcome->refused)
        outcome->wait_ns = outcome->reset_ns;
}

/* After the budgets have decided or settled a charge. */
static inline void plan_hide_extra(struct plan *plan, size_t index)
{
    plan->under_ceiling[index] = plan->charges[index].outcome.remaining;
    outcome_hide_extra(&plan->charges[index].outcome, plan->rules[index]);
}

/* Before they settle one. */
static inline void plan_restore_extra(struct plan *plan, size_t index)
{
    struct weir_outcome *outcome = &plan->charges[index].outcome;
    if (!plan->rules[index]->extra)
        return;
    outcome->limit = plan->charges[index].rule->limit.count;
    outcome->remaining = plan->under_ceiling[index];
}
