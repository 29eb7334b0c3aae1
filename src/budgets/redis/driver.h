/* A gateway's engine, and the thread that carries its swaps and heartbeats. Workers decide under the engine's
 * lock and never touch the store, so all that a gateway knows and holds of a subject is in one place. */
#pragma once

#include <uv.h>

#include "base/lock.h"
#include "budgets/redis/file.h"
#include "budgets/redis/scripts.h"

struct config;

struct driver {
    struct lock lock; /* of the engine, the inboxes, and the next three */
    struct engine *engine;
    struct budget_file file;
    bool redis_is_failing;
    uint64_t stop_by_ns; /* 0 until it is told to stop */
    struct weir_limiter *limiter;
    uv_async_t wake;

    /* The thread's. */
    uv_loop_t loop;
    uv_timer_t timer;
    uv_thread_t thread;
    uv_sem_t joined; /* posted once, when the store has answered a heartbeat or is waited for no longer */
    bool has_joined, has_left, is_closing;
    struct redis_async *redis;
    struct budget_scripts scripts;
    bool heartbeat_in_flight;
    bool was_slow;
    uint64_t started_ns, heartbeat_ns;
    uint64_t sweep_ns;  /* when the next sweep is due; WEIR_NEVER during one */
    uint64_t missed_ns; /* when a heartbeat last failed, or 0 if one has been answered since */
    struct budgets_warning overflows, unreadable, refusals, restored;
};

/* Waits for the first heartbeat, but succeeds even if that fails. `prefix` outlives the driver. */
struct driver *driver_new(const struct config *config, const char *prefix, struct error *error);

/* Gives back leases and writes what is owed, waiting a second at most. Every client must be closed. */
void driver_free(struct driver *driver);

/* Unlocks the driver, having saved whatever must not be lost once its answers are given or its swaps sent. */
static inline void driver_unlock(struct driver *driver)
{
    if (engine_must_save(driver->engine))
        budget_file_save(&driver->file);
    lock_release(&driver->lock);
}

/* These are in client.c, and are as in struct budgets_ops. */
struct budget_client *driver_open_client(struct driver *driver, uv_loop_t *loop);
void driver_read(struct driver *driver, struct weir_charge *charges, size_t count);
