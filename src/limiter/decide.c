/* Decisions on the table in this process: lock the subjects' shards in order, and run limiter/charging.h on
 * their slots. */
#include "limiter/charging.h"
#include "limiter/overflow.h"

struct place {
    struct entry *entry;
    struct slot *slot; /* NULL for a budget that has no state */
};

/* One run of limiter/charging.h, and the part of the table that it has locked. */
struct access {
    struct charging charging;
    struct weir_limiter *table;
    uint32_t occupant;
    size_t locked;
    uint16_t shards[WEIR_MAX_CHARGES];
    struct place places[WEIR_MAX_CHARGES];
    struct budget scratch;
};

static struct access *access_of(struct charging *charging)
{
    return CONTAINER_OF(charging, struct access, charging);
}

/* Whose share pays for a charge's new subject. */
static uint32_t occupant_of(const struct access *access, const struct weir_charge *charge)
{
    return charge_is_forced(charge) ? 0 : access->occupant;
}

static void add_shard(struct access *access, uint16_t index)
{
    size_t at = 0;
    while (at < access->locked && access->shards[at] < index)
        at++;
    if (at < access->locked && access->shards[at] == index)
        return;
    for (size_t i = access->locked++; i > at; i--)
        access->shards[i] = access->shards[i - 1];
    access->shards[at] = index;
}

static void lock(struct access *access)
{
    bool uses_calendar = false;
    access->locked = 0;
    for (size_t i = 0; i < access->charging.count; i++) {
        add_shard(access, (uint16_t)shard_index(access->charging.charges[i].subject));
        uses_calendar |= access->charging.charges[i].rule->limit.kind == WEIR_FIXED_WINDOW;
    }

    for (size_t i = 0; i < access->locked; i++) {
        struct shard *shard = &access->table->shards[access->shards[i]];
        lock_take(&shard->lock);
        access->charging.now.steady_ns = MAX(access->charging.now.steady_ns, shard->steady_ns);
    }
    if (uses_calendar)
        access->charging.now.wall_ns = table_wall(access->table, access->charging.now.wall_ns);
}

static void unlock(struct access *access)
{
    for (size_t i = 0; i < access->locked; i++) {
        struct shard *shard = &access->table->shards[access->shards[i]];
        shard->steady_ns = access->charging.now.steady_ns;
        lock_release(&shard->lock);
    }
}

static struct place place_in(struct access *access, struct entry *entry, const struct weir_rule *rule)
{
    return (struct place){entry, entry ? entry_find(entry, &access->table->rules, rule) : NULL};
}

static void find_places(struct access *access)
{
    struct entry *entry = NULL;
    for (size_t i = 0; i < access->charging.count; i++) {
        const uint64_t subject = access->charging.charges[i].subject;
        if (!entry || entry->subject != subject)
            entry = table_find(access->table, subject);
        access->places[i] = place_in(access, entry, access->charging.charges[i].rule);
    }
}

static __attribute__((noinline)) void align(struct access *access, struct place place,
                                            const struct weir_rule *rule, struct budget *budget)
{
    const uint64_t end_ns = budget->at_ns;
    rule_advance(rule, budget, access->charging.now);
    if (budget->at_ns == end_ns)
        return;
    slot_close(place.slot, budget);
    table_touch(access->table, place.entry, true);
}

/* The budget at a place, under `rule` and advanced to now. It is good until the next is opened. */
static struct budget *open_budget(struct access *access, struct place place, const struct weir_rule *rule)
{
    struct slot *slot = place.slot;
    struct budget *budget = slot_open(slot ? slot : &(struct slot){0}, &access->scratch);

    if (UNLIKELY(slot && slot->rule != rule->id)) {
        rule_convert(rule, budget, access->table->rules.by_id[slot->rule], access->charging.now);
        slot->rule = rule->id;
        slot_close(slot, budget);
        table_touch(access->table, place.entry, true);
    }
    budget_advance(budget, &rule->limit, budget_clock(&rule->limit, access->charging.now));
    if (UNLIKELY(rule->is_variant) && slot)
        align(access, place, rule, budget);
    return budget;
}

static bool widen(struct access *access, struct place place, uint32_t marks, bool forced)
{
    const size_t from_bytes = entry_bytes(place.entry);
    const bool is_wide = slot_widen(place.slot, marks, &access->table->memory, forced);
    table_reweigh(access->table, place.entry, from_bytes);
    return is_wide;
}

