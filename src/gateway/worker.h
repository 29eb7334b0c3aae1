/* A thread with a loop of its own, which serves its share of the connections. */
#pragma once

#include "admin/admin.h"
#include "bans/follower.h"
#include "gateway/capacity/gates.h"
#include "gateway/flood/flood.h"
#include "gateway/generation.h"
#include "gateway/jwt_wait.h"
#include "gateway/key_wait.h"
#include "gateway/queue.h"
#include "gateway/totals.h"

/* What every worker uses, and which outlives reloads. */
struct services {
    struct store *store;
    struct keyring *keyring;
    struct ban_follower *bans;
    struct usage *usage;
    struct notifier *notifier;
    struct totals *totals;
    struct flusher *flusher;
    struct admin *admin;
    struct jwks_sources jwks;
    struct waitlist waitlist;
    struct gates gates;
    struct flood_stats floods;
    struct shares *shares;
    _Atomic uint64_t idempotent[IDEMPOTENT_OUTCOME_COUNT];
};

struct worker {
    /* For the stages. */
    struct generation *generation;
    struct keyring *keyring;
    struct ban_reader bans;
    struct budget_client *budgets;
    struct usage_recorder *recorder;
    struct record_client *records;
    struct admin *admin;
    bool stopping; /* since the signal */
    bool draining; /* since the end of `shutdown_delay` */
    struct buf scratch[2];
    struct buf spare[2]; /* lent to one request at a time, which may keep them while it waits */
    struct queue queue;
    struct key_waits key_waits;
    struct jwt_waits jwt_waits;
    struct mailbox mailbox;

    _Atomic uint64_t *idempotent; /* the services' counters */

    struct net *net;
    struct proxy *proxy;
    uv_loop_t loop;
    uv_thread_t thread;
    bool running;

    /* A task from the main thread. `wake` hands it over, and `done` hands it back. */
    _Atomic(void (*)(struct worker *worker, void *argument)) task;
    void *argument;
    uv_async_t wake;
    uv_sem_t done;

    struct notifier *notifier;
    struct totals *totals;
    struct flood flood; /* last, as it is large */
};

static inline struct generation *worker_hold_generation(struct worker *worker)
{
    worker->generation->holds++;
    return worker->generation;
}

/* The rest is for the main thread. A new worker runs, and has nothing to listen on. */
struct worker *worker_new(struct services *services, struct error *error);

/* Runs `task` on the worker's loop, and waits for it. */
void worker_run(struct worker *worker, void (*task)(struct worker *worker, void *argument), void *argument);

/* Breaks off what is still under way, and ends the thread. */
void worker_free(struct worker *worker);
