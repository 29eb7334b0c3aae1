/* Whether a budget that has no room is really spent. Part of what a state holds is only on loan, and a
 * gateway that is cut off has used up its share long before it knows that the whole is gone. */
#include "budgets/lease/internal.h"

enum { FEWEST_AWAITED_SLOTS = 8, MOST_AWAITED_SLOTS = 1024 };

uint64_t refusal_may_end_by(const struct engine *engine, const struct active_subject *active,
                            struct shared_state *state, const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const struct loan loans = state_loans(state, charge->rule, loan_borrower(engine->settings.gateway));
    /* Once those who wait want all that could come back, there is none for anybody else. */
    const struct local_budget *local = local_budget_find(active, charge->rule);
    const uint64_t awaited = local ? local->awaited : 0;

    /* A caller can have its answer, and ask again, before the store has heard that its slot is free or its
     * reservation settled. */
    const uint64_t heard_ns = state->time.steady_ns + engine_refund_wait_ns(engine);
    if (limit->kind == WEIR_CONCURRENT) {
        const uint64_t most = MAX(FEWEST_AWAITED_SLOTS, MIN(limit->count, MOST_AWAITED_SLOTS));
        if (awaited >= most || charge->flags & WEIR_PEEK)
            return 0;
        return MAX(loans.until_ns, heard_ns);
    }
    const uint64_t reserved = state_held_by_others(state, charge->rule, engine->settings.gateway);
    if (loans.units == 0 && reserved == 0)
        return 0;
    const uint64_t used =
        budget_used(state_budget(state, charge->rule), limit, budget_clock(limit, state->time));
    const uint64_t wanted = used - MIN(used, loans.units) + awaited + charge->cost;
    if (wanted <= budget_capacity(limit))
        return loans.until_ns;
    return charge->cost <= budget_capacity(limit) && wanted <= budget_capacity(limit) + reserved ? heard_ns
                                                                                                 : 0;
}

bool refusal_is_by_stranded(const struct engine *engine, const struct shared_state *state,
                            const struct budget *budget, const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t stranded = state_stranded(state, charge->rule, engine->settings.gateway);
    if (stranded == 0)
        return false;
    const uint64_t used = budget_used(budget, limit, budget_clock(limit, state->time));
    const uint64_t lent = state_loans(state, charge->rule, loan_borrower(engine->settings.gateway)).units;
    return used - MIN(used, stranded + lent) + charge_units(charge) <= budget_capacity(limit);
}

/* What the last value seen holds, and may never have been served. */
static uint64_t unserved(const struct engine *engine, const struct active_subject *active,
                         const struct shared_state *state, const struct weir_rule *rule)
{
    const struct local_budget *local = local_budget_find(active, rule);
    uint64_t units = local ? local->lease.units : 0;
    EACH_ITEM (const struct refund, refund, active->refunds)
        if (refund->rule->name_id == rule->name_id)
            units += refund->units;
    EACH_ITEM (const struct loan, loan, state->loans)
        if (loan->rule->name_id == rule->name_id && loan->borrower &&
            loan->borrower != loan_borrower(engine->settings.gateway))
            units += loan->units;
    return units;
}

void active_least_spent(struct engine *engine, struct active_subject *active, const struct weir_rule *rule,
                        struct budget *least)
{
    struct shared_state *state = &engine->spare;

    if (rule->limit.kind == WEIR_CONCURRENT) {
        const struct local_budget *local = local_budget_find(active, rule);
        budget_clear(least);
        least->units = local ? local->in_flight : 0;
        return;
    }
    if (engine->gateways == 1) {
        state = active_view(engine, active);
    } else {
        state_decode(state, subject_value(active->subject), engine_rules(engine));
        state_advance(state, active_view(engine, active)->time);
        state_absorb(state, &active->owed_drafted, 1);
        state_absorb(state, &active->owed, 1);
    }
    *least = *state_budget(state, rule);
    budget_take_back(least, &rule->limit, unserved(engine, active, state, rule),
                     budget_clock(&rule->limit, state->time));
}
