/* value = version, token, reset token, steady time, wall time, item...
 * item  = LINE, limit, state | HOLDING, limit, node, units, until | WRITER, node, token, age
 *
 * A node's number is random, and so over 32 bits long. A HOLDING with a shorter one is a loan, or with a
 * number from `enum remark` says more of the line before it. A WRITER with a number from `enum note` gives a
 * time in place of its token. A reader that knows none of these keeps them. */
#include "budgets/lease/ledger.h"

enum item { LINE, HOLDING, WRITER };
enum note { NOTE_KEPT, NOTE_GAP_FROM, NOTE_GAP_TO, NOTES };
enum remark { WANTED = 2, RESTORED = 4 }; /* a borrower is 0 or odd */

void *items_add(struct buf *items, size_t size)
{
    char *item = buf_reserve(items, size);
    items->len += item ? size : 0;
    return item;
}

void ledger_fini(struct ledger *ledger)
{
    buf_fini(&ledger->lines);
    buf_fini(&ledger->holdings);
    buf_fini(&ledger->loans);
    buf_fini(&ledger->writers);
    *ledger = (struct ledger){0};
}

static uint64_t get_time(struct reader *reader)
{
    const uint64_t time_ns = codec_get_fixed(reader);
    reader->failed |= time_ns > CODEC_LATEST_NS;
    return time_ns;
}

static bool get_line(struct ledger *ledger, struct reader *reader, struct rules *rules)
{
    const struct weir_rule *rule = codec_get_rule(reader, rules);
    struct line *line = rule ? items_add(&ledger->lines, sizeof *line) : NULL;
    if (line) {
        line->rule = rule;
        line->wanted_until_ns = line->restored = 0;
        codec_get_budget(reader, &line->budget, &rule->limit);
    }
    return line;
}

static bool get_holding(struct ledger *ledger, struct reader *reader, struct rules *rules)
{
    struct holding read = {.rule = codec_get_rule(reader, rules)};
    read.node = codec_get_fixed(reader);
    read.units = codec_get(reader, WEIR_MAX_COUNT);
    read.until_ns = get_time(reader);
    if (!read.rule)
        return false;
    if (read.node == WANTED || read.node == RESTORED) {
        struct line *line = ledger_find(ledger, read.rule);
        if (line && read.node == WANTED)
            line->wanted_until_ns = read.until_ns;
        else if (line)
            line->restored = read.units;
        return true;
    }
    if (read.node <= UINT32_MAX) {
        const struct loan loan = {read.rule, (uint32_t)read.node, read.units, read.until_ns};
        buf_add(&ledger->loans, (struct span){(const char *)&loan, sizeof loan});
        return !ledger->loans.failed;
    }
    buf_add(&ledger->holdings, (struct span){(const char *)&read, sizeof read});
    return !ledger->holdings.failed;
}

static bool get_writer(struct ledger *ledger, struct reader *reader)
{
    uint64_t *const notes[NOTES] = {&ledger->kept_ns, &ledger->gap_from_ns, &ledger->gap_to_ns};
    struct writer read = {.node = codec_get_fixed(reader)};
    read.token = codec_get_fixed(reader);
    read.at_ns = ledger->time.steady_ns - codec_get(reader, ledger->time.steady_ns);
    if (read.node < NOTES)
        *notes[read.node] = MIN(read.token, CODEC_LATEST_NS);
    else
        buf_add(&ledger->writers, (struct span){(const char *)&read, sizeof read});
    return !ledger->writers.failed;
}

static uint64_t line_life_ns(const struct line *line, struct weir_time now)
{
    const struct weir_limit *limit = &line->rule->limit;
    const uint64_t idle_ns = limit->kind == WEIR_CONCURRENT ? 0 : budget_idle_at(&line->budget, limit);
    return idle_ns - MIN(idle_ns, budget_clock(limit, now));
}

