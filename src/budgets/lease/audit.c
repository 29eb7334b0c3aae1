/* Finding what the store has lost. A node notices a loss when it next swaps that subject, but the caller may
 * go to another node first. So after any sign of a loss, it compares every subject that it remembers. */
#include "budgets/lease/subject.h"

/* A store that keeps losing values, as one that evicts does, is not audited without end. */
#define AUDIT_EVERY_NS (60 * NS_PER_S)

enum { SWAPS_AT_A_TIME = 256, BUCKETS_AT_A_TIME = 1 << 16 };

void engine_audit(struct engine *engine)
{
    engine->audit_left = engine->bucket_mask + 1;
}

void engine_audit_some(struct engine *engine)
{
    size_t busy = engine->swaps_in_flight + engine->works_cut_off;
    for (size_t i = 0; i < BUCKETS_AT_A_TIME && engine->audit_left && busy < SWAPS_AT_A_TIME; i++) {
        engine->audit_left--;
        engine->audit_cursor = (engine->audit_cursor + 1) & engine->bucket_mask;
        for (struct subject *subject = engine->buckets[engine->audit_cursor]; subject;
             subject = subject->next) {
            const bool in_use = subject->idle_ns > engine->local.steady_ns + LEDGER_KEPT_IDLE_NS;
            struct work *work =
                in_use && !engine->is_winding_down ? work_open(engine, subject->id, true) : NULL;
            if (!work)
                continue;
            work->wants_renewal = true;
            work_schedule(engine, work, false);
            busy++;
        }
    }
}

static void note_loss(struct engine *engine, struct work *work)
{
    engine->stats.restored++;
    work->announced_ns = 0;
    if (engine->local.steady_ns - engine->audited_ns >= AUDIT_EVERY_NS) {
        engine->audited_ns = engine->local.steady_ns;
        engine_audit(engine);
    }
}

bool work_see_restored(struct engine *engine, struct work *work, struct ledger *found, struct span value)
{
    struct ledger *seen = &engine->spare;
    /* Until it is written back, it is the lost value that counts, and not the last attempt to restore it. */
    const struct span before = work->lost.len ? buf_span(&work->lost) : subject_value(work->subject);
    const bool is_trusted = work->subject->is_inherited && engine->trusts_store;
    if (is_trusted || !ledger_decode(seen, before, engine_rules(engine)) ||
        !ledger_lacks(found, seen, engine->now)) {
        buf_fini(&work->lost);
        return work_see(work, value);
    }
    if (work->lost.len == 0) {
        buf_add(&work->lost, before);
        note_loss(engine, work);
    }
    struct buf restored = {0};
    ledger_restore(seen, found, engine->now);
    ledger_encode(seen, &restored);
    const bool ok = !restored.failed && !work->lost.failed && work_see(work, buf_span(&restored));
    buf_fini(&restored);
    return ok;
}