/* As open_budget, at a place that has a slot, with room for a charge's mark if that can be had. */
static struct budget *open_to_charge(struct access *access, struct place place, const struct weir_rule *rule,
                                     bool forced)
{
    struct budget *budget = open_budget(access, place, rule);
    if (budget->len < budget->room ||
        !budget_wants_mark(budget, &rule->limit, access->charging.now.steady_ns))
        return budget;
    slot_close(place.slot, budget);
    if (forced || table_room(access->table, table_occupant(access->table, place.entry), false) == ROOM_FREE)
        widen(access, place, budget->room * 2 + 1, forced);
    return slot_open(place.slot, &access->scratch);
}

static bool is_excused(const struct access *access, const struct weir_charge *charge)
{
    return UNLIKELY(overflow_is_in_use(access->table, charge->subject)) &&
           overflow_is_excused(access->table, charge->subject);
}

/* Finds or makes a slot. Other entries may move, but none is freed. */
static struct place make_place(struct access *access, const struct weir_charge *charge,
                               const struct weir_rule *rule)
{
    struct weir_limiter *table = access->table;
    const bool forced = charge_is_forced(charge) || is_excused(access, charge);
    struct entry *entry = table_insert(table, charge->subject, occupant_of(access, charge), forced);
    struct place place = place_in(access, entry, rule);
    if (entry && !place.slot) {
        const size_t from_bytes = entry_bytes(entry);
        place.slot = entry_add(entry, &table->rules, rule, &table->memory, forced);
        table_reweigh(table, entry, from_bytes);
    }
    return place;
}

static enum room room_for(const struct access *access, const struct weir_charge *charge)
{
    if (charge_is_forced(charge))
        return ROOM_FREE;
    return table_room(access->table, access->occupant, charge->flags & CHARGE_FAVOURED);
}

/* For a budget that has no slot. It may sweep the shard, so the places must be found again. */
static bool prepare_place(struct access *access, const struct weir_charge *charge)
{
    struct weir_limiter *table = access->table;
    struct shard *shard = &table->shards[shard_index(charge->subject)];
    const struct entry *entry = table_find(table, charge->subject);
    if (entry && (entry_has_free_slot(entry) || is_excused(access, charge)))
        return true;
    if (room_for(access, charge) != ROOM_FREE) {
        table_sweep_if_due(table, shard, access->charging.now); /* its share may be full of idle budgets */
        return false;
    }
    return entry || table_make_room(table, shard, access->charging.now, charge_is_forced(charge));
}

/* For a budget that has no slot: copies its overflow budget to the scratch. False if that is unspent. */
static bool read_overflow(struct access *access, const struct weir_charge *charge)
{
    return UNLIKELY(overflow_is_in_use(access->table, charge->subject)) &&
           overflow_read(access->table, charge, access->charging.now, &access->scratch);
}

/* Whether the charge's rule needs a total, which its subject has had no room to open. */
static bool lacks_total(struct access *access, const struct weir_charge *charge)
{
    const struct rule_variation *variation = &charge->rule->variation;
    if (!variation->total || variation->total_is_retired)
        return false;
    struct entry *entry = table_find(access->table, charge->subject);
    const struct slot *slot = place_in(access, entry, variation->first_end).slot;
    return !slot || slot_open(slot, &(struct budget){0})->at_ns <= access->charging.now.wall_ns;
}

/* For a budget that has no slot: makes one, which starts from its overflow budget. Requests in flight cannot
 * be copied, since each is released only once, so their subjects get no slot until they have all ended. Nor
 * does one whose total is yet to open, since that would start from the copy, and be billed. */
static struct place start_budget(struct access *access, const struct weir_charge *charge)
{
    const bool inherits = read_overflow(access, charge);
    if (inherits && (charge->rule->limit.kind == WEIR_CONCURRENT || lacks_total(access, charge)))
        return (struct place){0};
    const struct place place = make_place(access, charge, charge->rule);
    if (inherits && place.slot) {
        struct budget *copy = &access->scratch;
        if (copy->len) /* the slot has no room for marks */
            copy->at_ns = copy->marks[0].at_ns;
        slot_close(place.slot, copy);
    }
    return place;
}

