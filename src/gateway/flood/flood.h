/* Gives a flood only the time that nobody else wants.
 *
 * A loop sends its next request when it has the answer to the last. So while a worker has other callers, it
 * defers the refusals of a caller that is refused again and again (refusals.h), and the loop slows at its
 * source. It is the request that waits and not the connection, which others may share. Each worker has its
 * own state. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "base/list.h"
#include "gateway/flood/fronts.h"
#include "gateway/flood/refusals.h"

enum {
    FLOOD_QUIET_MS = 70,   /* a worker has other callers until this long after the latest one's request */
    FLOOD_DEFER_MS = 600,  /* from a request's arrival to its answer */
    FLOOD_SPREAD_MS = 250, /* up to this much more, so that the answers do not all leave together */
    FLOOD_WHEEL_MS = 1024,
    FLOOD_MOST_DEFERRED = 8192,
    FLOOD_MOST_BYTES = 16 << 20, /* of their heads and bodies */
};

/* Of all workers. */
struct flood_stats {
    _Atomic uint64_t deferred;  /* now */
    _Atomic uint64_t deferrals; /* ever */
};

/* One refusal that waits. */
struct deferral {
    void (*due)(struct deferral *deferral); /* called once it has left the flood */

    /* The flood's. */
    struct list link;
    struct front *front;
    size_t bytes;
};

struct flood {
    uint64_t watch_until_ms; /* admitted requests need no noting after this */
    /* The latest admitted request that was no flood's, and the latest before it of another kind. */
    uint64_t other_kind, other_ms, other_before_ms;

    struct flood_stats *stats;
    size_t count, bytes;
    uint64_t spread;
    uint64_t tick_ms; /* the last that the wheel has passed */
    uint64_t next_tick_ms;
    uv_timer_t ticker;
    struct list hurried; /* due at the ticker's next run */
    struct list wheel[FLOOD_WHEEL_MS];
    struct front fronts[FRONT_SLOTS];
    struct refusals refusals;
};

/* `flood` starts as zeroes. After flood_close the loop must run once more before its memory goes. */
void flood_init(struct flood *flood, uv_loop_t *loop, struct flood_stats *stats);
void flood_close(struct flood *flood);

/* Counts a refusal. Returns its caller if that is a flood, and otherwise NULL. */
struct refusal_count *flood_count_refusal(struct flood *flood, uint64_t id, uint64_t now_ms);

/* Notes work for a request that is no flood's. Requests of one caller under the same limits are of one
 * `kind`, and none waits for its own kind. */
void flood_note_other(struct flood *flood, uint64_t kind, uint64_t now_ms);
bool flood_has_others(const struct flood *flood, uint64_t kind, uint64_t now_ms);

/* When a refusal of a request that came at `began_ms` is due. `retry_ms` is when it might pass instead. */
uint64_t flood_choose_due(struct flood *flood, struct refusal_count *refused, uint64_t began_ms,
                          uint64_t retry_ms, uint64_t now_ms);

static inline bool flood_has_room(const struct flood *flood, size_t bytes)
{
    return flood->count < FLOOD_MOST_DEFERRED && bytes <= FLOOD_MOST_BYTES - flood->bytes;
}

/* The deferral has its `due`, `front` and `bytes`. It is due sooner if the worker falls quiet. */
void flood_add(struct flood *flood, struct deferral *deferral, uint64_t due_ms, uint64_t now_ms);
void flood_remove(struct flood *flood, struct deferral *deferral, uint64_t now_ms);

/* Makes one due as soon as the loop next runs its timers. */
void flood_hurry(struct flood *flood, struct deferral *deferral);

/* Makes all due, and calls them before it returns. */
void flood_release_all(struct flood *flood);
