/* The one procedure that checks, charges and bans, wherever the budgets are kept:
 *
 *     charging_check     sets each outcome's `refused` and `banned`, and spends nothing
 *     charging_conclude  charges every budget or none, describes each, and counts refusals towards bans
 *
 * Between the two, its user may make room for new budgets, or stop there. It has two users: the table
 * in this process (limiter/decide.c) and the shared store (budgets/lease/decide.c). It is inline so that each
 * gets a copy which calls its `charging_ops` directly. */
#pragma once

#include <string.h>

#include "limiter/outcome.h"

/* One run of the procedure. Start it with the first five fields set, and the rest 0. Masks have a bit for
 * each of `charges`. */
struct charging {
    struct weir_charge *charges;
    size_t count;
    struct weir_time asked; /* durations in outcomes count from this */
    struct weir_time now;   /* budgets are advanced to this, which is never before `asked` */
    bool allowed;           /* nothing has refused the request so far */
    bool only_prepaid;      /* the budgets are out of reach, so a charge that is not prepaid is refused */
    uint32_t checked;       /* the charges given to charging_check, less duplicates */
    uint32_t spending;      /* those that charging_conclude will charge */
    uint32_t unsure;        /* those refused although their budgets may have room; they earn no ban */
    uint64_t delay_ns;      /* how long the request must wait its turn at leaky buckets */
};

/* How to reach the budgets of charges[i]. A budget is returned advanced, and is good until the next call. */
struct charging_ops {
    struct budget *(*open)(struct charging *charging, size_t i, bool to_charge);
    /* Spends the outcome's `charged` from the open budget, and sets the outcome's `receipt`. */
    void (*charge)(struct charging *charging, size_t i, struct budget *budget);
    /* When the subject's latest ban under this rule ends or ended, or 0. */
    uint64_t (*latest_ban)(struct charging *charging, size_t i);
    /* For the rule's `offences` or `ban`. NULL without room; otherwise it is changed and then closed. */
    struct budget *(*open_companion)(struct charging *charging, size_t i, const struct weir_rule *rule);
    void (*close_companion)(struct charging *charging, size_t i, const struct weir_rule *rule,
                            const struct budget *budget);

    /* The rest may be NULL. Whether units that were charged in advance, as a lease's are, cover the charge.
     */
    bool (*is_prepaid)(struct charging *charging, size_t i);
    /* The room that the charge needs in its budget, if that is not its units and its spare ones. */
    uint64_t (*room_needed)(struct charging *charging, size_t i);
    /* Corrects a described outcome for what the budget does not show. */
    void (*adjust)(struct charging *charging, size_t i, const struct budget *budget);
};

#define CHARGING_INLINE __attribute__((always_inline)) static inline

/* Changes a described outcome to that of a subject whose ban has `left_ns` to run. */
static inline void outcome_ban(struct weir_outcome *outcome, uint64_t left_ns)
{
    outcome->refused = outcome->banned = true;
    outcome->remaining = 0;
    outcome->reset_ns = MAX(outcome->reset_ns, left_ns);
    outcome->wait_ns = MAX(outcome->wait_ns, left_ns);
}

/* Spare units are not the caller's. */
static inline void outcome_hide_spare(struct weir_outcome *outcome, uint64_t spare)
{
    outcome->remaining -= MIN(outcome->remaining, spare);
    if (outcome->remaining == 0 && outcome->wait_ns == 0)
        outcome->wait_ns = MIN(outcome->reset_ns, WEIR_SECOND);
}

/* Each earlier ban that is still remembered doubles the length. `ban` has room for the label. */
static inline void ban_begin(struct budget *ban, const struct weir_charge *charge, uint64_t now_ns)
{
    const struct weir_ban_terms *terms = &charge->rule->limit.ban;
    uint64_t length_ns = terms->for_ns;
    for (uint64_t strike = 0; strike < ban->units && length_ns < terms->max_ns; strike++)
        length_ns *= 2;

    ban->at_ns = now_ns + MIN(length_ns, terms->max_ns);
    ban->units = MIN(ban->units + 1, BUDGET_MAX_UNITS);
    ban->len = charge->label ? MIN(charge->label_len, WEIR_MAX_LABEL) : 0;
    if (ban->len)
        memcpy(ban->label, charge->label, ban->len);
    ban->label[ban->len] = '\0';
}

/* When the ban on a charge's subject ends, or 0 if it is not banned. */
CHARGING_INLINE uint64_t charging_ban_end(struct charging *charging, const struct charging_ops *ops, size_t i)
{
    if (!charging->charges[i].rule->ban || charging->charges[i].flags & WEIR_SHADOW)
        return 0;
    const uint64_t end_ns = ops->latest_ban(charging, i);
    return end_ns > charging->now.steady_ns ? end_ns : 0;
}

CHARGING_INLINE uint64_t charging_room(struct charging *charging, const struct charging_ops *ops, size_t i)
{
    if (ops->room_needed)
        return ops->room_needed(charging, i);
    const struct weir_charge *charge = &charging->charges[i];
    if (UNLIKELY(charge_spare(charge))) {
        const uint64_t units = charge_units(charge), capacity = budget_capacity(&charge->rule->limit);
        return MAX(units, MIN(units + charge_spare(charge), capacity));
    }
    return charge_units(charge);
}

