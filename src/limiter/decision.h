/* The one procedure that checks, charges and bans, wherever the budgets are kept:
 *
 *     decision_check     sets each outcome's `refused` and `banned`, and spends nothing
 *     decision_conclude  charges every budget or none, describes each, and counts refusals towards bans
 *
 * Between the two, its user may make room for new budgets, or drop the decision. It has two users: the table
 * in this process (limiter/decide.c) and the shared store (budgets/lease/decide.c). It is inline so that each
 * gets a copy which calls its `decision_ops` directly. */
#pragma once

#include <string.h>

#include "limiter/outcome.h"

/* Start it with the first five fields set, and the rest 0. Masks have a bit for each of `charges`. */
struct decision {
    struct weir_charge *charges;
    size_t count;
    struct weir_time asked; /* durations in outcomes count from this */
    struct weir_time now;   /* budgets are advanced to this, which is never before `asked` */
    bool allowed;           /* nothing has refused the request so far */
    bool only_prepaid;      /* the budgets are out of reach, so a charge that is not prepaid is refused */
    uint32_t checked;       /* the charges given to decision_check, less duplicates */
    uint32_t spending;      /* those that decision_conclude will charge */
    uint32_t unsure;        /* those refused although their budgets may have room; they earn no ban */
    uint64_t delay_ns;      /* how long the request must wait its turn at leaky buckets */
};

/* How to reach the budgets of charges[i]. A budget is returned advanced, and is good until the next call. */
struct decision_ops {
    struct budget *(*open)(struct decision *decision, size_t i, bool to_charge);
    /* Spends the outcome's `charged` from the open budget, and sets the outcome's `receipt`. */
    void (*charge)(struct decision *decision, size_t i, struct budget *budget);
    /* When the subject's latest ban under this rule ends or ended, or 0. */
    uint64_t (*latest_ban)(struct decision *decision, size_t i);
    /* For the rule's `offences` or `ban`. NULL without room; otherwise it is changed and then closed. */
    struct budget *(*open_companion)(struct decision *decision, size_t i, const struct weir_rule *rule);
    void (*close_companion)(struct decision *decision, size_t i, const struct weir_rule *rule,
                            const struct budget *budget);

    /* The rest may be NULL. Whether units that were charged in advance, as a lease's are, cover the charge.
     */
    bool (*is_prepaid)(struct decision *decision, size_t i);
    /* The room that the charge needs in its budget, if that is not charge_units. */
    uint64_t (*room_needed)(struct decision *decision, size_t i);
    /* Corrects a described outcome for what the budget does not show. */
    void (*adjust)(struct decision *decision, size_t i, const struct budget *budget);
};

#define DECISION_INLINE __attribute__((always_inline)) static inline

