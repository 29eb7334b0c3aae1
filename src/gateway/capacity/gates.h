/* A *gate* is the seating (capacity/seating.h) of one upstream that has a `capacity`. All workers share
 * it, and it lasts across reloads for as long as they keep its name. A thread keeps the gates' time and makes
 * their syncs; it starts with the first gate. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "base/error.h"
#include "base/lock.h"
#include "capacity/seating.h"
#include "db/redis/args.h"

struct capacity_state;
struct config;
struct store;

struct gates {
    struct lock lock; /* for every gate and mailbox */
    struct list all;
    uint64_t armed_ns; /* when the thread will next look */
    bool running, stopping;
    bool is_configured;

    /* The thread's. */
    struct redis_keyspace *keyspace; /* NULL outside a fleet */
    struct redis_async *redis;
    struct redis_args args;
    struct buf peers;
    uv_thread_t thread;
    uv_loop_t loop;
    uv_timer_t timer;
    uv_async_t wake;
};

struct gate {
    struct gates *gates;
    struct list link;
    atomic_uint holds; /* one for each loaded configuration that has it */
    bool is_leaving;   /* nothing holds it, and it is telling the fleet so */
    bool is_syncing;
    struct seating seating;
    char name[];
};

/* Where a worker hears that its requests have stopped waiting. */
struct mailbox {
    struct list arrived;          /* under the lock */
    struct list waiting, running; /* the worker's own */
    uv_async_t wake;
    uv_timer_t patrol; /* looks for stalled requests while any run */
};

struct seat;

/* Called on the worker. */
struct seat_hooks {
    void (*wait_ended)(struct seat *seat);
    /* Whether the upstream waits for the client now. Sets the bytes of body that have passed either way. */
    bool (*waits_for_client)(struct seat *seat, uint64_t *bytes);
    void (*give_way)(struct seat *seat);
};

/* One request's part in a gate. */
struct seat {
    struct gate *gate;
    struct mailbox *mailbox;
    const struct seat_hooks *hooks;
    struct ticket ticket;
    struct list arrived, link;
    uint64_t moved_ns, moved_bytes; /* when its client was last seen to keep up; 0 until it is looked at */
};

/* gates.c, for the main thread */

void gates_init(struct gates *gates);

/* No gate may be held. */
void gates_fini(struct gates *gates);

/* Holds the gate of each upstream that has a capacity, making those that are new. `*held` is indexed by
 * upstream_group.index, and is NULL if none has. On failure nothing is held. */
bool gates_hold(struct gates *gates, const struct config *config, const struct store *store,
                struct gate ***held, struct error *error);

/* Puts the configuration's figures in force. A gate that it lacks lets everything through. */
void gates_configure(struct gates *gates, const struct config *config, struct gate *const *held);

/* These two are for any thread. The first accepts NULL. */
void gates_release(const struct config *config, struct gate **held);
struct capacity_state gate_read(struct gate *gate);

/* seat.c, for workers */

/* The loop must run once more after mailbox_close. */
void mailbox_init(struct mailbox *mailbox, uv_loop_t *loop, struct gates *gates);
void mailbox_close(struct mailbox *mailbox);

/* The seat has all that comes before its `ticket`. True if its ticket runs or is refused already. */
bool seat_ask(struct seat *seat, uint64_t tenant, uint32_t weight);

/* As seating_answered and seating_leave. */
void seat_answered(struct seat *seat, uint64_t endpoint);
void seat_leave(struct seat *seat, bool abandoned);

/* With the lock: posts each request that has stopped waiting to its worker. */
void gate_dispatch(struct gate *gate, uint64_t now_ns);

/* syncer.c: the thread */

bool gates_start(struct gates *gates, const struct config *config, const struct store *store,
                 struct error *error);
void gates_stop(struct gates *gates);