CHARGING_INLINE bool charging_fits(struct charging *charging, const struct charging_ops *ops, size_t i)
{
    if (charging->charges[i].cost == 0 || (ops->is_prepaid && ops->is_prepaid(charging, i)))
        return true;
    if (charging->only_prepaid)
        return false;
    const struct weir_limit *limit = &charging->charges[i].rule->limit;
    const uint64_t now_ns = budget_clock(limit, charging->now);
    const struct budget *budget = ops->open(charging, i, false);
    return budget_fits_at(budget, limit, charging_room(charging, ops, i), now_ns) <= now_ns;
}

CHARGING_INLINE void charging_check(struct charging *charging, const struct charging_ops *ops, uint32_t mask)
{
    EACH_BIT (i, mask) {
        struct weir_charge *charge = &charging->charges[i];
        if (UNLIKELY(charge_duplicate_of(charging->charges, i) >= 0))
            continue;
        charging->checked |= UINT32_C(1) << i;
        charge->outcome.banned = charging_ban_end(charging, ops, i) != 0;
        charge->outcome.refused = charge->outcome.banned || !charging_fits(charging, ops, i);
        if (charge_refuses(charge))
            charging->allowed = false;
        if (!charge->outcome.refused && charge->cost && !(charge->flags & WEIR_PEEK))
            charging->spending |= UINT32_C(1) << i;
    }
    if (!charging->allowed)
        charging->spending = 0;
}

CHARGING_INLINE void charging_spend(struct charging *charging, const struct charging_ops *ops, size_t i,
                                    struct budget *budget)
{
    struct weir_charge *charge = &charging->charges[i];
    const struct weir_limit *limit = &charge->rule->limit;
    if (limit->kind == WEIR_LEAKY_BUCKET && !(charge->flags & WEIR_SHADOW) && !budget_unspent(budget)) {
        const uint64_t leave_ns = budget_resets_at(budget, limit, charging->now.steady_ns);
        charging->delay_ns = MAX(charging->delay_ns, leave_ns - charging->asked.steady_ns);
    }
    charge->outcome.charged = charge_units(charge);
    ops->charge(charging, i, budget);
}

CHARGING_INLINE void charging_describe(struct charging *charging, const struct charging_ops *ops, size_t i,
                                       const struct budget *budget)
{
    struct weir_outcome *outcome = &charging->charges[i].outcome;
    const struct weir_limit *limit = &charging->charges[i].rule->limit;
    outcome_describe(outcome, budget, limit, charging_room(charging, ops, i),
                     budget_clock(limit, charging->now), budget_clock(limit, charging->asked));
    if (ops->adjust)
        ops->adjust(charging, i, budget);
    else if (UNLIKELY(charge_spare(&charging->charges[i])))
        outcome_hide_spare(outcome, charge_spare(&charging->charges[i]));
    if (outcome->banned)
        outcome_ban(outcome, charging_ban_end(charging, ops, i) - charging->asked.steady_ns);
}

/* At the memory cap a refusal may go uncounted; the limit itself still holds. */
CHARGING_INLINE void charging_count_offence(struct charging *charging, const struct charging_ops *ops,
                                            size_t i)
{
    struct weir_charge *charge = &charging->charges[i];
    const struct weir_rule *rule = charge->rule;
    struct budget *offences = ops->open_companion(charging, i, rule->offences);
    if (!offences)
        return;
    budget_charge(offences, &rule->offences->limit, 1, charging->now.steady_ns);
    const bool earns_ban = offences->units >= rule->limit.ban.after;
    if (earns_ban)
        budget_clear(offences);
    ops->close_companion(charging, i, rule->offences, offences);

    struct budget *ban = earns_ban ? ops->open_companion(charging, i, rule->ban) : NULL;
    if (!ban)
        return;
    ban_begin(ban, charge, charging->now.steady_ns);
    outcome_ban(&charge->outcome, ban->at_ns - charging->asked.steady_ns);
    charge->outcome.ban_began = true;
    charge->outcome.receipt =
        ban->at_ns - charging->asked.steady_ns; /* its length, as nothing is to settle */
    ops->close_companion(charging, i, rule->ban, ban);
}

/* The checked charges whose refusals count towards a ban. */
static inline uint32_t charging_offenders(const struct charging *charging)
{
    if (charging->allowed)
        return 0;
    return outcomes_offenders(charging->charges, charging->count) & charging->checked & ~charging->unsure;
}

CHARGING_INLINE void charging_conclude(struct charging *charging, const struct charging_ops *ops)
{
    EACH_BIT (i, charging->checked) {
        const bool spends = charging->spending >> i & 1;
        struct budget *budget = ops->open(charging, i, spends);
        if (spends)
            charging_spend(charging, ops, i, budget);
        charging_describe(charging, ops, i, budget);
    }
    EACH_BIT (i, charging_offenders(charging))
        charging_count_offence(charging, ops, i);
}
