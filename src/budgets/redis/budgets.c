#include "budgets/redis/budgets.h"

#include <stdlib.h>

#include "base/clock.h"
#include "budgets/redis/driver.h"
#include "budgets/redis/session.h"
#include "limiter/outcome.h"

enum { MOST_ATTEMPTS = 100, MOST_LISTED = 100000 };

struct shared {
    struct budgets budgets;
    const struct redis_keyspace *keyspace;
    struct driver *driver; /* NULL unless serving */
};

static struct shared *shared_of(struct budgets *budgets)
{
    return CONTAINER_OF(budgets, struct shared, budgets);
}

static struct budget_client *open_client(struct budgets *budgets, struct uv_loop_s *loop)
{
    return driver_open_client(shared_of(budgets)->driver, loop);
}

static void read_budgets(struct budgets *budgets, struct weir_charge *charges, size_t count)
{
    driver_read(shared_of(budgets)->driver, charges, count);
}

/* The index only says where to look: the ban may have been lifted since. */
static bool visit_subject(struct budget_session *session, uint64_t subject, budgets_ban_visitor *visit,
                          void *context)
{
    const enum swap_result result = budget_session_swap(session, &(struct swap){.subject = subject});
    const uint64_t now_ns = fleet_state_time(session->fleet).steady_ns;
    EACH_ITEM (const struct stored_budget, stored, session->state.budgets)
        if (result == SWAP_DIFFERS)
            ban_visit(subject, stored->rule, &stored->budget, now_ns, visit, context);
    return result != SWAP_FAILED;
}

static bool each_ban(struct budgets *budgets, budgets_ban_visitor *visit, void *context, struct error *error)
{
    struct budget_session session;
    bool ok = budget_session_begin(&session, shared_of(budgets)->keyspace, 0, error);
    /* Either clock may have stepped ahead. */
    const uint64_t now_ns = MIN(session.fleet.store_ns, clock_wall_ns());

    for (size_t first = 0, count = SWAPS_AT_ONCE; ok && count == SWAPS_AT_ONCE && first < MOST_LISTED;
         first += count) {
        redisReply *page = budget_session_run(&session, script_list_bans(&session.scripts, now_ns, first));
        count = redis_count(page);
        ok = page;
        for (size_t i = 0; ok && i < count; i++)
            ok = visit_subject(&session, redis_u64(redis_at(page, i)), visit, context);
        freeReplyObject(page);
    }
    budget_session_end(&session);
    return ok;
}

/* A `since_ms` of 0 outranks every gateway, so this gets its turn however busy the subject is. */
static bool forgive(struct budget_session *session, uint64_t subject, bool spending_too)
{
    struct swap swap = {.subject = subject, .insists = true};
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        const enum swap_result result = budget_session_swap(session, &swap);
        if (result == SWAP_DONE || result == SWAP_FAILED)
            return result == SWAP_DONE;
        if (result == SWAP_RESERVED)
            continue;
        state_forgive(&session->state, spending_too);
        if (!budget_session_draft(session, &swap))
            return false;
    }
    return error_set(session->error, "the subject's budgets kept changing; try again");
}

/* Other gateways find out within a lease's term; this one need not wait. */
static void refresh(struct budgets *budgets, uint64_t subject)
{
    struct driver *driver = shared_of(budgets)->driver;
    if (!driver)
        return;
    lock_take(&driver->lock);
    engine_refresh(driver->engine, subject);
    lock_release(&driver->lock);
}

static bool lift(struct budgets *budgets, uint64_t subject, struct error *error)
{
    struct budget_session session;
    const bool ok = budget_session_begin(&session, shared_of(budgets)->keyspace, 0, error) &&
                    forgive(&session, subject, false);
    refresh(budgets, subject);
    budget_session_end(&session);
    return ok;
}

static bool reset(struct budgets *budgets, struct span subject, struct error *error)
{
    struct budget_session session;
    bool ok = budget_session_begin(&session, shared_of(budgets)->keyspace, 0, error);
    if (ok) {
        const uint64_t number = weir_subject(session.limiter, subject.ptr, subject.len);
        ok = forgive(&session, number, true);
        refresh(budgets, number);
    }
    budget_session_end(&session);
    return ok;
}

static struct budgets_stats stats(struct budgets *budgets)
{
    struct driver *driver = shared_of(budgets)->driver;
    lock_take(&driver->lock);
    struct budgets_stats result = engine_stats(driver->engine).budgets;
    result.is_behind |= driver->redis_is_failing;
    result.failing |= driver->redis_is_failing || driver->file.failing;
    result.failures += driver->file.failures;
    lock_release(&driver->lock);
    return result;
}

static void close_budgets(struct budgets *budgets)
{
    struct shared *shared = shared_of(budgets);
    driver_free(shared->driver);
    free(shared);
}

struct budgets *redis_budgets_open(const struct config *config, const struct redis_keyspace *keyspace,
                                   bool serving, struct error *error)
{
    static const struct budgets_ops ops = {open_client, read_budgets, each_ban,      lift,
                                           reset,       stats,        close_budgets, NULL};

    struct shared *shared = calloc(1, sizeof *shared);
    if (!shared) {
        error_format(error, "out of memory");
        return NULL;
    }
    shared->budgets.ops = &ops;
    shared->keyspace = keyspace;
    if (serving && !(shared->driver = driver_new(config, keyspace->prefix, error))) {
        close_budgets(&shared->budgets);
        return NULL;
    }
    shared->budgets.limiter = serving ? shared->driver->limiter : NULL;
    return &shared->budgets;
}
