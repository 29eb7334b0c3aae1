/* The subjects that a gateway remembers. The store has the truth, so forgetting one costs only a second round
 * trip, or in an outage, the knowledge of what it had spent. */
#include "budgets/lease/internal.h"

#include <stdlib.h>

enum {
    BUSY_ASKS = 6, /* in a term */
    OVERHEAD = 48, /* malloc's, and the bucket's */
    EVICTION_TRIES = 16,
    EXPIRY_TRIES = 64,
};

static struct known_subject **bucket_of(const struct engine *engine, uint64_t id)
{
    return &engine->buckets[id & engine->bucket_mask];
}

struct known_subject *subject_find(const struct engine *engine, uint64_t id)
{
    struct known_subject *subject = *bucket_of(engine, id);
    while (subject && subject->id != id)
        subject = subject->next;
    return subject;
}

static size_t state_weight(const struct shared_state *state)
{
    return state->budgets.cap + state->holdings.cap + state->loans.cap + state->writers.cap;
}

static void occupy(struct engine *engine, struct known_subject *subject, size_t bytes)
{
    occupancy_change(&engine->settings.limiter->occupancy, subject->occupant, subject->occupied, bytes);
    subject->occupied = subject->occupant ? (uint32_t)bytes : 0;
}

void subject_weigh(struct engine *engine, struct known_subject *subject)
{
    const struct active_subject *active = subject->active;
    const size_t idle_weight = sizeof *subject + subject->value_len + OVERHEAD;
    size_t weight = idle_weight;
    if (active)
        weight += sizeof *active + state_weight(&active->view) + state_weight(&active->owed) +
                  state_weight(&active->owed_drafted) + active->local_budgets.cap + active->refunds.cap +
                  active->draft.cap + active->lost.cap;
    engine->memory += weight - subject->weight;
    subject->weight = weight;
    /* A share pays for what lasts: a value in the store, and in an outage what is owed. */
    if (active && active->is_cut_off && active_owes(active))
        occupy(engine, subject, weight);
    else
        occupy(engine, subject, subject->value_len ? idle_weight : 0);
}

void subject_changed(struct engine *engine, struct known_subject *subject, bool at_once)
{
    if (list_empty(&subject->unsaved))
        list_append(&engine->unsaved, &subject->unsaved);
    engine->must_save |= at_once;
}

void active_close(struct engine *engine, struct active_subject *active)
{
    struct known_subject *subject = active->subject;
    if (active->is_cut_off)
        engine->subjects_cut_off--;
    list_remove(&active->queue);
    list_remove(&active->watch);
    state_fini(&active->view);
    state_fini(&active->owed);
    state_fini(&active->owed_drafted);
    buf_fini(&active->local_budgets);
    buf_fini(&active->refunds);
    buf_fini(&active->draft);
    buf_fini(&active->abandoned);
    buf_fini(&active->lost);
    free(active);
    subject->active = NULL;
    subject_weigh(engine, subject);
    /* It is the first to go, or subjects that were given no room would push out the ones that are counted. */
    if (subject->value_len == 0) {
        list_remove(&subject->by_use);
        list_append(engine->by_use.next, &subject->by_use);
    }
}

void subject_free(struct engine *engine, struct known_subject *subject)
{
    if (subject->active)
        active_close(engine, subject->active);
    struct known_subject **link = bucket_of(engine, subject->id);
    while (*link != subject)
        link = &(*link)->next;
    *link = subject->next;
    list_remove(&subject->by_use);
    list_remove(&subject->unsaved);
    occupy(engine, subject, 0);
    engine->memory -= subject->weight;
    engine->stats.budgets.table.subjects--;
    free(subject->value);
    free(subject);
}

/* Frees the subject that was used least lately, if it is idle by `idle_ns`. Otherwise it goes to the back. */
static void evict(struct engine *engine, uint64_t idle_ns)
{
    struct list *oldest = list_shift(&engine->by_use);
    if (!oldest)
        return;
    struct known_subject *subject = CONTAINER_OF(oldest, struct known_subject, by_use);
    if (!subject->active && subject->idle_ns <= idle_ns)
        subject_free(engine, subject);
    else
        list_append(&engine->by_use, oldest);
}

void subjects_expire(struct engine *engine)
{
    for (size_t i = 0; i < MIN(EXPIRY_TRIES, engine->stats.budgets.table.subjects); i++)
        evict(engine, engine->now.steady_ns);
}

/* A subject takes up to twice its weight in the store, and half of that is for keys, records and usage. */
static uint64_t room_in_store(const struct engine *engine)
{
    const uint64_t cap = engine->settings.limiter->memory.most;
    if (!engine->store_memory || engine->subjects_cut_off)
        return cap;
    return MIN(cap, engine->store_memory / 4 / engine->gateways);
}

/* Forgets one of the strangers' subjects that were used least lately. */
static void forget_a_stranger(struct engine *engine)
{
    for (int i = 0; i < EXPIRY_TRIES && !list_empty(&engine->by_use); i++) {
        const struct known_subject *oldest = CONTAINER_OF(engine->by_use.next, struct known_subject, by_use);
        const bool goes = !oldest->active && oldest->occupied && !(oldest->occupant & OCCUPANT_VERIFIED);
        evict(engine, goes ? WEIR_NEVER : engine->now.steady_ns);
        if (goes)
            return;
    }
}

