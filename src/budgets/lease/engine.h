/* The lease engine: one gateway's side of budgets that a fleet shares. It does no I/O, reads no clock and
 * takes no lock. Its driver (budgets/redis/driver.h) passes in the time, and carries swaps to the store and
 * back.
 *
 * The store keeps each subject's state (state.h) as one value, and only compares and swaps it. So the
 * algorithms run here, on a copy of the last value seen, called a draft. The life of one lease:
 *
 * 1. A query finds no lease, and waits for its subject's next swap (engine_decide, query.c).
 * 2. The draft is charged for all who wait (engine_next_swap, swap.c). If the subject is busy, it is charged
 *    a block of units more, and notes them as a loan to this gateway (leases_end_draft, lease.c).
 * 3. If the store has another value, step 2 is done again on that. Once the draft is written, the waiters
 *    have their answers and the block is the lease (engine_swapped, leases_commit).
 * 4. Queries take units from the lease, and do not wait (decide.c, lease_take).
 * 5. When it runs low or its term is nearly over, one swap gives back the rest and takes the next block. If
 *    nobody is asking, the swap only gives back the rest and ends the loan (engine_tick).
 *
 * A subject whose swap fails or takes too long is cut off: the gateway enforces its share of what it last
 * saw, and owes the store what is spent. Only a budget that is known to be spent refuses a query (refusal.c);
 * one that can be neither admitted nor refused is `unavailable`. */
#pragma once

#include "base/buf.h"
#include "budgets/budgets.h"
#include "budgets/lease/clock.h"

struct engine;

struct engine_settings {
    struct weir_limiter *limiter; /* for its rules and its memory cap; its table stays empty */
    uint64_t gateway;             /* random, and new at each start */
    uint64_t timeout_ns;          /* the longest that a query waits, unless this gateway stalls */
    bool deny_on_failure;
    /* A ban that this gateway has not mentioned before is in force until then, on the store's clock. */
    void (*banned)(void *context, uint64_t subject, uint64_t until_wall_ns);
    void *context;
};

/* NULL without memory. */
struct engine *engine_new(const struct engine_settings *settings);

/* No query may be waiting, and swaps in flight are forgotten. */
void engine_free(struct engine *engine);

/* Until the first of these, every subject is cut off, and has no share unless a checkpoint was loaded. */
void engine_heartbeat(struct engine *engine, struct clock_sample sample, uint64_t gateways);
void engine_set_store_memory(struct engine *engine, uint64_t maxmemory);
const struct fleet_clock *engine_clock(const struct engine *engine);

/* The store did not answer, so values missing from it may be lost, and not deleted on purpose. */
void engine_miss_heartbeat(struct engine *engine);

/* Compares every subject with the store, a few at a time, and writes back what the store has lost. */
void engine_resync(struct engine *engine);

/* The store has another seed now, so the subjects and the clock that the gateway knows do not apply. */
void engine_forget(struct engine *engine);

/* ---- Saving ----
 *
 * A checkpoint is the fleet's size and clock, and any number of subjects, each of which replaces any earlier
 * copy. `boot_ns` is the gateway's steady time less its machine's, which changes with a reboot. */

/* Whether there is a change that must be saved before any more answers are given or swaps sent. */
bool engine_must_save(const struct engine *engine);
bool engine_has_changed(const struct engine *engine);

/* Begins a checkpoint, with the subjects that have changed. */
void engine_save_changes(struct engine *engine, uint64_t boot_ns, struct buf *out);

/* Adds about `bytes` of subjects, going on from `*cursor`, which starts at 0. False once it has added all. */
bool engine_save_more(struct engine *engine, size_t *cursor, size_t bytes, struct buf *out);

/* Before any other use. False if it is no checkpoint, or without memory; what came first stays loaded. */
bool engine_load(struct engine *engine, struct span saved, uint64_t boot_ns, struct weir_time now);

/* The gateway that saved what was loaded, or 0. */
uint64_t engine_former_gateway(const struct engine *engine);

/* ---- Queries ---- */

/* Where answers wait to be collected. `wake` is called for the first, and must not use the engine. */
struct inbox {
    struct list answers;
    void (*wake)(struct inbox *inbox);
};

/* True if the query is answered; otherwise the answer will come to `inbox`. */
bool engine_decide(struct engine *engine, struct budget_query *query, struct inbox *inbox,
                   struct weir_time now);

/* The next query that has been answered, or NULL. */
struct budget_query *engine_collect(struct inbox *inbox);

/* Withdraws a query that has not been collected. */
void engine_cancel(struct engine *engine, struct budget_query *query, struct weir_time now);

void engine_settle(struct engine *engine, struct weir_charge *charge, uint64_t cost, struct weir_time now);

/* Says that a subject's value has been changed, so that its next query asks the store. */
void engine_refresh(struct engine *engine, uint64_t subject);

/* ---- Swaps ---- */

/* "If the subject's value still has the token `expected`, replace it with `value`."
 * So that a slow gateway cannot lose for ever, a swap that `insists` and finds another token reserves the
 * value for SWAP_RESERVED_MS. Until it writes, only a swap with an earlier `since_ms` may do either. */
struct swap {
    uint64_t subject;
    uint64_t expected; /* 0 for no value */
    struct span value; /* empty to compare and no more */
    uint64_t life_ms;  /* how long the store must keep it */
    uint64_t since_ms; /* on the fleet's steady clock */
    bool insists;
};

enum { SWAP_RESERVED_MS = 200 };

enum swap_result {
    SWAP_DONE,
    SWAP_DIFFERS,  /* comes with the value that is there */
    SWAP_RESERVED, /* the token matched, but another gateway has reserved the value */
    SWAP_FAILED,   /* no answer: it may have run, or may yet */
};

/* Whether the driver should call engine_next_swap now, and not wait for the tick. */
bool engine_wants_wake(const struct engine *engine);

/* The next swap to send, or NULL. It stays as it is until its result is reported, which must happen once. */
struct swap *engine_next_swap(struct engine *engine, struct weir_time now);

void engine_swapped(struct engine *engine, struct swap *swap, enum swap_result result, struct span value,
                    struct weir_time now);

/* Does what has come due, which may make swaps. */
void engine_tick(struct engine *engine, struct weir_time now);

/* How long until the next tick, as things stand. */
uint64_t engine_rest_ns(const struct engine *engine, struct weir_time now);

/* Starts giving back every lease, before a stop. */
void engine_wind_down(struct engine *engine);

/* Whether a swap is due or in flight for a subject that is not cut off. */
bool engine_is_swapping(const struct engine *engine);

struct engine_stats {
    struct budgets_stats budgets;
    uint64_t unreadable; /* values in the store that could not be decoded, ever */
    uint64_t restored;   /* values that the store had lost, ever */
    bool is_slow;        /* lately the store has answered, but too late for a query */
};

struct engine_stats engine_stats(const struct engine *engine);
