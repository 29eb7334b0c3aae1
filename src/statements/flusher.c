#include "statements/flusher.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/periodic.h"
#include "statements/calendar.h"

enum {
    RESEND_S = 120, /* how much of a shared store's latest past may be lost, and be applied again */
    APPLY_LEAST_MS = 1000,
    APPLY_MOST_MS = 60000,
    RECONNECT_MS = 300,
    PRUNE_EVERY_S = 3600,
};

struct flusher {
    struct statement_source source;
    struct spool *spool;
    struct statement_store *store;
    struct periodic saver, applier;
    _Atomic uint64_t failures;

    struct lock saving;
    struct sums unsaved;
    struct sums later; /* what an export took from the counter while `unsaved` could not be saved */

    struct lock applying;
    uint64_t applied_ns,
        apply_cost_ns; /* when batches were last applied, and the processor time that it took */

    bool saves_fail;     /* the saver's own */
    bool applying_fails; /* the applier's own, as is the next */
    uint64_t next_prune_ns;
};

static bool append_unsaved(struct flusher *flusher, struct error *error)
{
    LOCK_ASSERT_HELD(&flusher->saving);
    if (flusher->unsaved.count && !spool_append(flusher->spool, &flusher->unsaved, error))
        return false;
    if (flusher->unsaved.count && flusher->store->is_shared)
        periodic_wake(&flusher->applier);
    sums_clear(&flusher->unsaved);
    return true;
}

/* Sums that could not be saved stay as they are, and later ones wait in the counter. */
static bool save(struct flusher *flusher, struct error *error)
{
    lock_take(&flusher->saving);
    bool saved = !flusher->unsaved.count || append_unsaved(flusher, error);
    if (saved && flusher->later.count) {
        sums_fini(&flusher->unsaved);
        flusher->unsaved = flusher->later;
        flusher->later = (struct sums){0};
        saved = append_unsaved(flusher, error);
    }
    if (saved) {
        flusher->source.take(flusher->source.context, &flusher->unsaved);
        saved = append_unsaved(flusher, error);
    }
    lock_release(&flusher->saving);
    return saved;
}

static bool apply(struct flusher *flusher, struct error *error)
{
    LOCK_ASSERT_HELD(&flusher->applying);
    const uint64_t began_ns = clock_thread_ns();
    const bool applied = spool_apply(flusher->spool, flusher->store->is_shared ? RESEND_S : 0, error);
    flusher->apply_cost_ns = clock_thread_ns() - began_ns;
    flusher->applied_ns = clock_monotonic_ns();
    return applied;
}

static unsigned save_step(void *context)
{
    struct flusher *flusher = context;
    struct error error;
    const bool saved = save(flusher, &error);
    if (!saved && !flusher->saves_fail)
        log_warn("statements are not being saved, and wait in memory: %s", error.text);
    if (saved && flusher->saves_fail)
        log_info("statements are being saved again");
    flusher->saves_fail = !saved;
    flusher->failures += !saved;
    return FLUSHER_SAVE_MS;
}

/* A month goes once its last day is too old in every time zone. */
static bool prune_some(struct flusher *flusher, struct error *error)
{
    const uint32_t kept_days = STATEMENT_DAYS + 1;
    const uint64_t today = clock_expiry_ns((uint64_t)kept_days * DAY_S * NS_PER_S) / NS_PER_S / DAY_S;
    if (clock_monotonic_ns() < flusher->next_prune_ns || today < kept_days)
        return true;
    char bytes[2 * ROW_MONTH_BYTES];
    struct buf before = {bytes, .cap = sizeof bytes, .fixed = true};
    row_name_add_month(&before, day_split((uint32_t)today - kept_days).month);
    bool found;
    if (!flusher->store->prune(flusher->store, buf_span(&before), &found, error))
        return false;
    if (!found)
        flusher->next_prune_ns = clock_monotonic_ns() + PRUNE_EVERY_S * NS_PER_S;
    return true;
}

/* Applying costs the same for a row whether it sums one request or a thousand, and whoever reads an embedded
 * store applies first. So that is done only as often as takes a five-hundredth of a processor. */
