#include "budgets/journal/write_through.h"

#include "limiter/outcome.h"

enum { SMALL_COUNT = 100, SHARES = 8, FULL_RATION = 200, RATION_PER_TICK = 10 };
#define LONG_PERIOD_NS (60 * WEIR_SECOND)
#define NEW_FOR_NS WEIR_SECOND

enum save_time { CAN_WAIT, RATIONED, AT_ONCE };

void write_through_init(struct write_through *policy, struct journal *journal)
{
    *policy = (struct write_through){.journal = journal, .ration = FULL_RATION, .is_new = true};
}

void write_through_tick(struct write_through *policy, uint64_t steady_ns)
{
    if (policy->first_tick_ns == 0)
        policy->first_tick_ns = steady_ns;
    if (policy->is_new && steady_ns - policy->first_tick_ns > NEW_FOR_NS)
        policy->is_new = false;
    if (policy->ration < FULL_RATION)
        policy->ration += RATION_PER_TICK;
}

/* A share is rounded down to a power of two, which spares every request a division. */
static bool completes_a_share(const struct weir_outcome *outcome, uint64_t units)
{
    const uint64_t used = outcome->limit - outcome->remaining;
    const int share_bits = 63 - __builtin_clzll(outcome->limit / SHARES | 1);
    return (used ^ (used - MIN(units, used))) >> share_bits || outcome->remaining == 0;
}

/* Of a change that spent `units`, or gave some back. */
static enum save_time of_spending(const struct write_through *policy, const struct weir_charge *charge,
                                  uint64_t units)
{
    const struct weir_limit *limit = &charge->rule->limit;
    if (limit->period_ns < LONG_PERIOD_NS)
        return CAN_WAIT;
    if (limit->count <= SMALL_COUNT)
        return charge->flags & CHARGE_UNAUTHENTICATED ? RATIONED : AT_ONCE;
    return policy->is_new || completes_a_share(&charge->outcome, units) ? RATIONED : CAN_WAIT;
}

static enum save_time of_decision(const struct write_through *policy, const struct weir_charge *charges,
                                  size_t count, size_t index)
{
    const struct weir_charge *charge = &charges[index];
    if (charge->outcome.charged)
        return of_spending(policy, charge, charge->outcome.charged);
    if (!charge->outcome.refused || !charge->rule->ban)
        return CAN_WAIT;
    if (charge->outcome.ban_began)
        return AT_ONCE;
    const bool offended = outcomes_offenders(charges, count) >> index & 1;
    return offended && charge->rule->limit.ban.after <= SMALL_COUNT ? RATIONED : CAN_WAIT;
}

static bool is_due(struct write_through *policy, enum save_time save_time)
{
    if (save_time != RATIONED)
        return save_time == AT_ONCE;
    return policy->ration > 0 && policy->ration-- > 0;
}

/* Whatever else the request changed goes in the same write, so it is saved whole. */
static void save_subjects(struct write_through *policy, const struct weir_charge *charges, size_t count)
{
    uint64_t subjects[WEIR_MAX_CHARGES];
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const bool changed = charges[i].outcome.charged || charges[i].outcome.refused;
        if (changed && (found == 0 || subjects[found - 1] != charges[i].subject))
            subjects[found++] = charges[i].subject;
    }
    journal_save_subjects(policy->journal, subjects, found);
}

void write_through_decided(struct write_through *policy, const struct weir_charge *charges, size_t count)
{
    if (count > WEIR_MAX_CHARGES) /* refused, with no outcomes */
        return;
    enum save_time most = CAN_WAIT;
    for (size_t i = 0; i < count; i++) {
        const enum save_time save_time = of_decision(policy, charges, count, i);
        most = MAX(most, save_time);
    }
    if (UNLIKELY(is_due(policy, most)))
        save_subjects(policy, charges, count);
}

void write_through_settled(struct write_through *policy, const struct weir_charge *charge, uint64_t held)
{
    const uint64_t more = charge->outcome.charged - MIN(held, charge->outcome.charged);
    if (is_due(policy, of_spending(policy, charge, more)))
        journal_save_subjects(policy->journal, &(uint64_t){charge->subject}, 1);
}