/* Whether a charge found no room because of the cap or a share. Otherwise the system itself has no memory. */
static bool has_met_cap(const struct access *access, const struct weir_charge *charge)
{
    enum { SMALL_GROWTH = 64 << 10 };
    const struct memory_cap *memory = &access->table->memory;
    if (charge_is_forced(charge) || memory->most == 0)
        return false;
    return room_for(access, charge) != ROOM_FREE || memory->used + SMALL_GROWTH > memory->most / 2;
}

/* For a charge that got no slot: readies its overflow budget instead, if its caller may have one. */
static __attribute__((noinline)) bool overflows(struct access *access, const struct weir_charge *charge)
{
    const bool is_spent = read_overflow(access, charge);
    if (!is_spent && !has_met_cap(access, charge))
        return false;
    /* With no total, overage could not be billed. */
    const uint64_t included = charge->rule->variation.included;
    const uint64_t units = (is_spent ? access->scratch.units : 0) + charge_units(charge);
    if (included && units > included && lacks_total(access, charge))
        return false;
    if (room_for(access, charge) == ROOM_OVER_SHARE ||
        !overflow_prepare(access->table, charge, access->occupant, access->charging.now))
        return false;
    atomic_fetch_add_explicit(&access->table->overflows, 1, memory_order_relaxed);
    return true;
}

/* Gives each budget that is to be charged a slot, or else an overflow budget. Returns a charge that can have
 * neither, or NULL. */
static struct weir_charge *make_places(struct access *access)
{
    uint32_t missing = 0, without_room = 0;

    /* Sweeping comes first, as it would free a slot that was made and not yet charged. */
    EACH_BIT (i, access->charging.spending) {
        if (access->places[i].slot)
            continue;
        missing |= UINT32_C(1) << i;
        if (!prepare_place(access, &access->charging.charges[i]))
            without_room |= UINT32_C(1) << i;
    }
    if (!missing)
        return NULL;
    EACH_BIT (i, access->charging.spending) {
        struct weir_charge *charge = &access->charging.charges[i];
        /* Even one that had a slot may have lost it to a sweep. */
        if (place_in(access, table_find(access->table, charge->subject), charge->rule).slot)
            continue;
        if ((without_room >> i & 1 || !start_budget(access, charge).slot) && !overflows(access, charge))
            return charge;
    }
    find_places(access);
    return NULL;
}

static struct budget *open_own(struct charging *charging, size_t i, bool to_charge)
{
    struct access *access = access_of(charging);
    struct weir_charge *charge = &charging->charges[i];
    if (!access->places[i].slot && UNLIKELY(overflow_is_in_use(access->table, charge->subject))) {
        const bool is_spent = overflow_read(access->table, charge, charging->now, &access->scratch);
        charge->outcome.overflow = is_spent || to_charge;
        return &access->scratch;
    }
    charge->outcome.overflow = false;
    if (to_charge)
        return open_to_charge(access, access->places[i], charge->rule, charge_is_forced(charge));
    return open_budget(access, access->places[i], charge->rule);
}

static void charge_own(struct charging *charging, size_t i, struct budget *budget)
{
    struct access *access = access_of(charging);
    struct weir_outcome *outcome = &charging->charges[i].outcome;
    const struct weir_limit *limit = &charging->charges[i].rule->limit;
    outcome->receipt =
        rule_charge(charging->charges[i].rule, budget, outcome->charged, budget_clock(limit, charging->now));
    if (UNLIKELY(outcome->overflow)) { /* `budget` is a copy, which is still to be described */
        outcome->receipt =
            overflow_charge(access->table, &charging->charges[i], outcome->charged, charging->now);
        return;
    }
    slot_close(access->places[i].slot, budget);
    if (limit->kind != WEIR_CONCURRENT)
        table_touch(access->table, access->places[i].entry, false);
}

static uint64_t latest_ban(struct charging *charging, size_t i)
{
    struct access *access = access_of(charging);
    const struct slot *slot = place_in(access, access->places[i].entry, charging->charges[i].rule->ban).slot;
    return slot ? slot_open(slot, &access->scratch)->at_ns : 0;
}