bool subject_has_room(struct engine *engine, const struct waiter *waiter)
{
    bool spends = false, favoured = false;
    EACH_BIT (i, waiter->deciding) {
        const struct weir_charge *charge = &waiter->query->charges[i];
        if (charge_is_forced(charge))
            return true;
        spends |= charge->cost && !(charge->flags & WEIR_PEEK);
        favoured |= charge->flags & CHARGE_FAVOURED;
    }
    if (!spends)
        return true;
    /* Verified callers that have little are never short of room, as the gateway can forget their values. So
     * what they have is not held against the others either. */
    const struct occupancy *occupancy = &engine->settings.limiter->occupancy;
    const bool verified = waiter->query->occupant & OCCUPANT_VERIFIED;
    const enum room room = occupancy_room(occupancy, waiter->query->occupant, favoured,
                                          verified ? occupancy->verified : 0, room_in_store(engine));
    if (room == ROOM_FREE || (room == ROOM_FULL && verified))
        return true;
    /* So is a stranger that has little, unless the store has a cap: what is forgotten here is not counted. */
    if (room == ROOM_FULL && !engine->store_memory && !engine->subjects_cut_off) {
        forget_a_stranger(engine);
        return true;
    }
    subjects_expire(engine); /* its share may be full of idle subjects */
    return false;
}

static bool is_full(const struct engine *engine)
{
    const size_t cap = atomic_load_explicit(&engine->settings.limiter->memory.most, memory_order_relaxed);
    return cap && engine->memory >= cap;
}

bool subjects_make_room(struct engine *engine)
{
    /* In an outage, what a subject has spent is known only here. */
    for (int i = 0; i < EVICTION_TRIES && is_full(engine); i++)
        evict(engine, engine->subjects_cut_off ? engine->now.steady_ns : WEIR_NEVER);
    /* While the store answers, only active subjects are over the cap, and not for long. */
    return !is_full(engine) || !engine->subjects_cut_off;
}

static struct known_subject *subject_new(struct engine *engine, uint64_t id, bool forced)
{
    struct known_subject *subject = subjects_make_room(engine) || forced ? malloc(sizeof *subject) : NULL;
    if (!subject)
        return NULL;

    *subject = (struct known_subject){.next = *bucket_of(engine, id), .id = id};
    *bucket_of(engine, id) = subject;
    list_init(&subject->by_use);
    list_init(&subject->unsaved);
    engine->stats.budgets.table.subjects++;
    return subject;
}

static void active_watch(struct engine *engine, struct active_subject *active)
{
    list_remove(&active->watch);
    list_append(&engine->watched, &active->watch);
    active->watch_ns = engine->now.steady_ns + TERM_NS;
}

void active_review(struct engine *engine, struct active_subject *active, bool wake)
{
    active_watch(engine, active);
    active_schedule(engine, active, wake);
    if (active->swap_stage != SWAP_NONE || !list_empty(&active->queue) || leases_are_held(active) ||
        subject_is_busy(engine, active->subject))
        return;
    assert(list_empty(&active->waiting) && list_empty(&active->drafted) && !active_owes(active));
    active_close(engine, active);
}

struct active_subject *active_open(struct engine *engine, uint64_t id, bool forced)
{
    struct known_subject *subject = subject_find(engine, id);
    if (subject && subject->active)
        return subject->active;
    if (!subject && !(subject = subject_new(engine, id, forced)))
        return NULL;
    list_remove(&subject->by_use);
    list_append(&engine->by_use, &subject->by_use);

    struct active_subject *active = subject->active = malloc(sizeof *active);
    if (active) {
        *active = (struct active_subject){.subject = subject};
        list_init(&active->queue);
        list_init(&active->watch);
        list_init(&active->waiting);
        list_init(&active->drafted);
        active_watch(engine, active);
    }
    subject_weigh(engine, subject);
    return active;
}

void subject_count_ask(const struct engine *engine, struct known_subject *subject)
{
    const uint64_t elapsed_ns = engine->now.steady_ns - subject->counted_ns;
    if (elapsed_ns >= TERM_NS) {
        subject->asks_before = elapsed_ns < 2 * TERM_NS ? subject->asks : 0;
        subject->asks = 0;
        subject->counted_ns = engine->now.steady_ns;
    }
    subject->asks++;
}

bool subject_is_busy(const struct engine *engine, const struct known_subject *subject)
{
    return engine->now.steady_ns - subject->counted_ns < 2 * TERM_NS &&
           MAX(subject->asks, subject->asks_before) >= BUSY_ASKS;
}

bool active_set_value(struct active_subject *active, struct span value)
{
    char *copy = value.len ? span_dup(value) : NULL;
    if (value.len && !copy)
        return false;
    free(active->subject->value);
    active->subject->value = copy;
    active->subject->value_len = value.len;
    active->subject->is_inherited = false;
    active->has_view = false;
    return true;
}

struct shared_state *active_view(struct engine *engine, struct active_subject *active)
{
    struct shared_state *view = &active->view;
    if (!active->has_view)
        state_decode(view, subject_value(active->subject), engine_rules(engine));
    state_advance(view, engine->fleet_now);
    if (!active->has_view && active->is_cut_off) {
        state_absorb(view, &active->owed_drafted, engine->gateways);
        state_absorb(view, &active->owed, engine->gateways);
    }
    active->has_view = true;
    return view;
}
