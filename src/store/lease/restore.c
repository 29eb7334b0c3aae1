/* Putting back what a store has lost, to a restart, a failover, an eviction or a step of its clock.
 *
 * Each version of a ledger is made from the one before, and the store keeps it for as long as any earlier one
 * was in use. So a node can tell whether the value that it finds follows from the one that it last saw. */
#include "store/lease/ledger.h"

static bool has_write(const struct ledger *ledger, const struct writer *write)
{
    EACH_ITEM (const struct writer, writer, ledger->writers)
        if (writer->node == write->node)
            return writer->token >= write->token;
    return ledger->time.steady_ns - write->at_ns > LEDGER_WRITERS_KEPT_NS;
}

bool ledger_lacks(const struct ledger *found, const struct ledger *seen, struct weir_time now)
{
    const uint64_t seen_ns = seen->time.steady_ns;
    if (seen->kept_ns <= now.steady_ns || seen_ns <= found->gap_from_ns)
        return false;
    if (found->time.steady_ns < seen_ns)
        return true;
    /* A later reset has forgiven whatever is missing. */
    if (found->reset_token && found->reset_token != seen->reset_token)
        return false;
    if (seen_ns < found->gap_to_ns)
        return true;
    EACH_ITEM (const struct writer, writer, seen->writers)
        if (!has_write(found, writer))
            return true;
    return false;
}

/* Nobody knows how much the two have in common, so adding them could charge a request twice. */
static void keep_greater(struct ledger *seen, struct ledger *found)
{
    EACH_ITEM (const struct line, line, found->lines) {
        const struct weir_limit *limit = &line->rule->limit;
        const uint64_t now_ns = budget_clock(limit, seen->time);
        const struct budget *other = ledger_budget(found, line->rule);
        struct budget *budget = ledger_budget(seen, line->rule);
        if (limit->kind == BUDGET_BAN)
            budget_absorb(budget, other, limit, 1, now_ns);
        else if (budget_used(other, limit, now_ns) > budget_used(budget, limit, now_ns))
            *budget = *other;
    }
}

static void exchange(struct buf *a, struct buf *b)
{
    const struct buf first = *a;
    *a = *b;
    *b = first;
}

void ledger_restore(struct ledger *seen, struct ledger *found, struct weir_time now)
{
    const uint64_t seen_ns = seen->time.steady_ns;
    const bool began_afresh = found->gap_from_ns == 0 && found->gap_to_ns > seen_ns;

    ledger_advance(found, now);
    ledger_advance(seen, found->time);
    ledger_advance(found, seen->time);
    if (began_afresh)
        ledger_absorb(seen, found, 1);
    else if (found->reset_token == seen->reset_token)
        keep_greater(seen, found);

    if (found->token)
        exchange(&seen->holdings, &found->holdings);
    exchange(&seen->writers, &found->writers);
    seen->token = found->token;
    seen->kept_ns = MAX(seen->kept_ns, found->kept_ns);
    seen->gap_from_ns = seen_ns;
    seen->gap_to_ns = seen->time.steady_ns;
}