/* The charge's own budget is done with by now, so the companion takes over its place. */
static struct budget *open_companion(struct charging *charging, size_t i, const struct weir_rule *rule)
{
    struct access *access = access_of(charging);
    const struct weir_charge *charge = &charging->charges[i];
    /* Favoured, so that filling a share is no way to escape a ban. */
    if (!charge_is_forced(charge) && table_room(access->table, access->occupant, true) != ROOM_FREE &&
        !place_in(access, table_find(access->table, charge->subject), rule).slot)
        return NULL;
    const struct place place = access->places[i] = make_place(access, charge, rule);
    const uint32_t marks =
        rule->limit.kind == BUDGET_BAN ? slot_label_marks(MIN(charge->label_len, WEIR_MAX_LABEL)) : 0;
    if (!place.slot || !widen(access, place, marks, charge_is_forced(charge)))
        return NULL;
    return open_to_charge(access, place, rule, charge_is_forced(charge));
}

static void close_companion(struct charging *charging, size_t i, const struct weir_rule *rule,
                            const struct budget *budget)
{
    struct access *access = access_of(charging);
    slot_close(access->places[i].slot, budget);
    table_touch(access->table, access->places[i].entry, budget_unspent(budget));
    if (rule->limit.kind == BUDGET_BAN)
        atomic_fetch_add_explicit(&access->table->bans, 1, memory_order_relaxed);
}

static const struct charging_ops in_table = {.open = open_own,
                                             .charge = charge_own,
                                             .latest_ban = latest_ban,
                                             .open_companion = open_companion,
                                             .close_companion = close_companion};

static void begin(struct access *access, struct weir_limiter *table, struct weir_charge *charges,
                  size_t count, struct weir_time now, uint32_t occupant)
{
    /* The rest is large, and is written before it is read. */
    access->table = table;
    access->occupant = occupant;
    access->charging =
        (struct charging){.charges = charges, .count = count, .asked = now, .now = now, .allowed = true};
    lock(access);
    find_places(access);
}

__attribute__((flatten)) struct weir_verdict table_decide(struct weir_limiter *table,
                                                          struct weir_charge *charges, size_t count,
                                                          struct weir_time now, uint32_t occupant)
{
    if (count > WEIR_MAX_CHARGES)
        return (struct weir_verdict){.shown = -1, .retry_ns = WEIR_NEVER};
    for (size_t i = 0; i < count; i++)
        charges[i].outcome = (struct weir_outcome){0};

    for (uint32_t without_room = 0;;) {
        struct access access;
        begin(&access, table, charges, count, now, occupant);
        EACH_BIT (i, without_room)
            access.charging.allowed &= !charge_refuses(&charges[i]);
        charging_check(&access.charging, &in_table, all_charges(count) & ~without_room);
        struct weir_charge *homeless = make_places(&access);
        const bool is_capped = homeless && (has_met_cap(&access, homeless) || homeless->outcome.overflow);
        if (!homeless)
            charging_conclude(&access.charging, &in_table);
        unlock(&access);

        if (!homeless) {
            if (UNLIKELY(access.charging.checked != all_charges(count)))
                outcomes_copy_duplicates(charges, count);
            struct weir_verdict verdict = outcomes_verdict(charges, count);
            verdict.delay_ns = access.charging.delay_ns;
            return verdict;
        }
        if (!is_capped)
            return (struct weir_verdict){.shown = -1, .retry_ns = WEIR_SECOND};
        outcome_without_room(homeless);
        without_room |= UINT32_C(1) << (homeless - charges);
        atomic_fetch_add_explicit(&table->overflows, 1, memory_order_relaxed);
    }
}

struct weir_verdict weir_decide(struct weir_limiter *limiter, struct weir_charge *charges, size_t count,
                                struct weir_time now)
{
    return table_decide(limiter, charges, count, now, 0);
}

/* For an access with one charge: another budget of its subject. It is good until the next is opened. */
static const struct budget *open_beside(struct access *access, const struct weir_rule *rule)
{
    struct entry *entry = table_find(access->table, access->charging.charges->subject);
    return open_budget(access, place_in(access, entry, rule), rule);
}

static bool set_beside(struct access *access, const struct weir_rule *rule, uint64_t units, uint64_t end_ns)
{
    struct budget *budget = open_companion(&access->charging, 0, rule);
    if (!budget)
        return false;
    total_set(budget, units, end_ns);
    close_companion(&access->charging, 0, rule, budget);
    return true;
}

