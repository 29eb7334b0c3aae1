/* The embedded budgets: a limiter that every worker decides on directly, and one thread that saves it,
 * expires it and obeys the command line. A change that cannot wait for that thread is saved by whoever made
 * it. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/periodic.h"
#include "budgets/budgets.h"
#include "budgets/journal/commands.h"
#include "budgets/journal/reservations.h"
#include "budgets/journal/write_through.h"
#include "limiter/table.h"

enum { TICK_MS = 100, PAUSE_US = 2000 };
#define SAVE_EVERY_NS (450 * NS_PER_MS) /* so, with the tick, every half second */

struct embedded {
    struct budgets budgets;
    struct budget_client client; /* it has no state, so all workers share it */
    struct folder folder;
    _Atomic uint64_t failures;
    _Atomic bool failing;
    _Atomic uint64_t saves_asked, saves_answered;
    struct periodic saver;
    struct journal *journal;
    struct write_through write_through;
    struct reservations reservations;

    /* The saver's. */
    int commands_fd;
    uint64_t saved_ns;
    struct budgets_warning overflows;
};

static struct embedded *embedded_of(struct budgets *budgets)
{
    return CONTAINER_OF(budgets, struct embedded, budgets);
}

static __attribute__((noinline)) void read_totals(struct weir_limiter *limiter,
                                                  const struct budget_query *query, struct weir_time now)
{
    for (size_t at = 0; at < query->count; at++)
        if (query->charges[at].rule->variation.total)
            query->totals[at] = table_read_total(limiter, &query->charges[at], now, query->occupant);
}

static bool client_decide(struct budget_client *client, struct budget_query *query, struct weir_time now)
{
    struct embedded *store = CONTAINER_OF(client, struct embedded, client);
    if (UNLIKELY(query->totals))
        read_totals(store->budgets.limiter, query, now);
    if (UNLIKELY(query->unsettled))
        query->verdict = reservations_decide(&store->reservations, store->budgets.limiter, query, now);
    else
        query->verdict =
            table_decide(store->budgets.limiter, query->charges, query->count, now, query->occupant);
    query->decided_at = now;
    query->unavailable = !query->verdict.allowed && query->verdict.shown < 0; /* for want of memory */
    write_through_decided(&store->write_through, query->charges, query->count);
    return true;
}

static void client_settle(struct budget_client *client, struct weir_charge *charge, uint64_t cost,
                          struct weir_time now)
{
    struct embedded *store = CONTAINER_OF(client, struct embedded, client);
    const uint64_t held = charge->outcome.charged;
    if (UNLIKELY(charge->flags & CHARGE_UNSETTLED))
        reservations_settle(&store->reservations, store->budgets.limiter, charge, cost, now);
    else
        weir_settle(store->budgets.limiter, charge, cost, now);
    if (charge->outcome.charged != held)
        write_through_settled(&store->write_through, charge, held);
}

static bool client_is_ready(struct budget_client *client)
{
    (void)client;
    return true;
}

static void client_close(struct budget_client *client)
{
    (void)client;
}

static void save(struct embedded *store)
{
    struct error error;
    const bool ok = journal_save(store->journal, &error);
    const bool was_failing = atomic_exchange(&store->failing, !ok);

    if (!ok)
        store->failures++;
    if (!ok && !was_failing)
        log_error(
            "%s. Limits still hold, but a restart would forget what is spent from now until this is mended",
            error.text);
    if (ok && was_failing)
        log_info("budgets are being saved again");
}

static unsigned tick(void *context)
{
    struct embedded *store = context;
    struct weir_limiter *limiter = store->budgets.limiter;
    /* Read before the clock, so that a stall of this thread cannot look like a step back. */
    const uint64_t latest_ns = limiter->wall_ns;
    const struct weir_time now = weir_now();

    /* The clock has been set back. A request that read it before may bring the old time in again. */
    if (latest_ns > now.wall_ns + NS_PER_S)
        table_move_windows(limiter, latest_ns, now.wall_ns);
    if (store->commands_fd < 0)
        store->commands_fd = commands_watch(&store->folder);
    const bool had_commands = store->commands_fd >= 0 && commands_run(store->commands_fd, limiter);
    const bool compacting = journal_is_compacting(store->journal) && !store->failing;
    const uint64_t asked = store->saves_asked;
    if (had_commands || asked != store->saves_answered || compacting ||
        now.steady_ns - store->saved_ns >= SAVE_EVERY_NS) {
        store->saved_ns = now.steady_ns;
        save(store);
    }
    store->saves_answered = asked;
    if (had_commands)
        commands_done(store->commands_fd);
    write_through_tick(&store->write_through, now.steady_ns);
    weir_expire(limiter, now);
    budgets_warn_of_overflow(&store->overflows, limiter->overflows);
    return TICK_MS;
}

