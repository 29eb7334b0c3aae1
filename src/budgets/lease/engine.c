/* An engine's life, and what it does as time passes. */
#include <stdlib.h>

#include "budgets/lease/internal.h"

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
    if (!engine || !(engine->buckets = calloc(buckets, sizeof(struct known_subject *)))) {
        free(engine);
        return NULL;
    }
    engine->settings = *settings;
    engine->bucket_mask = buckets - 1;
    engine->gateways = 1;
    /* A little early, since timers are a little late. */
    engine->stall_timeout.timeout = settings->timeout_ns - settings->timeout_ns / 32;
    /* Each gateway counts tokens up from its own random number, halved so that they never wrap to 0. */
    engine->last_token = settings->gateway >> 1;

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
        subject_free(engine, CONTAINER_OF(link, struct known_subject, by_use));
    assert(engine->memory == 0 && engine->subjects_cut_off == 0);
    state_fini(&engine->scratch);
    state_fini(&engine->spare);
    free((void *)engine->buckets);
    free(engine);
}

void engine_heartbeat(struct engine *engine, struct clock_sample sample, uint64_t gateways)
{
    const struct fleet_clock before = engine->clock;
    fleet_clock_sample(&engine->clock, sample);
    /* The store expires values by its own clock, so a step may have cost some. */
    if (!engine->has_joined || engine->clock.wanted_skew_ns != before.wanted_skew_ns) {
        engine_resync(engine);
        engine->must_save = true;
    }
    engine->has_joined = true;
    engine->has_left = engine->is_winding_down;

    /* After an outage, the first gateway back finds that the store has forgotten the others. */
    gateways = MIN(MAX(gateways, 1), FLEET_MOST_GATEWAYS);
    if (gateways < engine->gateways &&
        (!engine->fewer_since_ns || sample.sent_ns > before.sampled_ns + NS_PER_S))
        engine->fewer_since_ns = sample.received_ns;
    if (gateways < engine->gateways && sample.received_ns - engine->fewer_since_ns < FEWER_BELIEVED_NS)
        return;
    engine->fewer_since_ns = 0;
    engine->must_save |= gateways != engine->gateways;
    engine->gateways = gateways;
}

void engine_set_store_memory(struct engine *engine, uint64_t maxmemory)
{
    engine->store_memory = maxmemory;
}

void engine_miss_heartbeat(struct engine *engine)
{
    engine->trusts_store = engine->has_left = false;
}

void engine_forget(struct engine *engine)
{
    engine->clock.is_guess = true;
    LIST_EACH (link, &engine->by_use) {
        struct known_subject *subject = CONTAINER_OF(link, struct known_subject, by_use);
        if (!subject->active)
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
static void cut_off_late(struct engine *engine, struct active_subject *active)
{
    active->is_late = true;
    active_cut_off(engine, active);
    if (active->swap_stage != SWAP_SENT) {
        list_remove(&active->queue);
        list_append(&engine->due, &active->queue);
    }
}

static void expire_waiters(struct engine *engine)
{
    const uint64_t now_ns = engine->now.steady_ns;
    stall_timeout_tick(&engine->stall_timeout, now_ns);
    for (struct waiter *waiter; (waiter = oldest_waiter(engine)) &&
                                stall_timeout_due(&engine->stall_timeout, waiter->asked_ns) <= now_ns;) {
        /* One that awaits refunds is held up by another gateway, and not by the store. */
        if (waiter->await_until_ns)
            waiter_give_up(engine, waiter);
        else
            cut_off_late(engine, waiter->active);
    }
}

void engine_tick(struct engine *engine, struct weir_time now)
{
    engine_set_time(engine, now);
    const uint64_t now_ns = engine->now.steady_ns;

    expire_waiters(engine);
    if (!list_empty(&engine->paused) && now_ns - engine->unpaused_ns >= PAUSE_NS) {
        engine->unpaused_ns = now_ns;
        for (struct list *queue; (queue = list_shift(&engine->paused));)
            list_append(&engine->due, queue);
    }
    while (!list_empty(&engine->watched)) {
        struct active_subject *active = CONTAINER_OF(engine->watched.next, struct active_subject, watch);
        if (active->watch_ns > now_ns)
            break;
        active_review(engine, active, false);
    }
    engine_resync_some(engine);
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
    const uint64_t deadline_ns =
        waiter ? stall_timeout_next(&engine->stall_timeout, waiter->asked_ns) : WEIR_NEVER;
    uint64_t usual_ns = list_empty(&engine->watched) && !engine->resync_left ? IDLE_TICK_NS : BUSY_TICK_NS;
    if (!list_empty(&engine->paused))
        usual_ns = PAUSE_NS;
    return MIN(usual_ns, deadline_ns - MIN(deadline_ns, now.steady_ns));
}

void engine_refresh(struct engine *engine, uint64_t subject)
{
    const struct known_subject *known = subject_find(engine, subject);
    if (!known || !known->active)
        return;
    known->active->seen_ns = 0;
    EACH_ITEM (struct local_budget, local, known->active->local_budgets)
        local->lease.ends_ns = local->drafted.ends_ns = 0;
}

void engine_wind_down(struct engine *engine)
{
    engine->is_winding_down = true;
    LIST_EACH (link, &engine->watched)
        active_schedule(engine, CONTAINER_OF(link, struct active_subject, watch), true);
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
    stats.budgets.gateways = (uint32_t)engine->gateways;
    stats.is_slow = engine->now.steady_ns < engine->slow_until_ns;
    stats.budgets.is_behind = engine->subjects_cut_off > 0 || !engine->has_joined;
    stats.budgets.failing = stats.budgets.is_behind || stats.is_slow;
    return stats;
}
