/* A decision: lock the subjects' shards in order, check every budget, then charge them all or none. */
#include "limiter/outcome.h"
#include "limiter/table.h"

struct place {
    struct entry *entry;
    struct slot *slot; /* NULL for a budget that has no state */
};

struct decision {
    struct weir_limiter *table;
    struct weir_charge *charges;
    size_t count;
    struct weir_time asked, now;
    uint32_t duplicates; /* a bit for each charge that repeats an earlier one's budget */
    uint32_t spending;   /* a bit for each that is to be charged */
    size_t locked;
    uint16_t shards[WEIR_MAX_CHARGES];
    struct place places[WEIR_MAX_CHARGES];
    struct budget scratch;
};

static uint64_t subject_of(const struct weir_charge *charge)
{
    return charge->outcome.overflow ? OVERFLOW_SUBJECT : charge->subject;
}

static bool always_has_room(const struct weir_charge *charge)
{
    return charge->flags & WEIR_RESERVED || charge->outcome.overflow;
}

static void add_shard(struct decision *decision, uint16_t index)
{
    size_t at = 0;
    while (at < decision->locked && decision->shards[at] < index)
        at++;
    if (at < decision->locked && decision->shards[at] == index)
        return;
    for (size_t i = decision->locked++; i > at; i--)
        decision->shards[i] = decision->shards[i - 1];
    decision->shards[at] = index;
}

static void lock(struct decision *decision)
{
    bool uses_calendar = false;
    decision->locked = 0;
    for (size_t i = 0; i < decision->count; i++) {
        add_shard(decision, (uint16_t)shard_index(subject_of(&decision->charges[i])));
        uses_calendar |= decision->charges[i].rule->limit.kind == WEIR_FIXED_WINDOW;
    }

    decision->now = decision->asked;
    for (size_t i = 0; i < decision->locked; i++) {
        struct shard *shard = &decision->table->shards[decision->shards[i]];
        lock_take(&shard->lock);
        decision->now.steady_ns = MAX(decision->now.steady_ns, shard->steady_ns);
    }
    if (uses_calendar)
        decision->now.wall_ns = table_wall(decision->table, decision->now.wall_ns);
}

static void unlock(struct decision *decision)
{
    for (size_t i = 0; i < decision->locked; i++) {
        struct shard *shard = &decision->table->shards[decision->shards[i]];
        shard->steady_ns = decision->now.steady_ns;
        lock_release(&shard->lock);
    }
}

static struct place place_in(struct decision *decision, struct entry *entry, const struct weir_rule *rule)
{
    return (struct place){entry, entry ? entry_find(entry, &decision->table->rules, rule) : NULL};
}

static void find_places(struct decision *decision)
{
    struct entry *entry = NULL;
    for (size_t i = 0; i < decision->count; i++) {
        const uint64_t subject = subject_of(&decision->charges[i]);
        if (!entry || entry->subject != subject)
            entry = table_find(decision->table, subject);
        decision->places[i] = place_in(decision, entry, decision->charges[i].rule);
    }
}

/* The budget at a place, under `rule` and advanced to now. It is good until the next is opened. */
static struct budget *open_budget(struct decision *decision, struct place place, const struct weir_rule *rule)
{
    struct slot *slot = place.slot;
    struct budget *budget = slot_open(slot ? slot : &(struct slot){0}, &decision->scratch);

    if (UNLIKELY(slot && slot->rule != rule->id)) {
        budget_convert(budget, &decision->table->rules.by_id[slot->rule]->limit, &rule->limit, decision->now);
        slot->rule = rule->id;
        slot_close(slot, budget);
        table_touch(decision->table, place.entry, true);
    }
    budget_advance(budget, &rule->limit, budget_clock(&rule->limit, decision->now));
    return budget;
}

/* As open_budget, at a place that has a slot, with room for a charge's mark if that can be had. */
static struct budget *open_to_charge(struct decision *decision, struct place place,
                                     const struct weir_rule *rule, bool forced)
{
    struct budget *budget = open_budget(decision, place, rule);
    if (budget->len < budget->room || !budget_wants_mark(budget, &rule->limit, decision->now.steady_ns))
        return budget;
    slot_close(place.slot, budget);
    slot_widen(place.slot, budget->room * 2 + 1, &decision->table->memory, forced);
    return slot_open(place.slot, &decision->scratch);
}

static void describe(const struct decision *decision, struct weir_charge *charge, const struct budget *budget,
                     const struct weir_limit *limit)
{
    outcome_describe(&charge->outcome, budget, limit, charge_units(limit, charge->cost),
                     budget_clock(limit, decision->now), budget_clock(limit, decision->asked));
}

