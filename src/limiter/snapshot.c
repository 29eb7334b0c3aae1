/* record  = subject (8 bytes), [1, occupant], budget..., 0
 * budget  = 2 * rule id + 1, limit, state    the first time that a snapshot uses the rule
 *         | 2 * rule id, state
 *
 * A part's records follow a header: a subject of 0, the part's number, and how many subjects it held. They
 * come in order of subject, so they would crowd the start of a part that was not sized first.
 */
#include "limiter/snapshot.h"

#include "limiter/overflow.h"

enum { SHORTEST_RECORD = 9, OCCUPANT_TAG = 1 /* no rule has the id 0 */ };

void snapshot_track_changes(struct weir_limiter *limiter)
{
    limiter->tracks_changes = true;
}

void snapshot_begin_record(struct snapshot *snapshot, uint64_t subject)
{
    codec_put_fixed(snapshot->out, subject);
}

bool snapshot_add_budget(struct snapshot *snapshot, const struct weir_rule *rule, const struct budget *budget)
{
    const unsigned id = rule->id;
    if (rule->limit.kind == WEIR_CONCURRENT || budget_unspent(budget))
        return false;

    const bool first_use = !(snapshot->described[id / 64] >> id % 64 & 1);
    snapshot->described[id / 64] |= UINT64_C(1) << id % 64;
    codec_put(snapshot->out, 2 * id + (first_use ? 1 : 0));
    if (first_use)
        codec_put_limit(snapshot->out, &rule->limit);
    codec_put_budget(snapshot->out, budget, &rule->limit);
    return true;
}

void snapshot_end_record(struct snapshot *snapshot)
{
    codec_put(snapshot->out, 0);
}

static bool put_entry(struct snapshot *snapshot, struct entry *entry, uint32_t occupant)
{
    bool is_spent = false;
    snapshot_begin_record(snapshot, entry->subject);
    if (occupant) {
        codec_put(snapshot->out, OCCUPANT_TAG);
        codec_put(snapshot->out, occupant);
    }
    EACH_SLOT (slot, entry) {
        struct budget scratch;
        is_spent |= snapshot_add_budget(snapshot, snapshot->limiter->rules.by_id[slot->rule],
                                        slot_open(slot, &scratch));
    }
    snapshot_end_record(snapshot);
    return is_spent;
}

static bool take_entry(struct snapshot *snapshot, struct entry *entry)
{
    const bool is_spent = put_entry(snapshot, entry, table_occupant(snapshot->limiter, entry));
    entry->slots[0].changed = entry->slots[0].undone = false;
    return is_spent;
}

static void put_part_header(struct snapshot *snapshot, size_t part)
{
    codec_put_fixed(snapshot->out, 0);
    codec_put(snapshot->out, part);
    codec_put(snapshot->out, snapshot->limiter->shards[part].count);
}

static void put_changed_range(struct snapshot *snapshot, size_t part, size_t range)
{
    const struct shard *shard = &snapshot->limiter->shards[part];
    const int rest_bits = 64 - SHARD_BITS - RANGE_BITS;
    const uint64_t first = (part << RANGE_BITS | range) << rest_bits;
    const uint64_t last = first | ((UINT64_C(1) << rest_bits) - 1);
    struct entry *entries = shard_entries(shard);
    const size_t last_home = shard_home(shard, last);

    for (size_t i = shard_home(shard, first); i < shard->capacity && entries[i].subject <= last; i++) {
        if (entries[i].slots[0].changed)
            take_entry(snapshot, &entries[i]);
        else if (!entries[i].subject && i >= last_home)
            break;
    }
}

void snapshot_add_changes(struct snapshot *snapshot)
{
    for (size_t part = 0; part < WEIR_PARTS; part++) {
        struct shard *shard = table_lock(snapshot->limiter, part, &(struct weir_time){0});
        bool has_header = false;
        for (size_t word = 0; word < COUNT_OF(shard->changed); word++) {
            for (; shard->changed[word]; shard->changed[word] &= shard->changed[word] - 1) {
                if (!has_header)
                    put_part_header(snapshot, part);
                has_header = true;
                put_changed_range(snapshot, part, word * 64 + (size_t)__builtin_ctzll(shard->changed[word]));
            }
        }
        lock_release(&shard->lock);
    }
}

size_t snapshot_add_part(struct snapshot *snapshot, size_t part)
{
    size_t spent = 0;
    struct shard *shard = table_lock(snapshot->limiter, part, &(struct weir_time){0});
    if (shard->count)
        put_part_header(snapshot, part);
    for (size_t i = 0; i < shard->capacity; i++)
        if (shard_entries(shard)[i].subject)
            spent += take_entry(snapshot, &shard_entries(shard)[i]);
    lock_release(&shard->lock);
    return spent;
}

void snapshot_add_subject(struct snapshot *snapshot, uint64_t subject)
{
    struct shard *shard = table_lock(snapshot->limiter, shard_index(subject), &(struct weir_time){0});
    struct entry *entry = table_find(snapshot->limiter, subject);
    if (entry)
        put_entry(snapshot, entry, table_occupant(snapshot->limiter, entry));
    else
        put_entry(snapshot, &(struct entry){.subject = subject}, 0);
    for (int verified = 0; verified < 2 && shard->overflow_entries; verified++) {
        struct entry *overflow = overflow_find(snapshot->limiter, subject, verified);
        if (overflow)
            put_entry(snapshot, overflow, table_occupant(snapshot->limiter, overflow));
    }
    lock_release(&shard->lock);
}