struct total_reading table_read_total(struct weir_limiter *table, const struct weir_charge *charge,
                                      struct weir_time now, uint32_t occupant)
{
    const struct weir_rule *rule = charge->rule;
    const struct rule_variation *variation = &rule->variation;
    struct weir_charge copy = {rule, charge->subject, .flags = charge->flags};
    struct access access;
    begin(&access, table, &copy, 1, now, occupant);
    const uint64_t wall_ns = access.charging.now.wall_ns;
    const uint64_t open_end_ns = open_beside(&access, variation->first_end)->at_ns;
    const struct budget *own = open_beside(&access, rule);
    if (total_must_open(rule, open_end_ns, own, wall_ns)) {
        const uint64_t end_ns = total_window_end(rule, own, wall_ns);
        if (set_beside(&access, variation->total, own->units + 1, end_ns))
            set_beside(&access, variation->first_end, end_ns / WEIR_SECOND, end_ns);
    }
    const uint64_t units = open_beside(&access, variation->total)->units;
    const struct total_reading reading =
        total_reading_of(rule, units, open_beside(&access, variation->first_end), wall_ns);
    unlock(&access);
    return reading;
}

static void settle_at_overflow(struct access *access, struct weir_charge *charge, uint64_t cost)
{
    struct weir_outcome *outcome = &charge->outcome;
    const struct weir_time now = access->charging.now;
    if (cost < outcome->charged) {
        /* A copy that the subject has been given since keeps the units: it is never too little. */
        overflow_refund(access->table, charge, outcome->charged - cost, now);
    } else if (overflow_prepare(access->table, charge, 0, now)) {
        overflow_charge(access->table, charge, cost - outcome->charged, now);
        outcome->receipt = WEIR_NEVER;
    }
    const struct weir_limit *limit = &charge->rule->limit;
    const struct budget *budget = &access->scratch;
    find_places(access);
    if (access->places[0].slot && limit->kind != WEIR_CONCURRENT)
        budget = open_budget(access, access->places[0], charge->rule);
    else
        overflow_read(access->table, charge, now, &access->scratch);
    outcome_describe(outcome, budget, limit, cost, budget_clock(limit, now),
                     budget_clock(limit, access->charging.asked));
}

/* The rate may have changed since the charge was made; the budget stays under the newer rule. */
static void settle(struct access *access, struct weir_charge *charge, uint64_t cost)
{
    struct weir_outcome *outcome = &charge->outcome;
    const bool more = cost > outcome->charged;
    struct place place = access->places[0];
    if (more && !place.slot && (!outcome->overflow || is_excused(access, charge)))
        place = start_budget(access, charge);
    if (UNLIKELY(more ? !place.slot : outcome->overflow)) {
        settle_at_overflow(access, charge, cost);
        return;
    }
    const struct weir_rule *rule = place.slot ? access->table->rules.by_id[place.slot->rule] : NULL;
    if (!rule || rule->limit.kind != charge->rule->limit.kind)
        return;

    const struct weir_limit *limit = &rule->limit;
    struct budget *budget = more ? open_to_charge(access, place, rule, charge_is_forced(charge))
                                 : open_budget(access, place, rule);
    const uint64_t now_ns = budget_clock(limit, access->charging.now);
    if (more) {
        /* The extra is spent now, and the rest earlier. No one receipt covers both, so none can be refunded.
         */
        rule_charge(rule->id == charge->rule->id ? charge->rule : rule, budget, cost - outcome->charged,
                    now_ns);
        outcome->receipt = WEIR_NEVER;
    } else {
        budget_refund(budget, limit, outcome->charged - cost, outcome->receipt, now_ns);
    }
    slot_close(place.slot, budget);
    if (limit->kind != WEIR_CONCURRENT)
        table_touch(access->table, place.entry, !more);
    outcome_describe(outcome, budget, limit, cost, now_ns, budget_clock(limit, access->charging.asked));
}

void weir_settle(struct weir_limiter *limiter, struct weir_charge *charge, uint64_t cost,
                 struct weir_time now)
{
    if (!charge_needs_settling(charge, &cost))
        return;
    struct access access;
    begin(&access, limiter, charge, 1, now, 0);
    settle(&access, charge, cost);
    unlock(&access);
    charge->outcome.charged = cost;
}