/* When the ban on a charge's subject ends, or 0 if it is not banned. */
static uint64_t ban_end(struct decision *decision, const struct weir_charge *charge, struct entry *entry)
{
    if (!charge->rule->ban || charge->flags & WEIR_SHADOW)
        return 0;
    const struct slot *slot = place_in(decision, entry, charge->rule->ban).slot;
    const uint64_t end_ns = slot ? slot_open(slot, &decision->scratch)->at_ns : 0;
    return end_ns > decision->now.steady_ns ? end_ns : 0;
}

/* Sets each outcome's `refused` and `banned`. True if the request may pass. */
static bool check(struct decision *decision)
{
    bool allowed = true;
    decision->duplicates = decision->spending = 0;

    for (size_t i = 0; i < decision->count; i++) {
        struct weir_charge *charge = &decision->charges[i];
        if (UNLIKELY(charge_duplicate_of(decision->charges, i) >= 0)) {
            decision->duplicates |= UINT32_C(1) << i;
            continue;
        }
        const struct weir_limit *limit = &charge->rule->limit;
        const uint64_t cost = charge_units(limit, charge->cost);
        const uint64_t now_ns = budget_clock(limit, decision->now);
        const struct budget *budget = open_budget(decision, decision->places[i], charge->rule);
        const bool fits = cost == 0 || budget_fits_at(budget, limit, cost, now_ns) <= now_ns;

        charge->outcome.banned = ban_end(decision, charge, decision->places[i].entry) != 0;
        charge->outcome.refused = !fits || charge->outcome.banned;
        if (charge->outcome.refused)
            allowed &= (charge->flags & WEIR_SHADOW) != 0;
        else if (cost && !(charge->flags & WEIR_PEEK))
            decision->spending |= UINT32_C(1) << i;
    }
    return allowed;
}

/* Finds or makes a slot. Other entries may move, but none is freed. */
static struct place make_place(struct decision *decision, const struct weir_charge *charge,
                               const struct weir_rule *rule)
{
    struct weir_limiter *table = decision->table;
    const bool forced = always_has_room(charge);
    struct place place = place_in(decision, table_insert(table, subject_of(charge), forced), rule);
    if (place.entry && !place.slot)
        place.slot = entry_add(place.entry, &table->rules, rule, &table->memory, forced);
    return place;
}

/* Gives each budget that is to be charged a slot. Returns a charge for which there is no room, or NULL. */
static struct weir_charge *make_places(struct decision *decision)
{
    struct weir_limiter *table = decision->table;
    bool missing = false;

    /* Sweeping comes first, as it would free a slot that was made and not yet charged. */
    for (size_t i = 0; i < decision->count; i++) {
        struct weir_charge *charge = &decision->charges[i];
        if (!(decision->spending >> i & 1) || decision->places[i].slot)
            continue;
        missing = true;
        struct shard *shard = &table->shards[shard_index(subject_of(charge))];
        if (!decision->places[i].entry &&
            !table_make_room(table, shard, decision->now, always_has_room(charge)))
            return charge;
    }
    if (!missing)
        return NULL;
    for (size_t i = 0; i < decision->count; i++) {
        struct weir_charge *charge = &decision->charges[i];
        if (decision->spending >> i & 1 && !make_place(decision, charge, charge->rule).slot)
            return charge;
    }
    find_places(decision);
    return NULL;
}

/* Returns how long the request must wait its turn. */
static uint64_t spend(struct decision *decision, struct weir_charge *charge, struct place place)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t now_ns = budget_clock(limit, decision->now);
    struct budget *budget = open_to_charge(decision, place, charge->rule, always_has_room(charge));
    const bool queues = limit->kind == WEIR_LEAKY_BUCKET && !(charge->flags & WEIR_SHADOW);
    const uint64_t leave_ns = queues ? budget_resets_at(budget, limit, now_ns) : 0;

    charge->outcome.charged = charge_units(limit, charge->cost);
    charge->outcome.receipt = budget_charge(budget, limit, charge->outcome.charged, now_ns);
    slot_close(place.slot, budget);
    if (limit->kind != WEIR_CONCURRENT)
        table_touch(decision->table, place.entry, false);
    describe(decision, charge, budget, limit);
    return leave_ns > now_ns ? leave_ns - decision->asked.steady_ns : 0;
}

static void report(struct decision *decision, struct weir_charge *charge, struct place place)
{
    describe(decision, charge, open_budget(decision, place, charge->rule), &charge->rule->limit);
    if (charge->outcome.banned)
        outcome_ban(&charge->outcome, ban_end(decision, charge, place.entry) - decision->asked.steady_ns);
}