/* The steady time at which every line is idle. */
static uint64_t lines_idle_ns(const struct ledger *ledger)
{
    const uint64_t now_ns = MIN(ledger->time.steady_ns, CODEC_LATEST_NS);
    uint64_t life_ns = 0;
    EACH_ITEM (const struct line, line, ledger->lines)
        life_ns = MAX(life_ns, line_life_ns(line, ledger->time));
    return now_ns + MIN(life_ns, CODEC_LATEST_NS - now_ns);
}

bool ledger_decode(struct ledger *ledger, struct span value, struct rules *rules)
{
    struct reader reader = {.rest = value};
    bool sound = value.len == 0 || codec_get(&reader, UINT8_MAX) == LEDGER_VERSION;

    buf_clear(&ledger->lines);
    buf_clear(&ledger->holdings);
    buf_clear(&ledger->loans);
    buf_clear(&ledger->writers);
    ledger->kept_ns = ledger->gap_from_ns = ledger->gap_to_ns = 0;
    ledger->token = codec_get_fixed(&reader);
    ledger->reset_token = codec_get(&reader, UINT64_MAX);
    ledger->time.steady_ns = get_time(&reader);
    ledger->time.wall_ns = get_time(&reader);

    while (sound && reader.rest.len) {
        const uint64_t item = codec_get(&reader, WRITER);
        sound = item == LINE      ? get_line(ledger, &reader, rules)
                : item == HOLDING ? get_holding(ledger, &reader, rules)
                                  : get_writer(ledger, &reader);
    }
    if (!sound || reader.failed)
        return value.len == 0;
    ledger->kept_ns = MAX(ledger->kept_ns, lines_idle_ns(ledger));
    return true;
}

uint64_t ledger_token(struct span value)
{
    return value.len ? codec_get_fixed(&(struct reader){.rest = span_skip(value, 1)}) : 0;
}

uint64_t ledger_reset_token(struct span value)
{
    struct reader reader = {.rest = value};
    codec_get(&reader, UINT8_MAX);
    codec_get_fixed(&reader);
    return codec_get(&reader, UINT64_MAX);
}

static uint64_t holding_life_ns(const struct holding *holding, uint64_t now_ns)
{
    return holding->units ? holding->until_ns - MIN(holding->until_ns, now_ns) : 0;
}

uint64_t ledger_life_ns(const struct ledger *ledger)
{
    const uint64_t now_ns = ledger->time.steady_ns;
    const uint64_t idle_ns = MAX(ledger->kept_ns, lines_idle_ns(ledger));
    uint64_t life_ns = idle_ns - MIN(idle_ns, now_ns);
    EACH_ITEM (const struct holding, holding, ledger->holdings)
        life_ns = MAX(life_ns, holding_life_ns(holding, now_ns));
    return life_ns;
}

/* Whether a lease that was never ended may still be part of what is spent. */
static bool is_stranded(const struct ledger *ledger, const struct loan *loan)
{
    const struct weir_limit *limit = &loan->rule->limit;
    if (!loan->borrower || !loan->units || loan->until_ns > ledger->time.steady_ns)
        return false;
    const uint64_t age_ns = ledger->time.steady_ns - loan->until_ns;
    const uint64_t wall_ns = ledger->time.wall_ns;

    switch (limit->kind) {
    case WEIR_CONCURRENT:
        return age_ns < HOLDING_LIFE_NS;
    case WEIR_FIXED_WINDOW:
        return budget_window_end(limit, wall_ns - MIN(wall_ns, age_ns)) > wall_ns;
    case WEIR_SLIDING_WINDOW:
        return age_ns < limit->period_ns + limit->period_ns / 60;
    default:
        return (unsigned __int128)age_ns * limit->count <
               (unsigned __int128)budget_capacity(limit) * limit->period_ns;
    }
}

static bool is_open(const struct ledger *ledger, const struct loan *loan)
{
    return (loan->units && loan->until_ns > ledger->time.steady_ns) || is_stranded(ledger, loan);
}

