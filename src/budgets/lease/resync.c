/* Finding what the store has lost. A gateway notices a loss when it next swaps that subject, but the caller
 * may go to another gateway first. So after any sign of a loss, it compares all of its subjects. */
#include "budgets/lease/internal.h"

/* A store that keeps losing values, as one that evicts does, is not resynced without end. */
#define RESYNC_EVERY_NS (60 * NS_PER_S)

enum { SWAPS_AT_A_TIME = 256, BUCKETS_AT_A_TIME = 1 << 16 };

void engine_resync(struct engine *engine)
{
    engine->resync_left = engine->bucket_mask + 1;
}

void engine_resync_some(struct engine *engine)
{
    size_t busy = engine->swaps_in_flight + engine->subjects_cut_off;
    for (size_t i = 0; i < BUCKETS_AT_A_TIME && engine->resync_left && busy < SWAPS_AT_A_TIME; i++) {
        engine->resync_left--;
        engine->resync_cursor = (engine->resync_cursor + 1) & engine->bucket_mask;
        for (struct known_subject *subject = engine->buckets[engine->resync_cursor]; subject;
             subject = subject->next) {
            const bool in_use = subject->idle_ns > engine->now.steady_ns + STATE_KEPT_IDLE_NS;
            struct active_subject *active =
                in_use && !engine->is_winding_down ? active_open(engine, subject->id, true) : NULL;
            if (!active)
                continue;
            active->wants_renewal = true;
            active_schedule(engine, active, false);
            busy++;
        }
    }
}

static void note_loss(struct engine *engine, struct active_subject *active)
{
    engine->stats.restored++;
    active->announced_ns = 0;
    if (engine->now.steady_ns - engine->resynced_ns >= RESYNC_EVERY_NS) {
        engine->resynced_ns = engine->now.steady_ns;
        engine_resync(engine);
    }
}

bool active_set_or_restore(struct engine *engine, struct active_subject *active, struct shared_state *found,
                           struct span value)
{
    struct shared_state *seen = &engine->spare;
    /* Until it is written back, it is the lost value that counts, and not the last attempt to restore it. */
    const struct span before = active->lost.len ? buf_span(&active->lost) : subject_value(active->subject);
    const bool is_trusted = active->subject->is_inherited && engine->trusts_store;
    if (is_trusted || !state_decode(seen, before, engine_rules(engine)) ||
        !state_lacks(found, seen, engine->fleet_now)) {
        buf_fini(&active->lost);
        return active_set_value(active, value);
    }
    if (active->lost.len == 0) {
        buf_add(&active->lost, before);
        note_loss(engine, active);
    }
    struct buf restored = {0};
    state_restore(seen, found, engine->fleet_now);
    state_encode(seen, &restored);
    const bool ok = !restored.failed && !active->lost.failed && active_set_value(active, buf_span(&restored));
    buf_fini(&restored);
    return ok;
}
