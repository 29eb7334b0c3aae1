#include "store/clock_watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/periodic.h"
#include "budgets/budgets.h"
#include "budgets/journal/journal.h"
#include "limiter/codec.h"
#include "limiter/table.h"
#include "store/clock_state.h"
#include "usage/history.h"

#define CLOCK_FILE "clock"
#define SAVE_EVERY_NS (60 * NS_PER_S) /* for a reboot after a power cut to go on from */

enum { TICK_MS = 100, LARGEST_FILE = 4096, MOST_READINGS = 10 };

struct clock_watcher {
    struct folder folder;
    bool shared;
    struct store *store;
    struct periodic thread;

    /* The thread's. */
    struct clock_state state, saved;
    bool failing;
    bool unproven;         /* it took the system's time on trust, and has not asked a shared store's */
    int64_t store_lead_ns; /* what the store then said, until it has been of use; or 0 */
};

/* A time namespace shifts the monotonic clock, so it counts as a boot of its own. Without /proc, each process
 * does. */
static uint64_t this_boot(void)
{
    struct buf text = {0};
    struct error error;
    if (!file_read("/proc/sys/kernel/random/boot_id", LARGEST_FILE, &text, &error))
        codec_put_fixed(&text, clock_monotonic_ns());
    file_read("/proc/self/timens_offsets", LARGEST_FILE, &text, &error);
    const uint64_t boot = hash_span(buf_span(&text), 0);
    buf_fini(&text);
    return boot;
}

/* Tries again if it was held up between reading the two clocks, which would look like a step. */
static struct clock_reading read_clocks(uint64_t boot)
{
    struct clock_reading reading = {.boot = boot};
    for (int attempt = 0; attempt < MOST_READINGS; attempt++) {
        const uint64_t before_ns = clock_monotonic_ns();
        reading.system_ns = clock_system_ns();
        reading.monotonic_ns = clock_monotonic_ns();
        if (reading.monotonic_ns - before_ns < 100 * NS_PER_US)
            break;
    }
    return reading;
}

static void publish(const struct clock_state *state)
{
    clock_set(state->steady_ns - state->monotonic_ns, state->lead);
    clock_set_system_ahead(
        state->shown_since_ns ? (int64_t)((uint64_t)state->shown_lead_ns - (uint64_t)state->lead.now_ns) : 0,
        state->rebooted);
}

static bool load(const char *data_dir, struct clock_state *state)
{
    char path[PATH_MAX];
    struct buf bytes = {0};
    snprintf(path, sizeof path, "%s/" CLOCK_FILE, data_dir);
    const bool ok = file_read(path, LARGEST_FILE, &bytes, &(struct error){""}) &&
                    clock_state_read(state, buf_span(&bytes));
    buf_fini(&bytes);
    return ok;
}