static unsigned apply_step(void *context)
{
    struct flusher *flusher = context;
    struct error error;
    lock_take(&flusher->applying);
    bool applied = apply(flusher, &error);
    const uint64_t pause_ms = flusher->store->is_shared ? 0 : 500 * flusher->apply_cost_ns / NS_PER_MS;
    lock_release(&flusher->applying);
    applied = applied && prune_some(flusher, &error);
    if (!applied && !flusher->applying_fails)
        log_warn("statements are not reaching the store, and wait in data_dir: %s", error.text);
    if (applied && flusher->applying_fails)
        log_info("statements are reaching the store again");
    flusher->applying_fails = !applied;
    flusher->failures += !applied;
    return (unsigned)MIN(MAX(pause_ms, APPLY_LEAST_MS), APPLY_MOST_MS);
}

/* Nothing is saved or applied meanwhile, so each count is in one place. */
static bool export_with_backlog(struct flusher *flusher, const struct statement_query *query,
                                export_sink *sink, void *context, struct error *error)
{
    LOCK_ASSERT_HELD(&flusher->applying);
    struct sums counted = {0}, waiting = {0};
    lock_take(&flusher->saving);
    flusher->source.take(flusher->source.context, &counted);
    bool ok = sums_merge(&flusher->later, &counted) && sums_merge(&waiting, &flusher->unsaved) &&
              sums_merge(&waiting, &flusher->later);
    if (ok)
        ok = backlog_export(flusher->spool, flusher->store, &waiting, query, sink, context, error);
    else
        error_format(error, "out of memory");
    lock_release(&flusher->saving);
    sums_fini(&counted);
    sums_fini(&waiting);
    return ok;
}

bool flusher_export(struct flusher *flusher, bool must, const struct statement_query *query,
                    export_sink *sink, void *context, struct error *error)
{
    if (must)
        flusher->source.wait(flusher->source.wait_context);
    lock_take(&flusher->applying);
    const bool is_due = must || clock_monotonic_ns() - flusher->applied_ns >= 20 * flusher->apply_cost_ns;
    const bool is_behind = is_due && !(save(flusher, error) && apply(flusher, error));
    const bool ok = is_behind && export_with_backlog(flusher, query, sink, context, error);
    lock_release(&flusher->applying);
    return is_behind ? ok : statements_export(flusher->store, query, sink, context, error);
}

bool flusher_catch_up(struct flusher *flusher, struct error *error)
{
    flusher->source.wait(flusher->source.wait_context);
    lock_take(&flusher->applying);
    const bool ok = save(flusher, error) && apply(flusher, error);
    lock_release(&flusher->applying);
    return ok;
}

uint64_t flusher_failures(const struct flusher *flusher)
{
    return flusher->failures;
}

struct flusher *flusher_new(struct statement_source source, struct spool *spool,
                            struct statement_store *store, struct error *error)
{
    struct flusher *flusher = malloc(sizeof *flusher);
    if (flusher) {
        *flusher = (struct flusher){source, spool, store, .saving = LOCK_INIT(LOCK_BATCHES),
                                    .applying = LOCK_INIT(LOCK_APPLYING)};
        if (periodic_start(&flusher->applier, apply_step, flusher) &&
            periodic_start(&flusher->saver, save_step, flusher))
            return flusher;
    }
    error_format(error, "cannot start keeping statements: out of memory or threads");
    flusher_free(flusher);
    return NULL;
}

/* A shared store that has only just come back still counts as down, until its client has reconnected. */
static bool apply_at_stop(struct flusher *flusher, struct error *error)
{
    if (spool_apply(flusher->spool, 0, error))
        return true;
    if (!flusher->store->is_shared)
        return false;
    usleep(RECONNECT_MS * 1000);
    return spool_apply(flusher->spool, 0, error);
}

void flusher_free(struct flusher *flusher)
{
    if (!flusher)
        return;
    struct error error;
    periodic_stop(&flusher->saver);
    if (flusher->applier.running && !save(flusher, &error))
        log_error("the latest statements are lost: %s", error.text);
    periodic_stop(&flusher->applier);
    if (!apply_at_stop(flusher, &error))
        log_warn("the latest statements wait in data_dir for the next start: %s", error.text);
    sums_fini(&flusher->unsaved);
    sums_fini(&flusher->later);
    free(flusher);
}
