/* Spending from a ledger's budgets, and giving back to them, while their limits change. */
#include "budgets/lease/ledger.h"

/* How long after a lease was taken its units may still be on their way back. */
#define REFUND_LAG_NS (WEIR_SECOND / 2)

static bool is_window(const struct weir_limit *limit)
{
    return limit->kind == WEIR_SLIDING_WINDOW || limit->kind == WEIR_FIXED_WINDOW;
}

/* Whether one line can serve both: nothing is lost in going from one to the other and back. */
static bool shares_line(const struct weir_limit *a, const struct weir_limit *b)
{
    if (!is_window(a) && !is_window(b))
        return true;
    return a->kind == b->kind && a->period_ns == b->period_ns && a->months == b->months;
}

struct line *ledger_find(const struct ledger *ledger, const struct weir_rule *rule)
{
    struct line *latest = NULL;
    EACH_ITEM (struct line, line, ledger->lines) {
        if (line->rule->name_id != rule->name_id)
            continue;
        if (shares_line(&line->rule->limit, &rule->limit))
            return line;
        if (!latest || line->wanted_until_ns >= latest->wanted_until_ns)
            latest = line;
    }
    return latest;
}

const struct line *ledger_rival(const struct ledger *ledger, const struct line *line)
{
    const struct line *rival = NULL;
    EACH_ITEM (const struct line, other, ledger->lines)
        if (other != line && other->rule->name_id == line->rule->name_id &&
            (!rival || other->wanted_until_ns >= rival->wanted_until_ns))
            rival = other;
    return rival;
}

static struct budget *advance(const struct ledger *ledger, struct line *line)
{
    budget_advance(&line->budget, &line->rule->limit, budget_clock(&line->rule->limit, ledger->time));
    return &line->budget;
}

/* A new line for `rule`, which starts as a copy of `from` if there is one. */
static struct line *add_line(struct ledger *ledger, const struct weir_rule *rule, struct line *from)
{
    static _Thread_local struct line spare;
    if (from) {
        from->wanted_until_ns = ledger->time.steady_ns + LINE_WANTED_NS - 1;
        spare = *from;
    }
    struct line *line = items_add(&ledger->lines, sizeof *line);
    line = line ? line : &spare;
    if (from) {
        *line = spare;
        return line;
    }
    line->rule = rule;
    line->restored = 0;
    budget_clear(&line->budget);
    line->budget.room = BUDGET_MARKS;
    return line;
}

struct budget *ledger_budget(struct ledger *ledger, const struct weir_rule *rule)
{
    struct line *line = ledger_find(ledger, rule);
    if (!line || !shares_line(&line->rule->limit, &rule->limit))
        line = add_line(ledger, rule, line);
    if (line->rule != rule)
        budget_convert(&line->budget, &line->rule->limit, &rule->limit, ledger->time);
    line->rule = rule;
    line->wanted_until_ns = ledger->time.steady_ns + LINE_WANTED_NS;
    return advance(ledger, line);
}

static uint64_t charge_time(const struct ledger *ledger, const struct weir_limit *limit, uint64_t ahead_ns)
{
    return budget_clock(limit, ledger->time) + (limit->kind == WEIR_SLIDING_WINDOW ? ahead_ns : 0);
}

/* Charges the lines with this rule's name, but for its own. */
static void charge_rivals(struct ledger *ledger, const struct weir_rule *rule, uint64_t units,
                          uint64_t ahead_ns)
{
    EACH_ITEM (struct line, line, ledger->lines) {
        const struct weir_limit *limit = &line->rule->limit;
        if (line->rule->name_id == rule->name_id && line->rule != rule)
            budget_charge(advance(ledger, line), limit, units, charge_time(ledger, limit, ahead_ns));
    }
}

uint64_t ledger_charge(struct ledger *ledger, const struct weir_rule *rule, uint64_t units, uint64_t ahead_ns)
{
    struct budget *budget = ledger_budget(ledger, rule);
    charge_rivals(ledger, rule, units, ahead_ns);
    return budget_charge(budget, &rule->limit, units, charge_time(ledger, &rule->limit, ahead_ns));
}

void ledger_absorb(struct ledger *ledger, const struct ledger *from, uint64_t times)
{
    EACH_ITEM (const struct line, line, from->lines) {
        /* Every line of a name holds the same charges. */
        const struct line *rival = ledger_rival(from, line);
        if (rival && (rival->wanted_until_ns == line->wanted_until_ns
                          ? rival > line
                          : rival->wanted_until_ns > line->wanted_until_ns))
            continue;
        const struct weir_limit *limit = &line->rule->limit;
        const uint64_t now_ns = budget_clock(limit, ledger->time);
        struct budget *budget = ledger_budget(ledger, line->rule);
        const uint64_t before = budget_used(budget, limit, now_ns);
        budget_absorb(budget, &line->budget, limit, times, now_ns);
        const uint64_t after = budget_used(budget, limit, now_ns);
        charge_rivals(ledger, line->rule, after - MIN(after, before), 0);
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

static void refund_line(const struct ledger *ledger, struct line *line, const struct weir_limit *charged,
                        uint64_t units, uint64_t receipt)
{
    const struct weir_limit *limit = &line->rule->limit;
    const uint64_t now_ns = budget_clock(limit, ledger->time);
    struct budget *budget = advance(ledger, line);
    const uint64_t before = budget->units;

    if (!shares_receipts(charged, limit)) {
        if (was_carried_over(charged, receipt, limit, ledger->time))
            budget_take_back(budget, limit, units, now_ns);
        return;
    }
    budget_refund(budget, limit, units, receipt, now_ns);
    /* A line that was made from one of another kind has the charge under another time. */
    if (limit->kind == WEIR_SLIDING_WINDOW && receipt + limit->period_ns > now_ns + REFUND_LAG_NS)
        budget_take_back(budget, limit, units - (before - budget->units), now_ns);
}

void ledger_refund(struct ledger *ledger, const struct weir_rule *rule, uint64_t units, uint64_t receipt)
{
    EACH_ITEM (struct line, line, ledger->lines)
        if (line->rule->name_id == rule->name_id)
            refund_line(ledger, line, &rule->limit, units, receipt);
}