static struct budget_client *open_client(struct budgets *budgets, struct uv_loop_s *loop)
{
    (void)loop;
    return &embedded_of(budgets)->client;
}

static void read_budgets(struct budgets *budgets, struct weir_charge *charges, size_t count)
{
    const struct weir_time now = weir_now();
    for (size_t i = 0; i < count; i++) {
        uint64_t unsettled = 0;
        const struct budget_query query = {&charges[i], 1, .unsettled = &unsettled};
        if (charges[i].flags & CHARGE_UNSETTLED)
            reservations_decide(&embedded_of(budgets)->reservations, budgets->limiter, &query, now);
        else
            weir_decide(budgets->limiter, &charges[i], 1, now);
        charges[i].outcome.receipt = unsettled;
    }
}

static bool each_ban(struct budgets *budgets, budgets_ban_visitor *visit, void *context, struct error *error)
{
    struct weir_limiter *saved =
        budgets->limiter ? NULL : commands_preview_bans(&embedded_of(budgets)->folder, error);
    if (!budgets->limiter && !saved)
        return false;
    weir_each_ban(saved ? saved : budgets->limiter, weir_now(), visit, context);
    weir_limiter_free(saved);
    return true;
}

static bool lift(struct budgets *budgets, uint64_t subject, struct error *error)
{
    if (!budgets->limiter)
        return commands_lift(&embedded_of(budgets)->folder, subject, error);
    weir_lift(budgets->limiter, subject);
    journal_save_subjects(embedded_of(budgets)->journal, &subject, 1);
    return true;
}

static bool reset(struct budgets *budgets, struct span subject, struct error *error)
{
    if (!budgets->limiter)
        return commands_reset(&embedded_of(budgets)->folder, subject, error);
    const uint64_t number = weir_subject(budgets->limiter, subject.ptr, subject.len);
    weir_reset(budgets->limiter, number);
    journal_save_subjects(embedded_of(budgets)->journal, &number, 1);
    return true;
}

static struct budgets_stats stats(struct budgets *budgets)
{
    const struct embedded *store = embedded_of(budgets);
    return (struct budgets_stats){.table = weir_limiter_stats(budgets->limiter),
                                  .failures = store->failures,
                                  .failing = store->failing,
                                  .is_behind = store->failing};
}

static void save_now(struct budgets *budgets)
{
    struct embedded *store = embedded_of(budgets);
    const uint64_t asked = ++store->saves_asked;
    periodic_wake(&store->saver);
    while (store->saves_answered < asked)
        usleep(PAUSE_US);
}

static void close_budgets(struct budgets *budgets)
{
    struct embedded *store = embedded_of(budgets);
    struct error error;

    if (store->saver.running) {
        periodic_stop(&store->saver);
        if (!journal_flush(store->journal, &error))
            log_error("%s. What was spent since the last save is lost", error.text);
    }
    journal_free(store->journal);
    weir_limiter_free(budgets->limiter);
    reservations_fini(&store->reservations);
    if (store->commands_fd >= 0)
        close(store->commands_fd);
    folder_close(&store->folder);
    free(store);
}

static bool start_serving(struct embedded *store, size_t memory, struct error *error)
{
    struct weir_limiter *limiter = store->budgets.limiter =
        journal_load(&store->folder, JOURNAL_TO_SERVE, error);
    store->journal = limiter ? journal_new(&store->folder, limiter, error) : NULL;
    if (!store->journal)
        return false;
    weir_limiter_set_memory(limiter, memory);
    write_through_init(&store->write_through, store->journal);
    tick(store);
    if (!periodic_start(&store->saver, tick, store))
        return error_set(error, "cannot start saving budgets: out of threads");
    return true;
}

struct budgets *budgets_open_embedded(const char *data_dir, bool serving, size_t memory, struct error *error)
{
    static const struct budgets_ops ops = {open_client, read_budgets, each_ban,      lift,
                                           reset,       stats,        close_budgets, save_now};

    struct embedded *store = malloc(sizeof *store);
    if (!store) {
        error_format(error, "out of memory");
        return NULL;
    }
    *store = (struct embedded){.budgets.ops = &ops,
                               .client = {.decide = client_decide,
                                          .settle = client_settle,
                                          .close = client_close,
                                          .is_ready = client_is_ready},
                               .reservations.lock = LOCK_INIT(LOCK_RESERVATIONS),
                               .commands_fd = -1};

    if (folder_open(&store->folder, data_dir, error) && (!serving || start_serving(store, memory, error)))
        return &store->budgets;
    close_budgets(&store->budgets);
    return NULL;
}