static uint64_t shifted(uint64_t at_ns, uint64_t from_ns, uint64_t to_ns)
{
    const __int128 moved_ns = (__int128)at_ns - from_ns + to_ns;
    return (uint64_t)MIN(MAX(moved_ns, 1), (__int128)CODEC_LATEST_NS);
}

void snapshot_shift(struct budget *budget, const struct weir_limit *limit, uint64_t from_ns, uint64_t to_ns)
{
    if (limit->kind == WEIR_FIXED_WINDOW || limit->kind == WEIR_CONCURRENT || budget_unspent(budget))
        return;
    budget->at_ns = shifted(budget->at_ns, from_ns, to_ns);
    for (uint32_t i = 0; limit->kind == WEIR_SLIDING_WINDOW && i < budget->len; i++)
        budget->marks[i].at_ns = shifted(budget->marks[i].at_ns, from_ns, to_ns);
}

/* The time away is the lesser of what the two clocks say, since either may have been set forward. If one went
 * backwards, no time has passed. */
static void bring_to_present(const struct snapshot_loader *loader, struct budget *budget,
                             const struct weir_limit *limit)
{
    const uint64_t away_ns = MIN(loader->now.wall_ns - MIN(loader->saved.wall_ns, loader->now.wall_ns),
                                 loader->now.steady_ns - MIN(loader->saved.steady_ns, loader->now.steady_ns));
    snapshot_shift(budget, limit, loader->saved.steady_ns + away_ns, loader->now.steady_ns);
    /* A clock that was once far ahead must not hold a window shut until it gets there again. */
    const uint64_t wall_ns = loader->now.wall_ns, end_ns = budget->at_ns;
    if (limit->kind == WEIR_FIXED_WINDOW && end_ns > wall_ns &&
        (loader->saved.wall_ns > wall_ns || end_ns - wall_ns > 2 * limit->period_ns))
        budget->at_ns = MIN(end_ns, calendar_move(limit, end_ns, loader->saved.wall_ns, wall_ns));
    budget_advance(budget, limit, budget_clock(limit, loader->now));
}

static bool keep(struct weir_limiter *table, uint64_t subject, const struct weir_rule *rule,
                 const struct budget *budget)
{
    struct entry *entry = table_insert(table, subject, 0, true);
    if (!entry || entry_find(entry, &table->rules, rule))
        return false;
    struct slot *slot = entry_add(entry, &table->rules, rule, &table->memory, true);
    const uint32_t marks = rule->limit.kind == BUDGET_BAN ? slot_label_marks(budget->len) : budget->len;
    if (!slot || !slot_widen(slot, marks, &table->memory, true))
        return false;

    slot_close(slot, budget);
    if (slot->has_log) {
        memcpy(slot->log, budget, offsetof(struct budget, marks) + marks * sizeof *budget->marks);
        slot->log->room = marks;
    }
    return true;
}

static bool wants_part(const struct snapshot_loader *loader, size_t part)
{
    return loader->slices == 0 || part % loader->slices == loader->slice;
}

static bool load_record(struct snapshot_loader *loader, struct reader *reader, uint64_t subject)
{
    struct weir_limiter *table = loader->limiter;
    struct entry *known = table_find(table, subject);
    if (known) {
        table_hand_over(table, known, 0);
        entry_prune(known, &table->rules, &table->memory, NULL);
    }

    if (subject_is_overflow(subject)) /* a reset takes its shard's time, and may come before any charge */
        table->shards[shard_index(subject)].steady_ns = loader->now.steady_ns;

    uint32_t occupant = 0;
    for (uint64_t tag; (tag = codec_get(reader, 2 * WEIR_MAX_RULES + 1)) != 0;) {
        if (tag == OCCUPANT_TAG) {
            occupant = (uint32_t)codec_get(reader, 2 * OCCUPANT_VERIFIED - 1);
            continue;
        }
        if (tag % 2)
            loader->rules[tag / 2] = codec_get_rule(reader, &table->rules);
        const struct weir_rule *rule = loader->rules[tag / 2];
        if (!rule || rule->limit.kind == WEIR_CONCURRENT)
            return false;

        struct budget budget;
        codec_get_budget(reader, &budget, &rule->limit);
        if (!wants_part(loader, shard_index(subject)))
            continue;
        bring_to_present(loader, &budget, &rule->limit);
        const bool wanted =
            !budget_unspent(&budget) && (!loader->only_bans || rule->limit.kind == BUDGET_BAN);
        if (wanted && !keep(table, subject, rule, &budget))
            return false;
    }
    struct entry *loaded = occupant ? table_find(table, subject) : NULL;
    if (loaded)
        table_hand_over(table, loaded, occupant);
    return true;
}

static bool load_part_header(struct snapshot_loader *loader, struct reader *reader)
{
    const size_t part = codec_get(reader, WEIR_PARTS - 1);
    struct shard *shard = &loader->limiter->shards[part];
    const size_t held = codec_get(reader, UINT32_MAX);
    const size_t expected = MIN(held, shard->count + reader->rest.len / SHORTEST_RECORD);
    return loader->only_bans || !wants_part(loader, part) || table_reserve(loader->limiter, shard, expected);
}

bool snapshot_load(struct snapshot_loader *loader, struct span bytes)
{
    struct reader reader = {.rest = bytes};
    while (reader.rest.len) {
        const uint64_t subject = codec_get_fixed(&reader);
        if (!(subject ? load_record(loader, &reader, subject) : load_part_header(loader, &reader)))
            return false;
    }
    return !reader.failed;
}
