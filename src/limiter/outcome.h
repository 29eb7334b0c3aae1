/* From budgets to outcomes, and from outcomes to a verdict. Pure, so that the table in this process and the
 * leases on a shared store give the same answers. */
#pragma once

#include "base/macros.h"
#include "limiter/rule.h"

/* The units that a charge asks for. */
static inline uint64_t charge_units(const struct weir_limit *limit, uint64_t cost)
{
    return limit->kind == WEIR_CONCURRENT ? cost != 0 : cost;
}

/* The earlier charge that names the same budget as charges[index], or -1. */
static inline int charge_duplicate_of(const struct weir_charge *charges, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (charges[i].rule->name_id == charges[index].rule->name_id &&
            (charges[i].subject == charges[index].subject ||
             (charges[i].outcome.overflow && charges[index].outcome.overflow)))
            return (int)i;
    return -1;
}

/* Sets the outcome's `limit`, `remaining`, `reset_ns` and `wait_ns` from an advanced budget, given its
 * `refused`. Durations count from `asked_ns`, which may be a little before `now_ns`. */
void outcome_describe(struct weir_outcome *outcome, const struct budget *budget,
                      const struct weir_limit *limit, uint64_t cost, uint64_t now_ns, uint64_t asked_ns);

/* Changes a described outcome to that of a subject whose ban has `left_ns` to run. */
void outcome_ban(struct weir_outcome *outcome, uint64_t left_ns);

/* Counts a refusal. True if it is the one that earns a ban. The budget is advanced. */
bool offence_earns_ban(struct budget *offences, const struct weir_rule *rule, uint64_t now_ns);

/* Begins a ban. `ban` has room for the label. */
void ban_begin(struct budget *ban, const struct weir_charge *charge, uint64_t now_ns);

/* Sums up described outcomes. `delay_ns` is left at 0. */
struct weir_verdict outcomes_verdict(const struct weir_charge *charges, size_t count);

/* A bit for each charge of a refused request whose refusal counts towards a ban. */
uint32_t outcomes_offenders(const struct weir_charge *charges, size_t count);

/* Gives each charge that repeats a budget the outcome of the first, with nothing to settle. */
void outcomes_copy_duplicates(struct weir_charge *charges, size_t count);

/* Whether settling to `cost` changes anything. If so, `cost` becomes the units that the charge is to hold. */
bool charge_needs_settling(const struct weir_charge *charge, uint64_t *cost);

/* Charges or refunds the difference between `cost` and what the outcome holds, on an advanced budget. */
void outcome_settle(struct weir_outcome *outcome, struct budget *budget, const struct weir_limit *limit,
                    uint64_t cost, uint64_t now_ns);
