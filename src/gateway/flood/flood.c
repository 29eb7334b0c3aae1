#include "gateway/flood/flood.h"

#include <assert.h>
#include <weir/limiter.h>

#include "base/clock.h"

enum {
    WATCH_MS = 2000,
    /* Most refusals are due at a multiple of this, and the ticker runs at least as often. A wait for a timer
     * that is only a millisecond off costs every turn of the loop more. */
    STEP_MS = 32,
};

_Static_assert(FLOOD_DEFER_MS + FLOOD_SPREAD_MS < FLOOD_WHEEL_MS, "no deferral goes round the wheel");

void flood_init(struct flood *flood, uv_loop_t *loop, struct flood_stats *stats)
{
    flood->stats = stats;
    uv_timer_init(loop, &flood->ticker);
    list_init(&flood->hurried);
    for (size_t i = 0; i < FLOOD_WHEEL_MS; i++)
        list_init(&flood->wheel[i]);
}

void flood_close(struct flood *flood)
{
    assert(flood->count == 0 && flood->bytes == 0);
    uv_close((uv_handle_t *)&flood->ticker, NULL);
}

/* Who is refused, and who else is there */

struct refusal_count *flood_count_refusal(struct flood *flood, uint64_t id, uint64_t now_ms)
{
    struct refusal_count *refused = refusals_add(&flood->refusals, id, now_ms);
    if (refusals_exceed(refused, REFUSALS_ALLOWED / 2, now_ms))
        flood->watch_until_ms = now_ms + WATCH_MS;
    return refusals_exceed(refused, REFUSALS_ALLOWED, now_ms) ? refused : NULL;
}

void flood_note_other(struct flood *flood, uint64_t kind, uint64_t now_ms)
{
    if (kind != flood->other_kind)
        flood->other_before_ms = flood->other_ms;
    flood->other_kind = kind;
    flood->other_ms = now_ms;
}

bool flood_has_others(const struct flood *flood, uint64_t kind, uint64_t now_ms)
{
    return now_ms < (kind == flood->other_kind ? flood->other_before_ms : flood->other_ms) + FLOOD_QUIET_MS;
}

/* One request at a time is due as soon as its budget has room, so that the caller still gets all of that. */
uint64_t flood_choose_due(struct flood *flood, struct refusal_count *refused, uint64_t began_ms,
                          uint64_t retry_ms, uint64_t now_ms)
{
    const uint64_t stride_ms = 97; /* a prime, so that it reaches every value */
    flood->spread += stride_ms;
    const uint64_t due_ms =
        divide_up(began_ms + FLOOD_DEFER_MS + flood->spread % (FLOOD_SPREAD_MS - STEP_MS), STEP_MS) * STEP_MS;
    if (retry_ms >= due_ms || refused->retry_ms > now_ms)
        return due_ms;
    refused->retry_ms = retry_ms;
    return retry_ms;
}

/* The wait */

static void release(struct flood *flood, struct list *list, uint64_t now_ms)
{
    struct list due;
    list_move(&due, list);
    while (!list_empty(&due)) {
        struct deferral *deferral = CONTAINER_OF(due.next, struct deferral, link);
        flood_remove(flood, deferral, now_ms);
        deferral->due(deferral);
    }
}

void flood_release_all(struct flood *flood)
{
    const uint64_t now_ms = weir_now().steady_ns / NS_PER_MS;
    release(flood, &flood->hurried, now_ms);
    for (size_t i = 0; flood->count && i < FLOOD_WHEEL_MS; i++)
        release(flood, &flood->wheel[i], now_ms);
}

static void tick(uv_timer_t *ticker);

static void tick_by(struct flood *flood, uint64_t at_ms, uint64_t now_ms)
{
    if (uv_is_active((uv_handle_t *)&flood->ticker) && flood->next_tick_ms <= at_ms)
        return;
    flood->next_tick_ms = at_ms;
    uv_timer_start(&flood->ticker, tick, at_ms - MIN(at_ms, now_ms), 0);
}

static void tick(uv_timer_t *ticker)
{
    struct flood *flood = CONTAINER_OF(ticker, struct flood, ticker);
    const uint64_t now_ms = weir_now().steady_ns / NS_PER_MS;
    release(flood, &flood->hurried, now_ms);
    while (flood->count && flood->tick_ms < now_ms)
        release(flood, &flood->wheel[++flood->tick_ms % FLOOD_WHEEL_MS], now_ms);
    if (now_ms >= flood->other_ms + FLOOD_QUIET_MS)
        flood_release_all(flood);
    if (flood->count == 0)
        return;
    const uint64_t last_ms = MIN(now_ms + STEP_MS, flood->other_ms + FLOOD_QUIET_MS);
    uint64_t next_ms = now_ms + 1;
    while (next_ms < last_ms && list_empty(&flood->wheel[next_ms % FLOOD_WHEEL_MS]))
        next_ms++;
    tick_by(flood, next_ms, now_ms);
}

void flood_add(struct flood *flood, struct deferral *deferral, uint64_t due_ms, uint64_t now_ms)
{
    assert(flood_has_room(flood, deferral->bytes));
    if (flood->count++ == 0)
        flood->tick_ms = now_ms;
    due_ms = MAX(due_ms, flood->tick_ms + 1);
    tick_by(flood, MIN(due_ms, now_ms + STEP_MS), now_ms);
    flood->bytes += deferral->bytes;
    front_note_deferred(deferral->front);
    list_append(&flood->wheel[due_ms % FLOOD_WHEEL_MS], &deferral->link);
    atomic_fetch_add_explicit(&flood->stats->deferred, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&flood->stats->deferrals, 1, memory_order_relaxed);
}

void flood_remove(struct flood *flood, struct deferral *deferral, uint64_t now_ms)
{
    assert(flood->count > 0 && flood->bytes >= deferral->bytes);
    if (--flood->count == 0)
        uv_timer_stop(&flood->ticker);
    flood->bytes -= deferral->bytes;
    front_note_answered(deferral->front, now_ms);
    list_remove(&deferral->link);
    atomic_fetch_sub_explicit(&flood->stats->deferred, 1, memory_order_relaxed);
}

void flood_hurry(struct flood *flood, struct deferral *deferral)
{
    list_remove(&deferral->link);
    list_append(&flood->hurried, &deferral->link);
    tick_by(flood, 0, 0);
}
