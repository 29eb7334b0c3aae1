/* value = version, token, reset token, steady time, wall time, item...
 * item  = BUDGET, limit, state | HOLDING, limit, gateway, units, until | WRITER, gateway, token, age
 *
 * A gateway's number is random, and so over 32 bits long. A HOLDING with a shorter one is a loan, or with a
 * number from `enum remark` says more of the stored budget before it. A WRITER with a number from `enum note`
 * gives a time in place of its token. A reader that knows none of these keeps them. */
#include "budgets/lease/state.h"

enum item { BUDGET, HOLDING, WRITER };
enum note { NOTE_KEPT, NOTE_GAP_FROM, NOTE_GAP_TO, NOTES };
enum remark { WANTED = 2, RESTORED = 4 }; /* a borrower is 0 or odd */

void *items_add(struct buf *items, size_t size)
{
    char *item = buf_reserve(items, size);
    items->len += item ? size : 0;
    return item;
}

void state_fini(struct shared_state *state)
{
    buf_fini(&state->budgets);
    buf_fini(&state->holdings);
    buf_fini(&state->loans);
    buf_fini(&state->writers);
    *state = (struct shared_state){0};
}

static uint64_t get_time(struct reader *reader)
{
    const uint64_t time_ns = codec_get_fixed(reader);
    reader->failed |= time_ns > CODEC_LATEST_NS;
    return time_ns;
}

static bool get_stored(struct shared_state *state, struct reader *reader, struct rules *rules)
{
    const struct weir_rule *rule = codec_get_rule(reader, rules);
    struct stored_budget *stored = rule ? items_add(&state->budgets, sizeof *stored) : NULL;
    if (stored) {
        stored->rule = rule;
        stored->wanted_until_ns = stored->restored = 0;
        codec_get_budget(reader, &stored->budget, &rule->limit);
    }
    return stored;
}

static bool get_holding(struct shared_state *state, struct reader *reader, struct rules *rules)
{
    struct holding read = {.rule = codec_get_rule(reader, rules)};
    read.gateway = codec_get_fixed(reader);
    read.units = codec_get(reader, WEIR_MAX_COUNT);
    read.until_ns = get_time(reader);
    if (!read.rule)
        return false;
    if (read.gateway == WANTED || read.gateway == RESTORED) {
        struct stored_budget *stored = state_find(state, read.rule);
        if (stored && read.gateway == WANTED)
            stored->wanted_until_ns = read.until_ns;
        else if (stored)
            stored->restored = read.units;
        return true;
    }
    if (read.gateway <= UINT32_MAX) {
        const struct loan loan = {read.rule, (uint32_t)read.gateway, read.units, read.until_ns};
        buf_add(&state->loans, (struct span){(const char *)&loan, sizeof loan});
        return !state->loans.failed;
    }
    buf_add(&state->holdings, (struct span){(const char *)&read, sizeof read});
    return !state->holdings.failed;
}

static bool get_writer(struct shared_state *state, struct reader *reader)
{
    uint64_t *const notes[NOTES] = {&state->kept_ns, &state->gap_from_ns, &state->gap_to_ns};
    struct writer read = {.gateway = codec_get_fixed(reader)};
    read.token = codec_get_fixed(reader);
    read.at_ns = state->time.steady_ns - codec_get(reader, state->time.steady_ns);
    if (read.gateway < NOTES)
        *notes[read.gateway] = MIN(read.token, CODEC_LATEST_NS);
    else
        buf_add(&state->writers, (struct span){(const char *)&read, sizeof read});
    return !state->writers.failed;
}

static uint64_t stored_life_ns(const struct stored_budget *stored, struct weir_time now)
{
    const struct weir_limit *limit = &stored->rule->limit;
    const uint64_t idle_ns = limit->kind == WEIR_CONCURRENT ? 0 : budget_idle_at(&stored->budget, limit);
    return idle_ns - MIN(idle_ns, budget_clock(limit, now));
}