static bool has_open_loan(const struct ledger *ledger, uint32_t borrower)
{
    EACH_ITEM (const struct loan, loan, ledger->loans)
        if (loan->borrower == borrower && is_open(ledger, loan))
            return true;
    return false;
}

static void put_any_holding(struct buf *out, struct holding holding)
{
    codec_put(out, HOLDING);
    codec_put_limit(out, &holding.rule->limit);
    codec_put_fixed(out, holding.node);
    codec_put(out, MIN(holding.units, WEIR_MAX_COUNT));
    codec_put_fixed(out, holding.until_ns);
}

static void put_holding(struct buf *out, struct holding holding, uint64_t now_ns)
{
    if (holding_life_ns(&holding, now_ns))
        put_any_holding(out, holding);
}

static void put_writer(struct buf *out, struct writer writer, uint64_t now_ns)
{
    if (writer.token == 0)
        return;
    codec_put(out, WRITER);
    codec_put_fixed(out, writer.node);
    codec_put_fixed(out, writer.token);
    codec_put(out, now_ns - writer.at_ns);
}

static void put_line(struct buf *out, const struct ledger *ledger, const struct line *line)
{
    const struct line *rival = ledger_rival(ledger, line);
    const bool is_wanted = rival && line->wanted_until_ns > ledger->time.steady_ns;
    const bool is_replaced = rival && rival->wanted_until_ns > line->wanted_until_ns;
    if (!is_wanted && (is_replaced || line_life_ns(line, ledger->time) == 0))
        return;
    codec_put(out, LINE);
    codec_put_limit(out, &line->rule->limit);
    codec_put_budget(out, &line->budget, &line->rule->limit);
    const uint64_t restored_until_ns = MIN(ledger->gap_to_ns + LEDGER_WRITERS_KEPT_NS, CODEC_LATEST_NS);
    put_holding(out, (struct holding){line->rule, RESTORED, line->restored, restored_until_ns},
                ledger->time.steady_ns);
    if (rival)
        put_holding(out, (struct holding){line->rule, WANTED, 1, line->wanted_until_ns},
                    ledger->time.steady_ns);
}

void ledger_encode(const struct ledger *ledger, struct buf *out)
{
    const uint64_t now_ns = ledger->time.steady_ns;

    codec_put(out, LEDGER_VERSION);
    codec_put_fixed(out, ledger->token);
    codec_put(out, ledger->reset_token);
    codec_put_fixed(out, now_ns);
    codec_put_fixed(out, ledger->time.wall_ns);
    EACH_ITEM (const struct line, line, ledger->lines)
        put_line(out, ledger, line);
    EACH_ITEM (const struct holding, holding, ledger->holdings)
        put_holding(out, *holding, now_ns);
    EACH_ITEM (const struct loan, loan, ledger->loans)
        if (is_open(ledger, loan))
            put_any_holding(out, (struct holding){loan->rule, loan->borrower, loan->units, loan->until_ns});
    /* A node that comes back for its lease must be able to tell which one it is. */
    EACH_ITEM (const struct writer, writer, ledger->writers)
        if (now_ns - writer->at_ns <= LEDGER_WRITERS_KEPT_NS ||
            has_open_loan(ledger, loan_borrower(writer->node)))
            put_writer(out, *writer, now_ns);
    if (ledger->kept_ns > lines_idle_ns(ledger))
        put_writer(out, (struct writer){NOTE_KEPT, ledger->kept_ns, now_ns}, now_ns);
    put_writer(out, (struct writer){NOTE_GAP_FROM, ledger->gap_from_ns, now_ns}, now_ns);
    put_writer(out, (struct writer){NOTE_GAP_TO, ledger->gap_to_ns, now_ns}, now_ns);
    out->failed |=
        ledger->lines.failed || ledger->holdings.failed || ledger->loans.failed || ledger->writers.failed;
}

