/* An engine's life, and what it does as time passes. */
#include <stdlib.h>

#include "budgets/lease/subject.h"

#define PAUSE_NS NS_PER_MS
#define BUSY_TICK_NS (10 * NS_PER_MS) /* renewals gather for this long, and share a command */
#define IDLE_TICK_NS (100 * NS_PER_MS)
#define PROBE_EVERY_NS (50 * NS_PER_MS)
#define FEWER_BELIEVED_NS (2 * NS_PER_S)

enum {
    BYTES_PER_BUCKET = 512,
    FEWEST_BUCKETS = 1 << 10,
    MOST_BUCKETS = 1 << 24,
    PROBES = 4,
};

struct engine *engine_new(const struct engine_settings *settings)
{
    size_t buckets = FEWEST_BUCKETS;
    while (buckets < MOST_BUCKETS && buckets * BYTES_PER_BUCKET < settings->limiter->memory.most)
        buckets *= 2;

    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine || !(engine->buckets = calloc(buckets, sizeof(struct subject *)))) {
        free(engine);
        return NULL;
    }
    engine->settings = *settings;
    engine->bucket_mask = buckets - 1;
    engine->nodes = 1;
    /* A little early, since timers are a little late. */
    engine->vigil.timeout = settings->timeout_ns - settings->timeout_ns / 32;
    /* Nodes count up from random places that are far apart, and never reach 0. */
    engine->last_token = settings->node >> 1;

    struct list *const lists[] = {&engine->by_use,  &engine->due,     &engine->paused, &engine->cut_off,
                                  &engine->watched, &engine->waiters, &engine->unsaved};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    return engine;
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    LIST_EACH (link, &engine->by_use)
        subject_free(engine, CONTAINER_OF(link, struct subject, by_use));
    ledger_fini(&engine->scratch);
    ledger_fini(&engine->spare);
    free((void *)engine->buckets);
    free(engine);
}

void engine_heartbeat(struct engine *engine, struct clock_sample sample, uint64_t nodes)
{
    const struct fleet_clock before = engine->clock;
    fleet_clock_sample(&engine->clock, sample);
    /* The store expires values by its own clock, so a step may have cost some. */
    if (!engine->has_met || engine->clock.wanted_skew_ns != before.wanted_skew_ns) {
        engine_audit(engine);
        engine->must_save = true;
    }
    engine->has_met = true;
    engine->has_left = engine->is_winding_down;

    /* After an outage, the first node back finds that the store has forgotten the others. */
    nodes = MIN(MAX(nodes, 1), FLEET_MOST_NODES);
    if (nodes < engine->nodes && (!engine->fewer_since_ns || sample.sent_ns > before.sampled_ns + NS_PER_S))
        engine->fewer_since_ns = sample.received_ns;
    if (nodes < engine->nodes && sample.received_ns - engine->fewer_since_ns < FEWER_BELIEVED_NS)
        return;
    engine->fewer_since_ns = 0;
    engine->must_save |= nodes != engine->nodes;
    engine->nodes = nodes;
}

void engine_miss_heartbeat(struct engine *engine)
{
    engine->trusts_store = engine->has_left = false;
}

void engine_forget(struct engine *engine)
{
    engine->clock.is_guess = true;
    LIST_EACH (link, &engine->by_use) {
        struct subject *subject = CONTAINER_OF(link, struct subject, by_use);
        if (!subject->work)
            subject_free(engine, subject);
    }
}

const struct fleet_clock *engine_clock(const struct engine *engine)
{
    return &engine->clock;
}

static struct waiter *oldest_waiter(const struct engine *engine)
{
    return list_empty(&engine->waiters) ? NULL : CONTAINER_OF(engine->waiters.next, struct waiter, by_age);
}

/* A store that is too slow is down, for this subject, until its next answer. */
static void cut_off_late(struct engine *engine, struct work *work)
{
    work->is_late = true;
    work_cut_off(engine, work);
    if (work->state != SWAP_SENT) {
        list_remove(&work->turn);
        list_append(&engine->due, &work->turn);
    }
}

static void expire_waiters(struct engine *engine)
{
    const uint64_t now_ns = engine->local.steady_ns;
    vigil_look(&engine->vigil, now_ns);
    for (struct waiter *waiter;
         (waiter = oldest_waiter(engine)) && vigil_due(&engine->vigil, waiter->asked_ns) <= now_ns;) {
        /* The store has answered one that is patient. It waits for another node. */
        if (waiter->patient_until_ns)
            waiter_give_up(engine, waiter);
        else
            cut_off_late(engine, waiter->work);
    }
}

static void tend(struct engine *engine, struct work *work)
{
    work_watch(engine, work);
    work_schedule(engine, work, false);
    if (work->state == SWAP_NONE && list_empty(&work->turn) && !stakes_are_held(work) &&
        !subject_is_busy(engine, work->subject))
        work_close(engine, work);
}

void engine_tick(struct engine *engine, struct weir_time now)
{
    engine_set_time(engine, now);
    const uint64_t now_ns = engine->local.steady_ns;

    expire_waiters(engine);
    if (!list_empty(&engine->paused) && now_ns - engine->unpaused_ns >= PAUSE_NS) {
        engine->unpaused_ns = now_ns;
        for (struct list *turn; (turn = list_shift(&engine->paused));)
            list_append(&engine->due, turn);
    }
    while (!list_empty(&engine->watched)) {
        struct work *work = CONTAINER_OF(engine->watched.next, struct work, watch);
        if (work->watch_ns > now_ns)
            break;
        tend(engine, work);
    }
    engine_audit_some(engine);
    if (now_ns - engine->probed_ns >= PROBE_EVERY_NS) {
        engine->probed_ns = now_ns;
        for (int i = 0; i < PROBES; i++)
            engine_probe(engine);
        subjects_expire(engine);
    }
}

uint64_t engine_rest_ns(const struct engine *engine, struct weir_time now)
{
    const struct waiter *waiter = oldest_waiter(engine);
    const uint64_t deadline_ns = waiter ? vigil_next(&engine->vigil, waiter->asked_ns) : WEIR_NEVER;
    const uint64_t usual_ns = !list_empty(&engine->paused)                          ? PAUSE_NS
                              : !list_empty(&engine->watched) || engine->audit_left ? BUSY_TICK_NS
                                                                                    : IDLE_TICK_NS;
    return MIN(usual_ns, deadline_ns - MIN(deadline_ns, now.steady_ns));
}

void engine_refresh(struct engine *engine, uint64_t subject)
{
    const struct subject *known = subject_find(engine, subject);
    if (!known || !known->work)
        return;
    known->work->seen_ns = 0;
    EACH_ITEM (struct stake, stake, known->work->stakes)
        stake->lease.ends_ns = stake->drafted.ends_ns = 0;
}

void engine_wind_down(struct engine *engine)
{
    engine->is_winding_down = true;
    LIST_EACH (link, &engine->watched)
        work_schedule(engine, CONTAINER_OF(link, struct work, watch), true);
    engine_probe(engine);
}

bool engine_is_swapping(const struct engine *engine)
{
    return engine->swaps_in_flight || !list_empty(&engine->due) || !list_empty(&engine->paused);
}

struct engine_stats engine_stats(const struct engine *engine)
{
    struct engine_stats stats = engine->stats;
    stats.budgets.table.memory = engine->memory;
    stats.is_slow = engine->local.steady_ns < engine->slow_until_ns;
    stats.budgets.failing = engine->works_cut_off > 0 || stats.is_slow || !engine->has_met;
    return stats;
}