/* In place, where it needs no room on the disk. It is less than a sector, which is written whole. */
static void save(struct clock_watcher *watcher)
{
    struct buf bytes = {0};
    clock_state_write(&watcher->state, &bytes);
    const int fd = openat(watcher->folder.fd, CLOCK_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    const bool ok = fd >= 0 && !bytes.failed && write(fd, bytes.ptr, bytes.len) == (ssize_t)bytes.len;
    if (ok)
        watcher->saved = watcher->state;
    else if (!watcher->failing)
        log_warn("cannot write %s/" CLOCK_FILE ": %s", watcher->folder.path, strerror(errno));
    watcher->failing = !ok;
    if (fd >= 0)
        close(fd);
    buf_fini(&bytes);
}

static bool needs_saving(const struct clock_state *state, const struct clock_state *saved)
{
    return state->steady_ns - saved->steady_ns >= SAVE_EVERY_NS || state->rebooted != saved->rebooted ||
           state->shown_since_ns != saved->shown_since_ns || state->lead.now_ns != saved->lead.now_ns;
}

static void report(const struct clock_state *before, const struct clock_state *state)
{
    if (state->shown_since_ns == before->shown_since_ns && state->lead.now_ns == before->lead.now_ns)
        return;
    const double ahead_s = ((double)state->shown_lead_ns - (double)state->lead.now_ns) / (double)NS_PER_S;
    if (state->shown_since_ns)
        log_warn(
            "the system clock is %.2f s %s the gateway's, which will follow it if that lasts for 5 minutes",
            ahead_s > 0 ? ahead_s : -ahead_s, ahead_s > 0 ? "ahead of" : "behind");
    else if (state->lead.now_ns != before->lead.now_ns || state->rebooted != before->rebooted)
        log_info("the gateway's clock has been set to the system's");
    else
        log_info("the system clock agrees with the gateway's again");
}

static void watch(struct clock_watcher *watcher)
{
    struct clock_state *state = &watcher->state;
    const struct clock_state before = *state;

    clock_state_advance(state, read_clocks(state->boot), !watcher->shared);
    if (watcher->store_lead_ns && clock_state_confirm(state, watcher->store_lead_ns))
        watcher->store_lead_ns = 0;
    const uint64_t wall_ns = clock_state_wall(state);
    /* The earlier step back moved the fixed windows, so move them forward again. Do that before the new time
     * is published, or requests would find them expired. */
    if (clock_state_follow(state) == CLOCK_STEP_RETURN && !watcher->shared)
        table_move_windows(watcher->store->budgets->limiter, wall_ns, clock_state_wall(state));
    publish(state);
    report(&before, state);
    if (needs_saving(state, &watcher->saved))
        save(watcher);
}

/* A gateway may join a fleet with a wrong system clock. If that is then set to agree with the store's, the
 * gateway follows at once. */
static void ask_store(struct clock_watcher *watcher)
{
    struct history *history = watcher->store->history;
    uint64_t store_s = 0;
    watcher->unproven = false;
    if (history->now(history, &store_s, &(struct error){""}))
        watcher->store_lead_ns = (int64_t)(store_s * NS_PER_S - clock_steady_ns());
}

static unsigned tick(void *context)
{
    struct clock_watcher *watcher = context;
    if (watcher->unproven)
        ask_store(watcher);
    watch(watcher);
    return TICK_MS;
}

/* Without the file, the budgets' journal may know how late it has been. */
static struct clock_state last_known(const struct folder *folder, struct clock_reading reading)
{
    struct clock_state state;
    if (load(folder->path, &state))
        return state;
    const uint64_t written_ns = journal_last_written(folder);
    return clock_state_at(written_ns ? written_ns : reading.system_ns);
}

struct clock_watcher *clock_watcher_new(const char *data_dir, bool shared, struct error *error)
{
    struct clock_watcher *watcher = calloc(1, sizeof *watcher);
    if (!watcher) {
        error_format(error, "out of memory");
        return NULL;
    }
    if (!folder_open(&watcher->folder, data_dir, error)) {
        clock_watcher_free(watcher);
        return NULL;
    }
    const struct clock_reading reading = read_clocks(this_boot());
    watcher->shared = shared;
    watcher->state = last_known(&watcher->folder, reading);
    watcher->unproven = shared && watcher->state.boot != reading.boot;
    clock_state_advance(&watcher->state, reading, !shared);
    publish(&watcher->state);
    report(&(struct clock_state){.lead = watcher->state.lead}, &watcher->state);
    save(watcher);
    return watcher;
}

bool clock_watcher_start(struct clock_watcher *watcher, struct store *store, struct error *error)
{
    watcher->store = store;
    watch(watcher);
    return periodic_start(&watcher->thread, tick, watcher) ||
           error_set(error, "cannot start watching the clock: out of threads");
}

void clock_watcher_free(struct clock_watcher *watcher)
{
    if (!watcher)
        return;
    if (watcher->thread.running) {
        periodic_stop(&watcher->thread);
        watch(watcher);
        save(watcher);
    }
    folder_close(&watcher->folder);
    free(watcher);
}

void clock_watcher_consult(const char *data_dir)
{
    struct clock_state state;
    if (!load(data_dir, &state))
        return;
    clock_state_advance(&state, read_clocks(this_boot()), true);
    clock_state_follow(&state);
    publish(&state);
}