/* The steady time at which every stored budget is idle. */
static uint64_t budgets_idle_ns(const struct shared_state *state)
{
    const uint64_t now_ns = MIN(state->time.steady_ns, CODEC_LATEST_NS);
    uint64_t life_ns = 0;
    EACH_ITEM (const struct stored_budget, stored, state->budgets)
        life_ns = MAX(life_ns, stored_life_ns(stored, state->time));
    return now_ns + MIN(life_ns, CODEC_LATEST_NS - now_ns);
}

bool state_decode(struct shared_state *state, struct span value, struct rules *rules)
{
    struct reader reader = {.rest = value};
    bool sound = value.len == 0 || codec_get(&reader, UINT8_MAX) == STATE_VERSION;

    buf_clear(&state->budgets);
    buf_clear(&state->holdings);
    buf_clear(&state->loans);
    buf_clear(&state->writers);
    state->kept_ns = state->gap_from_ns = state->gap_to_ns = 0;
    state->token = codec_get_fixed(&reader);
    state->reset_token = codec_get(&reader, UINT64_MAX);
    state->time.steady_ns = get_time(&reader);
    state->time.wall_ns = get_time(&reader);

    while (sound && reader.rest.len) {
        const uint64_t item = codec_get(&reader, WRITER);
        if (item == BUDGET)
            sound = get_stored(state, &reader, rules);
        else if (item == HOLDING)
            sound = get_holding(state, &reader, rules);
        else
            sound = get_writer(state, &reader);
    }
    if (!sound || reader.failed)
        return value.len == 0;
    state->kept_ns = MAX(state->kept_ns, budgets_idle_ns(state));
    return true;
}

uint64_t state_token(struct span value)
{
    return value.len ? codec_get_fixed(&(struct reader){.rest = span_skip(value, 1)}) : 0;
}

uint64_t state_reset_token(struct span value)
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

uint64_t state_life_ns(const struct shared_state *state)
{
    const uint64_t now_ns = state->time.steady_ns;
    const uint64_t idle_ns = MAX(state->kept_ns, budgets_idle_ns(state));
    uint64_t life_ns = idle_ns - MIN(idle_ns, now_ns);
    EACH_ITEM (const struct holding, holding, state->holdings)
        life_ns = MAX(life_ns, holding_life_ns(holding, now_ns));
    return life_ns;
}

/* A stored rule has no calendar. If the budget's end is not one of UTC's, it began about a period before. */
static bool is_in_open_window(const struct shared_state *state, const struct weir_rule *rule,
                              uint64_t wall_ns)
{
    const struct stored_budget *stored = state_find(state, rule);
    const uint64_t end_ns = stored ? stored->budget.at_ns : 0, period_ns = rule->limit.period_ns;
    if (end_ns == 0 || budget_window_end(&rule->limit, end_ns - 1) == end_ns)
        return budget_window_end(&rule->limit, wall_ns) > state->time.wall_ns;
    return end_ns > state->time.wall_ns && end_ns - wall_ns <= period_ns + period_ns / 24;
}

/* Whether a lease that was never ended may still be part of what is spent. */
static bool is_stranded(const struct shared_state *state, const struct loan *loan)
{
    const struct weir_limit *limit = &loan->rule->limit;
    if (!loan->borrower || !loan->units || loan->until_ns > state->time.steady_ns)
        return false;
    const uint64_t age_ns = state->time.steady_ns - loan->until_ns;
    const uint64_t wall_ns = state->time.wall_ns;

    switch (limit->kind) {
    case WEIR_CONCURRENT:
        return age_ns < HOLDING_LIFE_NS;
    case WEIR_FIXED_WINDOW:
        return is_in_open_window(state, loan->rule, wall_ns - MIN(wall_ns, age_ns));
    case WEIR_SLIDING_WINDOW:
        return age_ns < limit->period_ns + limit->period_ns / 60;
    default:
        return (unsigned __int128)age_ns * limit->count <
               (unsigned __int128)budget_capacity(limit) * limit->period_ns;
    }
}

