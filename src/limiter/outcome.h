/* From budgets to outcomes, and from outcomes to a verdict: the pure parts of limiter/charging.h. */
#pragma once

#include "base/macros.h"
#include "limiter/rule.h"

#define EACH_BIT(index, mask)                                                                                \
    for (size_t bits_ = (uint32_t)(mask), index; bits_ && ((index) = (size_t)__builtin_ctzl(bits_), true);   \
         bits_ &= bits_ - 1)

/* A mask with a bit for each of `count` charges. */
static inline uint32_t all_charges(size_t count)
{
    return (uint32_t)((UINT64_C(1) << count) - 1);
}

/* Whether it gets room even at the memory cap. */
static inline bool charge_is_forced(const struct weir_charge *charge)
{
    return charge->flags & WEIR_RESERVED;
}

/* The units that a charge asks for. A request takes one concurrency slot, whatever it costs. */
static inline uint64_t charge_units(const struct weir_charge *charge)
{
    return charge->rule->limit.kind == WEIR_CONCURRENT ? MIN(charge->cost, 1) : charge->cost;
}

/* Whether its outcome refuses the request. A shadow limit's refusal is only reported. */
static inline bool charge_refuses(const struct weir_charge *charge)
{
    return charge->outcome.refused && !(charge->flags & WEIR_SHADOW);
}

/* Whether a budget would have room for `cost` if its unsettled units came back. */
static inline bool fits_once_settled(uint64_t cost, uint64_t remaining, uint64_t unsettled)
{
    return unsettled && remaining + unsettled >= cost;
}

/* The earlier charge that names the same budget as charges[index], or -1. */
static inline int charge_duplicate_of(const struct weir_charge *charges, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (charges[i].rule->name_id == charges[index].rule->name_id &&
            charges[i].subject == charges[index].subject)
            return (int)i;
    return -1;
}

/* Sets the outcome's `limit`, `remaining`, `reset_ns` and `wait_ns` from an advanced budget, given its
 * `refused`. Durations count from `asked_ns`, which may be a little before `now_ns`. */
void outcome_describe(struct weir_outcome *outcome, const struct budget *budget,
                      const struct weir_limit *limit, uint64_t cost, uint64_t now_ns, uint64_t asked_ns);

/* Sets the outcome of a charge whose subject has no budget, and can be counted nowhere. If it would spend,
 * it is refused. */
void outcome_without_room(struct weir_charge *charge);

/* Calls `visit` if `budget` is a ban that is in force. */
void ban_visit(uint64_t subject, const struct weir_rule *rule, const struct budget *budget, uint64_t now_ns,
               void (*visit)(void *context, const struct weir_ban *ban), void *context);

/* Sums up described outcomes. `delay_ns` is left at 0. */
struct weir_verdict outcomes_verdict(const struct weir_charge *charges, size_t count);

/* A bit for each charge of a refused request whose refusal counts towards a ban. */
uint32_t outcomes_offenders(const struct weir_charge *charges, size_t count);

/* Gives each charge that repeats a budget the outcome of the first, with nothing to settle. */
void outcomes_copy_duplicates(struct weir_charge *charges, size_t count);

/* Whether settling to `cost` changes anything. If so, `cost` becomes the units that the charge is to hold. */
bool charge_needs_settling(const struct weir_charge *charge, uint64_t *cost);
