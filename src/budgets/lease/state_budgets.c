/* Spending from a state's budgets, and giving back to them, while their limits change. */
#include "budgets/lease/state.h"

/* How long after a lease was taken its units may still be on their way back. */
#define REFUND_LAG_NS (WEIR_SECOND / 2)

static bool is_window(const struct weir_limit *limit)
{
    return limit->kind == WEIR_SLIDING_WINDOW || limit->kind == WEIR_FIXED_WINDOW;
}

/* Whether one stored budget can serve both: nothing is lost in going from one to the other and back. */
static bool shares_storage(const struct weir_limit *a, const struct weir_limit *b)
{
    if (!is_window(a) && !is_window(b))
        return true;
    return a->kind == b->kind && a->period_ns == b->period_ns && a->months == b->months;
}

struct stored_budget *state_find(const struct shared_state *state, const struct weir_rule *rule)
{
    struct stored_budget *latest = NULL;
    EACH_ITEM (struct stored_budget, stored, state->budgets) {
        if (stored->rule->name_id != rule->name_id)
            continue;
        if (shares_storage(&stored->rule->limit, &rule->limit))
            return stored;
        if (!latest || stored->wanted_until_ns >= latest->wanted_until_ns)
            latest = stored;
    }
    return latest;
}

const struct stored_budget *state_sibling(const struct shared_state *state,
                                          const struct stored_budget *stored)
{
    const struct stored_budget *sibling = NULL;
    EACH_ITEM (const struct stored_budget, other, state->budgets)
        if (other != stored && other->rule->name_id == stored->rule->name_id &&
            (!sibling || other->wanted_until_ns >= sibling->wanted_until_ns))
            sibling = other;
    return sibling;
}

bool state_counts(const struct shared_state *state, const struct stored_budget *stored)
{
    const struct stored_budget *sibling = state_sibling(state, stored);
    if (sibling && sibling->wanted_until_ns == stored->wanted_until_ns)
        return sibling < stored;
    return !sibling || sibling->wanted_until_ns < stored->wanted_until_ns;
}

static struct budget *advance(const struct shared_state *state, struct stored_budget *stored)
{
    rule_advance(stored->rule, &stored->budget, state->time);
    return &stored->budget;
}

/* A new stored budget for `rule`, which starts as a copy of `from` if there is one. */
static struct stored_budget *add_stored(struct shared_state *state, const struct weir_rule *rule,
                                        struct stored_budget *from)
{
    static _Thread_local struct stored_budget spare;
    if (from) {
        from->wanted_until_ns = state->time.steady_ns + STORED_WANTED_NS - 1;
        spare = *from;
    }
    struct stored_budget *stored = items_add(&state->budgets, sizeof *stored);
    stored = stored ? stored : &spare;
    if (from) {
        *stored = spare;
        return stored;
    }
    stored->rule = rule;
    stored->restored = 0;
    budget_clear(&stored->budget);
    stored->budget.room = BUDGET_MARKS;
    return stored;
}

struct budget *state_budget(struct shared_state *state, const struct weir_rule *rule)
{
    struct stored_budget *stored = state_find(state, rule);
    if (!stored || !shares_storage(&stored->rule->limit, &rule->limit))
        stored = add_stored(state, rule, stored);
    if (stored->rule != rule)
        rule_convert(rule, &stored->budget, stored->rule, state->time);
    stored->rule = rule;
    stored->wanted_until_ns = state->time.steady_ns + STORED_WANTED_NS;
    return advance(state, stored);
}

static uint64_t charge_time(const struct shared_state *state, const struct weir_limit *limit,
                            uint64_t ahead_ns)
{
    return budget_clock(limit, state->time) + (limit->kind == WEIR_SLIDING_WINDOW ? ahead_ns : 0);
}

/* Charges the siblings of this rule's budget. */
static void charge_siblings(struct shared_state *state, const struct weir_rule *rule, uint64_t units,
                            uint64_t ahead_ns)
{
    EACH_ITEM (struct stored_budget, stored, state->budgets) {
        const struct weir_limit *limit = &stored->rule->limit;
        if (stored->rule->name_id == rule->name_id && stored->rule != rule)
            rule_charge(stored->rule, advance(state, stored), units, charge_time(state, limit, ahead_ns));
    }
}

uint64_t state_charge(struct shared_state *state, const struct weir_rule *rule, uint64_t units,
                      uint64_t ahead_ns)
{
    struct budget *budget = state_budget(state, rule);
    charge_siblings(state, rule, units, ahead_ns);
    return rule_charge(rule, budget, units, charge_time(state, &rule->limit, ahead_ns));
}

/* As state_budget, but it adds none. */
static const struct budget *read_budget(struct shared_state *state, const struct weir_rule *rule)
{
    static const struct budget UNSPENT;
    return state_find(state, rule) ? state_budget(state, rule) : &UNSPENT;
}

void state_open_total(struct shared_state *state, const struct weir_rule *rule)
{
    const struct rule_variation *variation = &rule->variation;
    if (!variation->total)
        return;
    const uint64_t open_end_ns = read_budget(state, variation->first_end)->at_ns;
    const struct budget *own = read_budget(state, rule);
    if (!total_must_open(rule, open_end_ns, own, state->time.wall_ns))
        return;
    const uint64_t spent = own->units, end_ns = total_window_end(rule, own, state->time.wall_ns);
    total_set(state_budget(state, variation->total), spent + 1, end_ns);
    total_set(state_budget(state, variation->first_end), end_ns / WEIR_SECOND, end_ns);
}

