#include "statements/keeper.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/periodic.h"
#include "statements/calendar.h"

enum {
    RESEND_S = 120, /* how much of a shared store's latest past may be lost, and be posted again */
    POST_LEAST_MS = 1000,
    POST_MOST_MS = 60000,
    PRUNE_EVERY_S = 3600,
};

struct keeper {
    struct statement_source source;
    struct spool *spool;
    struct ledger *ledger;
    struct periodic saver, poster;
    _Atomic uint64_t failures;

    struct lock saving;
    struct sums unsaved;

    struct lock posting;
    uint64_t posted_ns, post_cost_ns; /* when the last posting ended, and the processor time that it took */

    bool saves_fail; /* the saver's own */
    bool posts_fail; /* the poster's own, as is the next */
    uint64_t next_prune_ns;
};

static bool append_unsaved(struct keeper *keeper, struct error *error)
{
    LOCK_ASSERT_HELD(&keeper->saving);
    if (keeper->unsaved.count && !spool_append(keeper->spool, &keeper->unsaved, error))
        return false;
    if (keeper->unsaved.count && keeper->ledger->is_shared)
        periodic_wake(&keeper->poster);
    sums_clear(&keeper->unsaved);
    return true;
}

/* Sums that could not be saved stay as they are, and later ones wait in the tally. */
static bool save(struct keeper *keeper, struct error *error)
{
    lock_take(&keeper->saving);
    bool saved = !keeper->unsaved.count || append_unsaved(keeper, error);
    if (saved) {
        keeper->source.take(keeper->source.context, &keeper->unsaved);
        saved = append_unsaved(keeper, error);
    }
    lock_release(&keeper->saving);
    return saved;
}

static bool post(struct keeper *keeper, struct error *error)
{
    LOCK_ASSERT_HELD(&keeper->posting);
    const uint64_t began_ns = clock_thread_ns();
    const bool posted = spool_post(keeper->spool, keeper->ledger->is_shared ? RESEND_S : 0, error);
    keeper->post_cost_ns = clock_thread_ns() - began_ns;
    keeper->posted_ns = clock_monotonic_ns();
    return posted;
}

static unsigned save_step(void *context)
{
    struct keeper *keeper = context;
    struct error error;
    const bool saved = save(keeper, &error);
    if (!saved && !keeper->saves_fail)
        log_warn("statements are not being saved, and wait in memory: %s", error.text);
    if (saved && keeper->saves_fail)
        log_info("statements are being saved again");
    keeper->saves_fail = !saved;
    keeper->failures += !saved;
    return KEEPER_SAVE_MS;
}

/* A month goes once its last day is too old in every time zone. */
static bool prune_some(struct keeper *keeper, struct error *error)
{
    const uint32_t kept_days = STATEMENT_DAYS + 1;
    const uint64_t today = clock_expiry_ns((uint64_t)kept_days * DAY_S * NS_PER_S) / NS_PER_S / DAY_S;
    if (clock_monotonic_ns() < keeper->next_prune_ns || today < kept_days)
        return true;
    char bytes[2 * ROW_MONTH_BYTES];
    struct buf before = {bytes, .cap = sizeof bytes, .fixed = true};
    row_name_add_month(&before, day_split((uint32_t)today - kept_days).month);
    bool found;
    if (!keeper->ledger->prune(keeper->ledger, buf_span(&before), &found, error))
        return false;
    if (!found)
        keeper->next_prune_ns = clock_monotonic_ns() + PRUNE_EVERY_S * NS_PER_S;
    return true;
}

/* Posting costs the same for a row whether it sums one request or a thousand, and whoever reads an embedded
 * ledger posts first. So that is done only as often as takes a five-hundredth of a processor. */
static unsigned post_step(void *context)
{
    struct keeper *keeper = context;
    struct error error;
    lock_take(&keeper->posting);
    bool posted = post(keeper, &error);
    const uint64_t pause_ms = keeper->ledger->is_shared ? 0 : 500 * keeper->post_cost_ns / NS_PER_MS;
    lock_release(&keeper->posting);
    posted = posted && prune_some(keeper, &error);
    if (!posted && !keeper->posts_fail)
        log_warn("statements are not reaching the store, and wait in data_dir: %s", error.text);
    if (posted && keeper->posts_fail)
        log_info("statements are reaching the store again");
    keeper->posts_fail = !posted;
    keeper->failures += !posted;
    return (unsigned)MIN(MAX(pause_ms, POST_LEAST_MS), POST_MOST_MS);
}

bool keeper_catch_up(struct keeper *keeper, bool must, struct error *error)
{
    lock_take(&keeper->posting);
    const bool is_due = must || clock_monotonic_ns() - keeper->posted_ns >= 20 * keeper->post_cost_ns;
    const bool ok = !is_due || (save(keeper, error) && post(keeper, error));
    lock_release(&keeper->posting);
    return ok;
}

uint64_t keeper_failures(const struct keeper *keeper)
{
    return keeper->failures;
}

struct keeper *keeper_new(struct statement_source source, struct spool *spool, struct ledger *ledger,
                          struct error *error)
{
    struct keeper *keeper = malloc(sizeof *keeper);
    if (keeper) {
        *keeper = (struct keeper){source, spool, ledger, .saving = LOCK_INIT(LOCK_BATCHES),
                                  .posting = LOCK_INIT(LOCK_POSTING)};
        if (periodic_start(&keeper->poster, post_step, keeper) &&
            periodic_start(&keeper->saver, save_step, keeper))
            return keeper;
    }
    error_format(error, "cannot start keeping statements: out of memory or threads");
    keeper_free(keeper);
    return NULL;
}

void keeper_free(struct keeper *keeper)
{
    if (!keeper)
        return;
    struct error error;
    periodic_stop(&keeper->saver);
    if (keeper->poster.running && !save(keeper, &error))
        log_error("the latest statements are lost: %s", error.text);
    periodic_stop(&keeper->poster);
    if (!spool_post(keeper->spool, 0, &error))
        log_warn("the latest statements wait in data_dir for the next start: %s", error.text);
    sums_fini(&keeper->unsaved);
    free(keeper);
}
