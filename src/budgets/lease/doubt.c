/* Whether a budget that has no room is really spent. Part of what a ledger holds is only on loan, and a node
 * that is cut off has used up its share long before it knows that the whole is gone. */
#include "budgets/lease/subject.h"

enum { FEWEST_AWAITED_SLOTS = 8, MOST_AWAITED_SLOTS = 1024 };

uint64_t doubt_lasts_until(const struct engine *engine, const struct work *work, struct ledger *ledger,
                           const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const struct loan loans = ledger_loans(ledger, charge->rule, loan_borrower(engine->settings.node));
    /* Once those who wait want all that could come back, there is none for anybody else. */
    const struct stake *stake = stake_find(work, charge->rule);
    const uint64_t awaited = stake ? stake->awaited : 0;

    /* A caller can have its answer, and ask again, before the store has heard that its slot is free. */
    if (limit->kind == WEIR_CONCURRENT) {
        const uint64_t most = MAX(FEWEST_AWAITED_SLOTS, MIN(limit->count, MOST_AWAITED_SLOTS));
        if (awaited >= most || charge->flags & WEIR_PEEK)
            return 0;
        return MAX(loans.until_ns, ledger->time.steady_ns + engine_patience_ns(engine));
    }
    if (loans.units == 0)
        return 0;
    const uint64_t used =
        budget_used(ledger_budget(ledger, charge->rule), limit, budget_clock(limit, ledger->time));
    const uint64_t wanted = used - MIN(used, loans.units) + awaited + charge->cost;
    return wanted <= budget_capacity(limit) ? loans.until_ns : 0;
}

bool doubt_is_stranded(const struct engine *engine, const struct ledger *ledger, const struct budget *budget,
                       const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t stranded = ledger_stranded(ledger, charge->rule, engine->settings.node);
    if (stranded == 0)
        return false;
    const uint64_t used = budget_used(budget, limit, budget_clock(limit, ledger->time));
    const uint64_t lent = ledger_loans(ledger, charge->rule, loan_borrower(engine->settings.node)).units;
    return used - MIN(used, stranded + lent) + judge_cost(limit, charge->cost) <= budget_capacity(limit);
}

/* What the last value seen holds, and may never have been served. */
static uint64_t unserved(const struct engine *engine, const struct work *work, const struct ledger *ledger,
                         const struct weir_rule *rule)
{
    const struct stake *stake = stake_find(work, rule);
    uint64_t units = stake ? stake->lease.units : 0;
    EACH_ITEM (const struct refund, refund, work->refunds)
        units += refund->rule->name_id == rule->name_id ? refund->units : 0;
    EACH_ITEM (const struct loan, loan, ledger->loans)
        if (loan->rule->name_id == rule->name_id && loan->borrower &&
            loan->borrower != loan_borrower(engine->settings.node))
            units += loan->units;
    return units;
}

void doubt_least_spent(struct engine *engine, struct work *work, const struct weir_rule *rule,
                       struct budget *least)
{
    struct ledger *ledger = &engine->spare;

    if (rule->limit.kind == WEIR_CONCURRENT) {
        const struct stake *stake = stake_find(work, rule);
        budget_clear(least);
        least->units = stake ? stake->in_flight : 0;
        return;
    }
    if (engine->nodes == 1) {
        ledger = work_view(engine, work);
    } else {
        ledger_decode(ledger, subject_value(work->subject), engine_rules(engine));
        ledger_advance(ledger, work_view(engine, work)->time);
        ledger_absorb(ledger, &work->owed_drafted, 1);
        ledger_absorb(ledger, &work->owed, 1);
    }
    *least = *ledger_budget(ledger, rule);
    budget_take_back(least, &rule->limit, unserved(engine, work, ledger, rule),
                     budget_clock(&rule->limit, ledger->time));
}