static bool is_open(const struct shared_state *state, const struct loan *loan)
{
    return (loan->units && loan->until_ns > state->time.steady_ns) || is_stranded(state, loan);
}

static bool has_open_loan(const struct shared_state *state, uint32_t borrower)
{
    EACH_ITEM (const struct loan, loan, state->loans)
        if (loan->borrower == borrower && is_open(state, loan))
            return true;
    return false;
}

static void put_any_holding(struct buf *out, struct holding holding)
{
    codec_put(out, HOLDING);
    codec_put_limit(out, &holding.rule->limit);
    codec_put_fixed(out, holding.gateway);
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
    codec_put_fixed(out, writer.gateway);
    codec_put_fixed(out, writer.token);
    codec_put(out, now_ns - writer.at_ns);
}

static void put_stored(struct buf *out, const struct shared_state *state, const struct stored_budget *stored)
{
    const struct stored_budget *sibling = state_sibling(state, stored);
    const bool is_wanted = sibling && stored->wanted_until_ns > state->time.steady_ns;
    const bool is_replaced = sibling && sibling->wanted_until_ns > stored->wanted_until_ns;
    if (!is_wanted && (is_replaced || stored_life_ns(stored, state->time) == 0))
        return;
    codec_put(out, BUDGET);
    codec_put_limit(out, &stored->rule->limit);
    codec_put_budget(out, &stored->budget, &stored->rule->limit);
    const uint64_t restored_until_ns = MIN(state->gap_to_ns + STATE_WRITERS_KEPT_NS, CODEC_LATEST_NS);
    put_holding(out, (struct holding){stored->rule, RESTORED, stored->restored, restored_until_ns},
                state->time.steady_ns);
    if (sibling)
        put_holding(out, (struct holding){stored->rule, WANTED, 1, stored->wanted_until_ns},
                    state->time.steady_ns);
}

void state_encode(const struct shared_state *state, struct buf *out)
{
    const uint64_t now_ns = state->time.steady_ns;

    codec_put(out, STATE_VERSION);
    codec_put_fixed(out, state->token);
    codec_put(out, state->reset_token);
    codec_put_fixed(out, now_ns);
    codec_put_fixed(out, state->time.wall_ns);
    EACH_ITEM (const struct stored_budget, stored, state->budgets)
        put_stored(out, state, stored);
    EACH_ITEM (const struct holding, holding, state->holdings)
        put_holding(out, *holding, now_ns);
    EACH_ITEM (const struct loan, loan, state->loans)
        if (is_open(state, loan))
            put_any_holding(out, (struct holding){loan->rule, loan->borrower, loan->units, loan->until_ns});
    /* A gateway that comes back for its lease must be able to tell which one it is. */
    EACH_ITEM (const struct writer, writer, state->writers)
        if (now_ns - writer->at_ns <= STATE_WRITERS_KEPT_NS ||
            has_open_loan(state, loan_borrower(writer->gateway)))
            put_writer(out, *writer, now_ns);
    if (state->kept_ns > budgets_idle_ns(state))
        put_writer(out, (struct writer){NOTE_KEPT, state->kept_ns, now_ns}, now_ns);
    put_writer(out, (struct writer){NOTE_GAP_FROM, state->gap_from_ns, now_ns}, now_ns);
    put_writer(out, (struct writer){NOTE_GAP_TO, state->gap_to_ns, now_ns}, now_ns);
    out->failed |=
        state->budgets.failed || state->holdings.failed || state->loans.failed || state->writers.failed;
}

void state_advance(struct shared_state *state, struct weir_time now)
{
    state->time.steady_ns = MAX(state->time.steady_ns, now.steady_ns);
    state->time.wall_ns = MAX(state->time.wall_ns, now.wall_ns);
}