void ledger_advance(struct ledger *ledger, struct weir_time now)
{
    ledger->time.steady_ns = MAX(ledger->time.steady_ns, now.steady_ns);
    ledger->time.wall_ns = MAX(ledger->time.wall_ns, now.wall_ns);
}

uint64_t ledger_held_by_others(const struct ledger *ledger, const struct weir_rule *rule, uint64_t node)
{
    uint64_t units = 0;
    EACH_ITEM (const struct holding, holding, ledger->holdings)
        if (holding->rule->name_id == rule->name_id && holding->node != node &&
            holding->until_ns > ledger->time.steady_ns)
            units += holding->units;
    return units;
}

void ledger_lend(struct ledger *ledger, struct loan loan)
{
    EACH_ITEM (struct loan, like, ledger->loans) {
        if (like->rule->name_id == loan.rule->name_id && like->borrower == loan.borrower &&
            like->until_ns == loan.until_ns) {
            like->units += loan.units;
            return;
        }
    }
    buf_add(&ledger->loans, (struct span){(const char *)&loan, sizeof loan});
}

bool ledger_end_loans(struct ledger *ledger, uint32_t borrower)
{
    const bool was_open = has_open_loan(ledger, borrower);
    EACH_ITEM (struct loan, loan, ledger->loans)
        if (loan->borrower == borrower)
            loan->units = loan->until_ns = 0;
    return was_open;
}

struct loan ledger_loans(const struct ledger *ledger, const struct weir_rule *rule, uint32_t except)
{
    struct loan sum = {.rule = rule};
    EACH_ITEM (const struct loan, loan, ledger->loans) {
        if (loan->rule->name_id == rule->name_id && loan->borrower != except &&
            loan->until_ns > ledger->time.steady_ns) {
            sum.units += loan->units;
            sum.until_ns = MAX(sum.until_ns, loan->until_ns);
        }
    }
    return sum;
}

uint64_t ledger_stranded(const struct ledger *ledger, const struct weir_rule *rule, uint64_t node)
{
    uint64_t units = 0;
    EACH_ITEM (const struct loan, loan, ledger->loans)
        if (loan->rule->name_id == rule->name_id && loan->borrower != loan_borrower(node) &&
            is_stranded(ledger, loan))
            units += loan->units;
    EACH_ITEM (const struct holding, holding, ledger->holdings) {
        const uint64_t life_ns = holding_life_ns(holding, ledger->time.steady_ns);
        if (holding->rule->name_id == rule->name_id && holding->node != node && life_ns &&
            life_ns < HOLDING_LIFE_NS - HOLDING_OVERDUE_NS)
            units += holding->units;
    }
    return units;
}

uint64_t ledger_ban_end(const struct ledger *ledger)
{
    uint64_t end_ns = 0;
    EACH_ITEM (const struct line, line, ledger->lines)
        if (line->rule->limit.kind == BUDGET_BAN)
            end_ns = MAX(end_ns, line->budget.at_ns);
    return end_ns > ledger->time.steady_ns ? end_ns : 0;
}

void ledger_sign(struct ledger *ledger, uint64_t node, uint64_t token)
{
    struct writer *own = NULL;
    EACH_ITEM (struct writer, writer, ledger->writers)
        if (writer->node == node)
            own = writer;
    own = own ? own : items_add(&ledger->writers, sizeof *own);
    if (own)
        *own = (struct writer){node, token, ledger->time.steady_ns};
    ledger->token = token;
}

void ledger_forgive(struct ledger *ledger, bool spending_too)
{
    EACH_ITEM (struct line, line, ledger->lines)
        if (rule_is_forgiven(&line->rule->limit, spending_too))
            budget_clear(&line->budget);
    if (!spending_too)
        return;
    ledger->reset_token = ledger->token;
    buf_clear(&ledger->loans);
}
