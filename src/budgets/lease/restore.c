/* Putting back what a store has lost, to a restart, a failover, an eviction or a step of its clock.
 *
 * Each version of a state is made from the one before, and the store keeps it for as long as any earlier one
 * was in use. So a gateway can tell whether the value that it finds follows from the one that it last saw. */
#include "budgets/lease/state.h"

static bool has_write(const struct shared_state *state, const struct writer *write)
{
    const struct writer *writer = state_writer(state, write->gateway);
    if (writer)
        return writer->token >= write->token;
    return state->time.steady_ns - write->at_ns > STATE_WRITERS_KEPT_NS;
}

bool state_lacks(const struct shared_state *found, const struct shared_state *seen, struct weir_time now)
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

static uint64_t used_of(const struct shared_state *state, const struct stored_budget *stored)
{
    const struct weir_limit *limit = &stored->rule->limit;
    struct budget budget = stored->budget;
    budget_advance(&budget, limit, budget_clock(limit, state->time));
    return budget_used(&budget, limit, budget_clock(limit, state->time));
}

/* Marks all that a state holds as coming from before the loss. */
static void mark_restored(struct shared_state *state)
{
    EACH_ITEM (struct stored_budget, stored, state->budgets)
        stored->restored = stored->rule->limit.kind == BUDGET_BAN ? 0 : used_of(state, stored) + 1;
}

static uint64_t lent_of(const struct shared_state *state, const struct weir_rule *rule)
{
    uint64_t units = 0;
    EACH_ITEM (const struct loan, loan, state->loans)
        units += loan->rule->name_id == rule->name_id ? loan->units : 0;
    return units;
}

/* For a `found` that another gateway restored from an older copy: adds to `seen` what was spent since, and
 * takes off what leases gave back. Where that is not known, the greater holds, as a sum could count twice. */
static void merge(struct shared_state *seen, struct shared_state *found, bool is_in_gap)
{
    EACH_ITEM (const struct stored_budget, stored, found->budgets) {
        const struct weir_limit *limit = &stored->rule->limit;
        const uint64_t now_ns = budget_clock(limit, seen->time);
        const struct budget *other = state_budget(found, stored->rule);
        struct budget *budget = state_budget(seen, stored->rule);
        const uint64_t used = used_of(found, stored);
        const uint64_t restored = is_in_gap && stored->restored ? stored->restored - 1 : used;
        const uint64_t since = used - MIN(used, restored);
        const uint64_t returned = MIN(restored - MIN(used, restored), lent_of(seen, stored->rule));

        if (limit->kind == BUDGET_BAN) {
            budget_absorb(budget, other, limit, 1, now_ns);
            continue;
        }
        if (limit->kind == WEIR_FIXED_WINDOW && budget->units == 0 && since)
            budget->at_ns = other->at_ns;
        budget_charge(budget, limit, since, now_ns);
        budget_take_back(budget, limit, returned, now_ns);
        if (used > budget_used(budget, limit, now_ns))
            *budget = *other;
        const uint64_t total = budget_used(budget, limit, now_ns);
        struct stored_budget *merged = state_find(seen, stored->rule);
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

void state_restore(struct shared_state *seen, struct shared_state *found, struct weir_time now)
{
    const uint64_t seen_ns = seen->time.steady_ns;
    const bool is_in_gap = seen_ns < found->gap_to_ns;

    state_advance(found, now);
    state_advance(seen, found->time);
    state_advance(found, seen->time);
    mark_restored(seen);
    if (is_in_gap && found->gap_from_ns == 0)
        state_absorb(seen, found, 1);
    else if (found->reset_token == seen->reset_token)
        merge(seen, found, is_in_gap);

    EACH_ITEM (const struct loan, loan, found->loans)
        if (loan->until_ns > found->gap_to_ns)
            state_lend(seen, *loan);
    if (found->token)
        exchange(&seen->holdings, &found->holdings);
    exchange(&seen->writers, &found->writers);
    seen->token = found->token;
    seen->kept_ns = MAX(seen->kept_ns, found->kept_ns);
    seen->gap_from_ns = seen_ns;
    /* If the gap grew, it would cover versions made since, whose gateways would restore them without end. */
    seen->gap_to_ns = is_in_gap ? found->gap_to_ns : seen->time.steady_ns;
}