/* Counts a refusal towards a ban. At the memory cap it may go uncounted; the limit itself still holds. */
static void count_offence(struct decision *decision, struct weir_charge *charge)
{
    struct weir_limiter *table = decision->table;
    const struct weir_rule *rule = charge->rule;
    const bool forced = always_has_room(charge);

    struct place place = make_place(decision, charge, rule->offences);
    if (!place.slot)
        return;
    struct budget *offences = open_to_charge(decision, place, rule->offences, forced);
    const bool earned = offence_earns_ban(offences, rule, decision->now.steady_ns);
    slot_close(place.slot, offences);
    table_touch(table, place.entry, earned);
    if (!earned)
        return;

    place = make_place(decision, charge, rule->ban);
    const uint32_t marks = slot_label_marks(MIN(charge->label_len, WEIR_MAX_LABEL));
    if (!place.slot || !slot_widen(place.slot, marks, &table->memory, forced))
        return;
    struct budget *ban = open_budget(decision, place, rule->ban);
    ban_begin(ban, charge, decision->now.steady_ns);
    outcome_ban(&charge->outcome, ban->at_ns - decision->asked.steady_ns);
    charge->outcome.ban_began = true;
    atomic_fetch_add_explicit(&table->bans, 1, memory_order_relaxed);
}

static uint64_t conclude(struct decision *decision, bool allowed)
{
    uint64_t delay_ns = 0;
    for (size_t i = 0; i < decision->count; i++) {
        if (allowed && decision->spending >> i & 1) {
            const uint64_t turn_ns = spend(decision, &decision->charges[i], decision->places[i]);
            delay_ns = MAX(delay_ns, turn_ns);
        } else if (!(decision->duplicates >> i & 1)) {
            report(decision, &decision->charges[i], decision->places[i]);
        }
    }
    if (!allowed)
        for (uint32_t bits = outcomes_offenders(decision->charges, decision->count); bits; bits &= bits - 1)
            count_offence(decision, &decision->charges[__builtin_ctz(bits)]);
    if (UNLIKELY(decision->duplicates))
        outcomes_copy_duplicates(decision->charges, decision->count);
    return delay_ns;
}

static void begin(struct decision *decision, struct weir_limiter *table, struct weir_charge *charges,
                  size_t count, struct weir_time now)
{
    /* Field by field: the rest is large, and is written before it is read. */
    decision->table = table;
    decision->charges = charges;
    decision->count = count;
    decision->asked = now;
    lock(decision);
    find_places(decision);
}

__attribute__((flatten)) struct weir_verdict
weir_decide(struct weir_limiter *limiter, struct weir_charge *charges, size_t count, struct weir_time now)
{
    if (count > WEIR_MAX_CHARGES)
        return (struct weir_verdict){.shown = -1, .retry_ns = WEIR_NEVER};
    for (size_t i = 0; i < count; i++)
        charges[i].outcome = (struct weir_outcome){0};

    for (;;) {
        struct decision decision;
        begin(&decision, limiter, charges, count, now);
        const bool allowed = check(&decision);
        struct weir_charge *homeless = allowed ? make_places(&decision) : NULL;
        const uint64_t delay_ns = homeless ? 0 : conclude(&decision, allowed);
        unlock(&decision);

        if (!homeless) {
            struct weir_verdict verdict = outcomes_verdict(charges, count);
            verdict.delay_ns = delay_ns;
            return verdict;
        }
        if (homeless->outcome.overflow) /* the system itself has no memory */
            return (struct weir_verdict){.shown = -1, .retry_ns = WEIR_SECOND};
        homeless->outcome.overflow = true;
        atomic_fetch_add_explicit(&limiter->overflows, 1, memory_order_relaxed);
    }
}

/* The rate may have changed since the charge was made; the budget stays under the newer rule. */
static void settle(struct decision *decision, struct weir_charge *charge, uint64_t cost)
{
    struct weir_outcome *outcome = &charge->outcome;
    const bool more = cost > outcome->charged;
    const struct place place = more ? make_place(decision, charge, charge->rule) : decision->places[0];
    const struct weir_rule *rule = place.slot ? decision->table->rules.by_id[place.slot->rule] : NULL;
    if (!rule || rule->limit.kind != charge->rule->limit.kind)
        return;

    const struct weir_limit *limit = &rule->limit;
    struct budget *budget = more ? open_to_charge(decision, place, rule, always_has_room(charge))
                                 : open_budget(decision, place, rule);
    outcome_settle(outcome, budget, limit, cost, budget_clock(limit, decision->now));
    slot_close(place.slot, budget);
    if (limit->kind != WEIR_CONCURRENT)
        table_touch(decision->table, place.entry, !more);
    describe(decision, charge, budget, limit);
}

void weir_settle(struct weir_limiter *limiter, struct weir_charge *charge, uint64_t cost,
                 struct weir_time now)
{
    if (!charge_needs_settling(charge, &cost))
        return;
    struct decision decision;
    begin(&decision, limiter, charge, 1, now);
    settle(&decision, charge, cost);
    unlock(&decision);
    charge->outcome.charged = cost;
}
