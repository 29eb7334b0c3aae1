#include "limiter/outcome.h"

static uint64_t time_until(uint64_t at_ns, uint64_t now_ns, uint64_t asked_ns)
{
    if (at_ns <= now_ns)
        return 0;
    return at_ns == WEIR_NEVER ? WEIR_NEVER : at_ns - asked_ns;
}

void outcome_describe(struct weir_outcome *outcome, const struct budget *budget,
                      const struct weir_limit *limit, uint64_t cost, uint64_t now_ns, uint64_t asked_ns)
{
    const uint64_t capacity = budget_capacity(limit);
    const uint64_t used = budget_used(budget, limit, now_ns);

    outcome->limit = budget_size(limit);
    outcome->remaining = used < capacity ? MIN(capacity - used, outcome->limit) : 0;
    outcome->reset_ns = time_until(budget_resets_at(budget, limit, now_ns), now_ns, asked_ns);
    outcome->wait_ns = 0;
    if (outcome->refused || outcome->remaining == 0) {
        const uint64_t wanted = outcome->refused && cost ? cost : 1;
        outcome->wait_ns = time_until(budget_fits_at(budget, limit, wanted, now_ns), now_ns, asked_ns);
    }
}

void outcome_without_room(struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t size = budget_size(limit);
    if (charge->cost == 0 || charge->flags & WEIR_PEEK) {
        charge->outcome = (struct weir_outcome){.limit = size, .remaining = size};
        return;
    }
    /* Nobody knows when room comes free. Budgets of this limit do within about a period. */
    const uint64_t wait_ns = MIN(MAX(limit->period_ns, WEIR_SECOND), 60 * WEIR_SECOND);
    charge->outcome = (struct weir_outcome){
        .limit = size, .reset_ns = wait_ns, .wait_ns = wait_ns, .refused = true, .overflow = true};
}

void ban_visit(uint64_t subject, const struct weir_rule *rule, const struct budget *budget, uint64_t now_ns,
               void (*visit)(void *context, const struct weir_ban *ban), void *context)
{
    if (rule->limit.kind == BUDGET_BAN && budget->at_ns > now_ns)
        visit(context, &(struct weir_ban){subject, budget->label, rule->name + 1, budget->at_ns - now_ns,
                                          budget->units});
}

static bool tells_more(const struct weir_outcome *outcome, const struct weir_outcome *shown)
{
    if (outcome->refused != shown->refused)
        return outcome->refused;
    if (!outcome->refused && outcome->remaining != shown->remaining)
        return outcome->remaining < shown->remaining;
    return outcome->wait_ns > shown->wait_ns;
}

struct weir_verdict outcomes_verdict(const struct weir_charge *charges, size_t count)
{
    struct weir_verdict verdict = {.allowed = true, .shown = -1};

    for (size_t i = 0; i < count; i++) {
        const struct weir_outcome *outcome = &charges[i].outcome;
        if (charges[i].flags & WEIR_SHADOW)
            continue;
        if (outcome->refused) {
            verdict.allowed = false;
            verdict.retry_ns = MAX(verdict.retry_ns, outcome->wait_ns);
        } else if (charges[i].rule->limit.kind == WEIR_CONCURRENT) {
            continue;
        }
        if (verdict.shown < 0 || tells_more(outcome, &charges[verdict.shown].outcome))
            verdict.shown = (int)i;
    }
    return verdict;
}

uint32_t outcomes_offenders(const struct weir_charge *charges, size_t count)
{
    uint32_t offenders = 0;
    for (size_t i = 0; i < count; i++) {
        const struct weir_charge *charge = &charges[i];
        if (charge->outcome.banned || charge->flags & CHARGE_RETRIED)
            return 0;
        /* Neither a want of room nor what others have spent is the subject's fault. */
        if (charge->rule->ban && charge_refuses(charge) && !charge->outcome.overflow &&
            !(charge->flags & CHARGE_BLAMELESS) && charge_duplicate_of(charges, i) < 0)
            offenders |= UINT32_C(1) << i;
    }
    return offenders;
}

void outcomes_copy_duplicates(struct weir_charge *charges, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        const int first = charge_duplicate_of(charges, i);
        if (first < 0)
            continue;
        charges[i].outcome = charges[first].outcome;
        charges[i].outcome.charged = charges[i].outcome.receipt = 0;
        charges[i].outcome.ban_began = false;
        charges[i].outcome.repeated = true;
    }
}

bool charge_needs_settling(const struct weir_charge *charge, uint64_t *cost)
{
    const struct weir_outcome *outcome = &charge->outcome;
    if (outcome->refused || outcome->repeated || charge->flags & WEIR_PEEK)
        return false;
    if (outcome->receipt == WEIR_NEVER && *cost < outcome->charged)
        return false;
    *cost = MIN(*cost, charge->rule->limit.kind == WEIR_CONCURRENT ? outcome->charged : WEIR_MAX_COUNT);
    return *cost != outcome->charged;
}
