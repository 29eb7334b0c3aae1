/* Putting back what a store has lost, to a restart, a failover, an eviction or a step of its clock.
 *
 * Each version of a ledger is made from the one before, and the store keeps it for as long as any earlier one
 * was in use. So a node can tell whether the value that it finds follows from the one that it last saw. */
#include "budgets/lease/ledger.h"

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

static uint64_t used_of(const struct ledger *ledger, const struct line *line)
{
    const struct weir_limit *limit = &line->rule->limit;
    struct budget budget = line->budget;
    budget_advance(&budget, limit, budget_clock(limit, ledger->time));
    return budget_used(&budget, limit, budget_clock(limit, ledger->time));
}

/* Marks all that a ledger holds as coming from before the loss. */
static void mark_restored(struct ledger *ledger)
{
    EACH_ITEM (struct line, line, ledger->lines)
        line->restored = line->rule->limit.kind == BUDGET_BAN ? 0 : used_of(ledger, line) + 1;
}

static uint64_t lent_of(const struct ledger *ledger, const struct weir_rule *rule)
{
    uint64_t units = 0;
    EACH_ITEM (const struct loan, loan, ledger->loans)
        units += loan->rule->name_id == rule->name_id ? loan->units : 0;
    return units;
}

/* Adds what was spent since another node restored `found` from an older copy, or takes off what came back of
 * leases. Where that is not known, adding the two could charge a request twice, so the greater holds. */
static void merge(struct ledger *seen, struct ledger *found, bool is_in_gap)
{
    EACH_ITEM (const struct line, line, found->lines) {
        const struct weir_limit *limit = &line->rule->limit;
        const uint64_t now_ns = budget_clock(limit, seen->time);
        const struct budget *other = ledger_budget(found, line->rule);
        struct budget *budget = ledger_budget(seen, line->rule);
        const uint64_t used = used_of(found, line);
        const uint64_t restored = is_in_gap && line->restored ? line->restored - 1 : used;
        const uint64_t since = used - MIN(used, restored);
        const uint64_t returned = MIN(restored - MIN(used, restored), lent_of(seen, line->rule));

        if (limit->kind == BUDGET_BAN) {
            budget_absorb(budget, other, limit, 1, now_ns);
            continue;
        }
        budget_charge(budget, limit, since, now_ns);
        budget_take_back(budget, limit, returned, now_ns);
        if (used > budget_used(budget, limit, now_ns))
            *budget = *other;
        const uint64_t total = budget_used(budget, limit, now_ns);
        struct line *merged = ledger_find(seen, line->rule);
        if (merged)
            merged->restored = total - MIN(total, since) + returned + 1;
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
    const bool is_in_gap = seen_ns < found->gap_to_ns;

    ledger_advance(found, now);
    ledger_advance(seen, found->time);
    ledger_advance(found, seen->time);
    mark_restored(seen);
    if (is_in_gap && found->gap_from_ns == 0)
        ledger_absorb(seen, found, 1);
    else if (found->reset_token == seen->reset_token)
        merge(seen, found, is_in_gap);

    EACH_ITEM (const struct loan, loan, found->loans)
        if (loan->until_ns > found->gap_to_ns)
            ledger_lend(seen, *loan);
    if (found->token)
        exchange(&seen->holdings, &found->holdings);
    exchange(&seen->writers, &found->writers);
    seen->token = found->token;
    seen->kept_ns = MAX(seen->kept_ns, found->kept_ns);
    seen->gap_from_ns = seen_ns;
    /* A gap that grew would take in the versions made since, and their nodes would restore them without end.
     */
    seen->gap_to_ns = is_in_gap ? found->gap_to_ns : seen->time.steady_ns;
}