struct total_reading state_read_total(struct shared_state *state, const struct weir_rule *rule)
{
    const uint64_t units = read_budget(state, rule->variation.total)->units;
    return total_reading_of(rule, units, read_budget(state, rule->variation.first_end), state->time.wall_ns);
}

/* Without memory it is a spare one, and `holdings.failed` is set. */
static struct holding *copy_of_total(struct shared_state *state, const struct weir_rule *rule,
                                     uint64_t window_ms)
{
    static _Thread_local struct holding spare;
    EACH_ITEM (struct holding, copy, state->holdings)
        if (copy->rule->name_id == rule->name_id && copy->gateway == window_ms)
            return copy;
    struct holding *copy = items_add(&state->holdings, sizeof *copy);
    copy = copy ? copy : &spare;
    *copy = (struct holding){.rule = rule, .gateway = window_ms};
    return copy;
}

void state_add_to_total(struct shared_state *state, struct weir_charge *charge,
                        const struct total_reading *reading)
{
    const struct weir_rule *rule = charge->rule;
    const uint64_t wall_ns = state->time.wall_ns;
    struct holding *copy = copy_of_total(state, rule, total_window_ms(rule, reading));
    struct budget *total = state_budget(state, rule);
    uint64_t end_ns = reading->end_ns;

    if (total->units == 0 && wall_ns < end_ns)
        total_set(total, 1, end_ns);
    if (total->units && !total_is_later(rule, reading, total->at_ns)) {
        end_ns = charge->outcome.receipt = state_charge(state, rule, charge->cost, 0);
        charge->outcome.charged = charge->cost;
        copy->units = total->units;
    } else {
        copy->units = MAX(copy->units, reading->spent + 1) + charge->cost;
    }
    copy->until_ns = state->time.steady_ns + (MAX(end_ns, wall_ns) - wall_ns) + total_grace_ns(rule);
    charge->outcome.limit = rule->limit.count;
    charge->outcome.remaining = rule->limit.count - MIN(copy->units, rule->limit.count);
}

void state_absorb(struct shared_state *state, const struct shared_state *from, uint64_t times)
{
    EACH_ITEM (const struct stored_budget, stored, from->budgets) {
        if (!state_counts(from, stored))
            continue;
        const struct weir_limit *limit = &stored->rule->limit;
        const uint64_t now_ns = budget_clock(limit, state->time);
        struct budget *budget = state_budget(state, stored->rule);
        const uint64_t before = budget_used(budget, limit, now_ns);
        budget_absorb(budget, &stored->budget, limit, times, now_ns);
        const uint64_t after = budget_used(budget, limit, now_ns);
        charge_siblings(state, stored->rule, after - MIN(after, before), 0);
    }
}

/* Whether a receipt from one limit means the same under the other. */
static bool shares_receipts(const struct weir_limit *a, const struct weir_limit *b)
{
    if (a->kind != b->kind || a->kind == WEIR_SLIDING_WINDOW)
        return a->kind == b->kind;
    const bool same_period = a->period_ns == b->period_ns && a->months == b->months;
    return same_period && (a->kind == WEIR_FIXED_WINDOW || a->count == b->count);
}

/* Whether a charge made under `from` is sure to be among the units that were carried over to `to`. */
static bool was_carried_over(const struct weir_limit *from, uint64_t receipt, const struct weir_limit *to,
                             struct weir_time now)
{
    const uint64_t expires_ns = from->kind == WEIR_SLIDING_WINDOW ? receipt + from->period_ns : receipt;
    if (expires_ns + REFUND_LAG_NS <= budget_clock(from, now))
        return false;
    if (to->kind == WEIR_FIXED_WINDOW)
        return budget_window_end(to, now.wall_ns - MIN(now.wall_ns, REFUND_LAG_NS)) > now.wall_ns;
    return to->kind != WEIR_SLIDING_WINDOW || to->period_ns > REFUND_LAG_NS;
}

static void refund_stored(const struct shared_state *state, struct stored_budget *stored,
                          const struct weir_limit *charged, uint64_t units, uint64_t receipt)
{
    const struct weir_limit *limit = &stored->rule->limit;
    const uint64_t now_ns = budget_clock(limit, state->time);
    struct budget *budget = advance(state, stored);
    const uint64_t before = budget->units;

    if (!shares_receipts(charged, limit)) {
        if (was_carried_over(charged, receipt, limit, state->time))
            budget_take_back(budget, limit, units, now_ns);
        return;
    }
    budget_refund(budget, limit, units, receipt, now_ns);
    /* A stored budget that was made from one of another kind has the charge under another time. */
    if (limit->kind == WEIR_SLIDING_WINDOW && receipt + limit->period_ns > now_ns + REFUND_LAG_NS)
        budget_take_back(budget, limit, units - (before - budget->units), now_ns);
}

void state_refund(struct shared_state *state, const struct weir_rule *rule, uint64_t units, uint64_t receipt)
{
    EACH_ITEM (struct stored_budget, stored, state->budgets)
        if (stored->rule->name_id == rule->name_id)
            refund_stored(state, stored, &rule->limit, units, receipt);
}
