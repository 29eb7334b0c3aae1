#include "limiter/overflow.h"

#include <string.h>

/* What an entry takes with one mark, or on average if some have a third budget. */
enum { ENTRY_BYTES = 112 };

/* A subject has a budget of this limit for as long as it is excused. No configured limit has such a name. */
static const struct weir_limit excuse_limit = {
    .name = " excused from overflow", .kind = WEIR_TOKEN_BUCKET, .count = 1, .period_ns = WEIR_SECOND};

/* A shard keeps its number of overflow subjects while any is in use, or subjects would lose theirs. */
static uint32_t subjects_in_shard(const struct weir_limiter *table, uint64_t subject)
{
    const struct shard *shard = &table->shards[shard_index(subject)];
    if (shard->overflow_entries)
        return shard->overflow_subjects;
    const size_t bytes = table->memory.most / OVERFLOW_DIVISOR / WEIR_PARTS;
    return (uint32_t)MIN(MAX(bytes / ENTRY_BYTES, 1), OVERFLOW_MOST_SUBJECTS);
}

static uint64_t overflow_subject(const struct weir_limiter *table, uint64_t subject, bool verified)
{
    const uint32_t count = subjects_in_shard(table, subject);
    const uint64_t place = shard_position(subject, count) * OVERFLOW_MOST_SUBJECTS / count;
    const uint64_t high = (shard_index(subject) * OVERFLOW_MOST_SUBJECTS + place) * 2 + (verified ? 1 : 0);
    return (high << OVERFLOW_TAG_BITS | OVERFLOW_TAG) * OVERFLOW_MOST_SUBJECTS + count - 1;
}

struct entry *overflow_find(struct weir_limiter *table, uint64_t subject, bool verified)
{
    LOCK_ASSERT_HELD(&table->shards[shard_index(subject)].lock);
    return table_find(table, overflow_subject(table, subject, verified));
}

static struct entry *entry_of(struct weir_limiter *table, const struct weir_charge *charge)
{
    return overflow_find(table, charge->subject, charge->flags & CHARGE_VERIFIED);
}

static struct slot *slot_of(struct weir_limiter *table, const struct weir_charge *charge)
{
    struct entry *entry = entry_of(table, charge);
    return entry ? entry_find(entry, &table->rules, charge->rule) : NULL;
}

static const struct weir_rule *rule_of(const struct weir_limiter *table, const struct slot *slot)
{
    return table->rules.by_id[slot->rule];
}

static struct budget *open_advanced(const struct weir_limiter *table, const struct slot *slot,
                                    struct weir_time now, struct budget *scratch)
{
    const struct weir_limit *limit = &rule_of(table, slot)->limit;
    struct budget *budget = slot_open(slot, scratch);
    budget_advance(budget, limit, budget_clock(limit, now));
    return budget;
}

bool overflow_is_excused(struct weir_limiter *table, uint64_t subject)
{
    struct entry *entry = table_find(table, subject);
    if (!entry)
        return false;
    EACH_SLOT (slot, entry)
        if (strcmp(rule_of(table, slot)->name, excuse_limit.name) == 0)
            return true;
    return false;
}

/* A total is billed, so it must never start from what others have spent. Requests in flight outlast a reset.
 */
static bool may_overflow(struct weir_limiter *table, const struct weir_charge *charge)
{
    if (charge->flags & (WEIR_RESERVED | CHARGE_TOTAL | CHARGE_NO_OVERFLOW))
        return false;
    return charge->rule->limit.kind == WEIR_CONCURRENT || !overflow_is_excused(table, charge->subject);
}

bool overflow_read(struct weir_limiter *table, const struct weir_charge *charge, struct weir_time now,
                   struct budget *copy)
{
    const struct slot *slot = slot_of(table, charge);
    if (!slot || !may_overflow(table, charge)) {
        slot_open(&(struct slot){0}, copy);
        return false;
    }
    const struct budget *budget = slot_open(slot, copy);
    if (budget != copy)
        memcpy(copy, budget, offsetof(struct budget, marks) + budget->len * sizeof *budget->marks);
    if (slot->rule != charge->rule->id)
        rule_convert(charge->rule, copy, rule_of(table, slot), now);
    rule_advance(charge->rule, copy, now);
    return !budget_unspent(copy);
}

/* Tiers may give one name different rates. Of the rule of a budget that is in use and that of a charge, this
 * returns the one under which nothing comes back early for either, or NULL. */
static const struct weir_rule *common_rule(const struct weir_rule *held, const struct budget *budget,
                                           const struct weir_rule *wanted, struct weir_time now)
{
    const struct weir_limit *a = &held->limit, *b = &wanted->limit;
    if (a->kind != b->kind)
        return NULL;
    if (a->kind == WEIR_TOKEN_BUCKET || a->kind == WEIR_LEAKY_BUCKET)
        return (unsigned __int128)a->count * b->period_ns <= (unsigned __int128)b->count * a->period_ns
                   ? held
                   : wanted;
    if (a->kind == WEIR_FIXED_WINDOW && budget->at_ns != rule_window_end(wanted, now.wall_ns))
        return NULL;
    return a->period_ns == b->period_ns ? wanted : NULL;
}