uint64_t state_held_by_others(const struct shared_state *state, const struct weir_rule *rule,
                              uint64_t gateway)
{
    uint64_t units = 0;
    EACH_ITEM (const struct holding, holding, state->holdings)
        if (holding->rule->name_id == rule->name_id && holding->gateway != gateway &&
            holding->until_ns > state->time.steady_ns)
            units += holding->units;
    return units;
}

void state_lend(struct shared_state *state, struct loan loan)
{
    EACH_ITEM (struct loan, like, state->loans) {
        if (like->rule->name_id == loan.rule->name_id && like->borrower == loan.borrower &&
            like->until_ns == loan.until_ns) {
            like->units += loan.units;
            return;
        }
    }
    buf_add(&state->loans, (struct span){(const char *)&loan, sizeof loan});
}

bool state_end_loans(struct shared_state *state, uint32_t borrower)
{
    const bool was_open = has_open_loan(state, borrower);
    EACH_ITEM (struct loan, loan, state->loans)
        if (loan->borrower == borrower)
            loan->units = loan->until_ns = 0;
    return was_open;
}

struct loan state_loans(const struct shared_state *state, const struct weir_rule *rule, uint32_t except)
{
    struct loan sum = {.rule = rule};
    EACH_ITEM (const struct loan, loan, state->loans) {
        if (loan->rule->name_id == rule->name_id && loan->borrower != except &&
            loan->until_ns > state->time.steady_ns) {
            sum.units += loan->units;
            sum.until_ns = MAX(sum.until_ns, loan->until_ns);
        }
    }
    return sum;
}

uint64_t state_stranded(const struct shared_state *state, const struct weir_rule *rule, uint64_t gateway)
{
    uint64_t units = 0;
    EACH_ITEM (const struct loan, loan, state->loans)
        if (loan->rule->name_id == rule->name_id && loan->borrower != loan_borrower(gateway) &&
            is_stranded(state, loan))
            units += loan->units;
    EACH_ITEM (const struct holding, holding, state->holdings) {
        const uint64_t life_ns = holding_life_ns(holding, state->time.steady_ns);
        if (holding->rule->name_id == rule->name_id && holding->gateway != gateway && life_ns &&
            life_ns < (HOLDING_LIFE_NS - HOLDING_OVERDUE_NS) * holding_scale(holding->rule))
            units += holding->units;
    }
    return units;
}

uint64_t state_ban_end(const struct shared_state *state)
{
    uint64_t end_ns = 0;
    EACH_ITEM (const struct stored_budget, stored, state->budgets)
        if (stored->rule->limit.kind == BUDGET_BAN)
            end_ns = MAX(end_ns, stored->budget.at_ns);
    return end_ns > state->time.steady_ns ? end_ns : 0;
}

struct writer *state_writer(const struct shared_state *state, uint64_t gateway)
{
    EACH_ITEM (struct writer, writer, state->writers)
        if (writer->gateway == gateway)
            return writer;
    return NULL;
}

void state_sign(struct shared_state *state, uint64_t gateway, uint64_t token)
{
    struct writer *own = state_writer(state, gateway);
    own = own ? own : items_add(&state->writers, sizeof *own);
    if (own)
        *own = (struct writer){gateway, token, state->time.steady_ns};
    state->token = token;
}

void state_forgive(struct shared_state *state, bool spending_too)
{
    EACH_ITEM (struct stored_budget, stored, state->budgets)
        if (rule_is_forgiven(&stored->rule->limit, spending_too))
            budget_clear(&stored->budget);
    if (!spending_too)
        return;
    state->reset_token = state->token;
    buf_clear(&state->loans);
    EACH_ITEM (struct holding, holding, state->holdings)
        if (holding->rule->limit.kind == WEIR_FIXED_WINDOW)
            holding->units = 0;
}