/* Changes a described outcome to that of a subject whose ban has `left_ns` to run. */
static inline void outcome_ban(struct weir_outcome *outcome, uint64_t left_ns)
{
    outcome->refused = outcome->banned = true;
    outcome->remaining = 0;
    outcome->reset_ns = MAX(outcome->reset_ns, left_ns);
    outcome->wait_ns = MAX(outcome->wait_ns, left_ns);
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
DECISION_INLINE uint64_t decision_ban_end(struct decision *decision, const struct decision_ops *ops, size_t i)
{
    if (!decision->charges[i].rule->ban || decision->charges[i].flags & WEIR_SHADOW)
        return 0;
    const uint64_t end_ns = ops->latest_ban(decision, i);
    return end_ns > decision->now.steady_ns ? end_ns : 0;
}

DECISION_INLINE uint64_t decision_room(struct decision *decision, const struct decision_ops *ops, size_t i)
{
    return ops->room_needed ? ops->room_needed(decision, i) : charge_units(&decision->charges[i]);
}

DECISION_INLINE bool decision_fits(struct decision *decision, const struct decision_ops *ops, size_t i)
{
    if (decision->charges[i].cost == 0 || (ops->is_prepaid && ops->is_prepaid(decision, i)))
        return true;
    if (decision->only_prepaid)
        return false;
    const struct weir_limit *limit = &decision->charges[i].rule->limit;
    const uint64_t now_ns = budget_clock(limit, decision->now);
    const struct budget *budget = ops->open(decision, i, false);
    return budget_fits_at(budget, limit, decision_room(decision, ops, i), now_ns) <= now_ns;
}

DECISION_INLINE void decision_check(struct decision *decision, const struct decision_ops *ops, uint32_t mask)
{
    EACH_BIT (i, mask) {
        struct weir_charge *charge = &decision->charges[i];
        if (UNLIKELY(charge_duplicate_of(decision->charges, i) >= 0))
            continue;
        decision->checked |= UINT32_C(1) << i;
        charge->outcome.banned = decision_ban_end(decision, ops, i) != 0;
        charge->outcome.refused = charge->outcome.banned || !decision_fits(decision, ops, i);
        if (charge_refuses(charge))
            decision->allowed = false;
        if (!charge->outcome.refused && charge->cost && !(charge->flags & WEIR_PEEK))
            decision->spending |= UINT32_C(1) << i;
    }
    if (!decision->allowed)
        decision->spending = 0;
}

DECISION_INLINE void decision_spend(struct decision *decision, const struct decision_ops *ops, size_t i,
                                    struct budget *budget)
{
    struct weir_charge *charge = &decision->charges[i];
    const struct weir_limit *limit = &charge->rule->limit;
    if (limit->kind == WEIR_LEAKY_BUCKET && !(charge->flags & WEIR_SHADOW) && !budget_unspent(budget)) {
        const uint64_t leave_ns = budget_resets_at(budget, limit, decision->now.steady_ns);
        decision->delay_ns = MAX(decision->delay_ns, leave_ns - decision->asked.steady_ns);
    }
    charge->outcome.charged = charge_units(charge);
    ops->charge(decision, i, budget);
}

DECISION_INLINE void decision_describe(struct decision *decision, const struct decision_ops *ops, size_t i,
                                       const struct budget *budget)
{
    struct weir_outcome *outcome = &decision->charges[i].outcome;
    const struct weir_limit *limit = &decision->charges[i].rule->limit;
    outcome_describe(outcome, budget, limit, decision_room(decision, ops, i),
                     budget_clock(limit, decision->now), budget_clock(limit, decision->asked));
    if (ops->adjust)
        ops->adjust(decision, i, budget);
    if (outcome->banned)
        outcome_ban(outcome, decision_ban_end(decision, ops, i) - decision->asked.steady_ns);
}

/* At the memory cap a refusal may go uncounted; the limit itself still holds. */
DECISION_INLINE void decision_count_offence(struct decision *decision, const struct decision_ops *ops,
                                            size_t i)
{
    struct weir_charge *charge = &decision->charges[i];
    const struct weir_rule *rule = charge->rule;
    struct budget *offences = ops->open_companion(decision, i, rule->offences);
    if (!offences)
        return;
    budget_charge(offences, &rule->offences->limit, 1, decision->now.steady_ns);
    const bool earns_ban = offences->units >= rule->limit.ban.after;
    if (earns_ban)
        budget_clear(offences);
    ops->close_companion(decision, i, rule->offences, offences);

    struct budget *ban = earns_ban ? ops->open_companion(decision, i, rule->ban) : NULL;
    if (!ban)
        return;
    ban_begin(ban, charge, decision->now.steady_ns);
    outcome_ban(&charge->outcome, ban->at_ns - decision->asked.steady_ns);
    charge->outcome.ban_began = true;
    ops->close_companion(decision, i, rule->ban, ban);
}

/* The checked charges whose refusals count towards a ban. */
static inline uint32_t decision_offenders(const struct decision *decision)
{
    if (decision->allowed)
        return 0;
    return outcomes_offenders(decision->charges, decision->count) & decision->checked & ~decision->unsure;
}

DECISION_INLINE void decision_conclude(struct decision *decision, const struct decision_ops *ops)
{
    EACH_BIT (i, decision->checked) {
        const bool spends = decision->spending >> i & 1;
        struct budget *budget = ops->open(decision, i, spends);
        if (spends)
            decision_spend(decision, ops, i, budget);
        decision_describe(decision, ops, i, budget);
    }
    EACH_BIT (i, decision_offenders(decision))
        decision_count_offence(decision, ops, i);
}