bool overflow_prepare(struct weir_limiter *table, const struct weir_charge *charge, uint32_t occupant,
                      struct weir_time now)
{
    if (!may_overflow(table, charge))
        return false;
    /* Forced, as their number is bounded and the other entries leave them room. */
    const uint64_t subject = overflow_subject(table, charge->subject, charge->flags & CHARGE_VERIFIED);
    struct entry *entry = table_insert(table, subject, 0, true);
    if (!entry)
        return false;
    struct slot *slot = entry_find(entry, &table->rules, charge->rule);
    if (!slot) {
        const size_t from_bytes = entry_bytes(entry);
        slot = entry_add(entry, &table->rules, charge->rule, &table->memory, true);
        table_reweigh(table, entry, from_bytes);
    }
    if (!slot)
        return false;

    struct budget scratch;
    struct budget *budget = open_advanced(table, slot, now, &scratch);
    const struct weir_rule *held = rule_of(table, slot);
    const struct weir_rule *rule =
        budget_unspent(budget) ? charge->rule : common_rule(held, budget, charge->rule, now);
    if (!rule)
        return false;
    if (rule->id != held->id)
        rule_convert(rule, budget, held, now);
    slot->rule = rule->id;
    slot_close(slot, budget);
    if (occupant)
        table_hand_over(table, entry, occupant);
    return true;
}

/* With no mark, a window that is charged now and then would release nothing until it was full. */
static void add_mark(struct weir_limiter *table, struct entry *entry, struct slot *slot)
{
    const size_t from_bytes = entry_bytes(entry), most = table->memory.most;
    const size_t for_entries = most / OVERFLOW_DIVISOR / 4; /* those yet to be made, which matter more */
    if (table->occupancy.unverified < most / 2 && table->memory.used + for_entries < most)
        slot_widen(slot, 1, &table->memory, false);
    table_reweigh(table, entry, from_bytes);
}

uint64_t overflow_charge(struct weir_limiter *table, const struct weir_charge *charge, uint64_t units,
                         struct weir_time now)
{
    struct entry *entry = entry_of(table, charge);
    struct slot *slot = slot_of(table, charge);
    assert(entry && slot);
    const struct weir_rule *rule = slot->rule == charge->rule->id ? charge->rule : rule_of(table, slot);
    if (rule->limit.kind == WEIR_SLIDING_WINDOW && slot->units)
        add_mark(table, entry, slot);

    struct budget scratch;
    struct budget *budget = slot_open(slot, &scratch);
    const uint64_t receipt = rule_charge(rule, budget, units, budget_clock(&rule->limit, now));
    slot_close(slot, budget);
    if (rule->limit.kind != WEIR_CONCURRENT)
        table_touch(table, entry, false);
    return receipt;
}

void overflow_refund(struct weir_limiter *table, const struct weir_charge *charge, uint64_t units,
                     struct weir_time now)
{
    struct slot *slot = slot_of(table, charge);
    const struct weir_limit *limit = slot ? &rule_of(table, slot)->limit : NULL;
    if (!limit || limit->kind != charge->rule->limit.kind)
        return;
    struct budget scratch;
    struct budget *budget = open_advanced(table, slot, now, &scratch);
    budget_refund(budget, limit, units, charge->outcome.receipt, budget_clock(limit, now));
    slot_close(slot, budget);
    if (limit->kind != WEIR_CONCURRENT)
        table_touch(table, entry_of(table, charge), true);
}

/* The steady time by which all that an entry holds has expired, or 0. `now` may be that of its last charge.
 */
static uint64_t expires_by(const struct weir_limiter *table, struct entry *entry, struct weir_time now)
{
    uint64_t end_ns = 0;
    if (!entry)
        return 0;
    EACH_SLOT (slot, entry) {
        struct budget scratch;
        const struct weir_limit *limit = &rule_of(table, slot)->limit;
        if (limit->kind == WEIR_FIXED_WINDOW) /* a new calendar can nearly double a window */
            end_ns = MAX(end_ns, now.steady_ns + 2 * limit->period_ns);
        else if (limit->kind != WEIR_CONCURRENT)
            end_ns = MAX(end_ns, budget_idle_at(slot_open(slot, &scratch), limit));
    }
    return end_ns;
}

void overflow_excuse(struct weir_limiter *table, uint64_t subject, struct weir_time now)
{
    const uint64_t end_ns = MAX(expires_by(table, overflow_find(table, subject, false), now),
                                expires_by(table, overflow_find(table, subject, true), now));
    const struct weir_rule *rule = end_ns > now.steady_ns ? rules_intern(&table->rules, &excuse_limit) : NULL;
    struct entry *entry = rule ? table_insert(table, subject, 0, true) : NULL;
    if (!entry)
        return;
    const size_t from_bytes = entry_bytes(entry);
    struct slot *slot = entry_find(entry, &table->rules, rule);
    if (!slot)
        slot = entry_add(entry, &table->rules, rule, &table->memory, true);
    table_reweigh(table, entry, from_bytes);
    if (!slot)
        return;
    slot->at_ns = end_ns;
    table_touch(table, entry, false);
}
