/* The engine's insides. Times are the gateway's steady ones unless they are said to be the fleet's. */
#pragma once

#include "base/clock.h"
#include "budgets/lease/engine.h"
#include "budgets/lease/state.h"
#include "db/stall_timeout.h"
#include "limiter/charging.h"
#include "limiter/table.h"

/* The longest lease, and the longest that a refusal is remembered. */
#define TERM_NS (200 * NS_PER_MS)

/* A budget's last units go one request at a time, so that none is stranded and each answer is exact. */
enum { UNLEASED_UNITS = 512 };

/* The same for a concurrency limit's last slots. */
enum { UNLEASED_SLOTS = 16 };

enum { FLEET_MOST_GATEWAYS = 1 << 16 };

/* Marks the receipt of a charge that was made while its subject was cut off. */
#define RECEIPT_OWED (UINT64_C(1) << 63)

/* What a gateway remembers of any subject that it has seen. */
struct known_subject {
    struct known_subject *next;
    struct list by_use;
    struct list unsaved; /* in the engine's, or in none */
    uint64_t id;
    char *value; /* its state as last seen */
    size_t value_len;
    uint64_t idle_ns;              /* when the store drops that value */
    uint64_t counted_ns;           /* since when `asks` counts */
    uint32_t asks, asks_before;    /* queries in this term, and in the one before */
    bool refusing;                 /* it refused its last query */
    bool is_inherited;             /* its value is from a checkpoint, and has not been compared since */
    size_t weight;                 /* bytes counted against the cap */
    uint32_t occupant;             /* whose request first named it */
    uint32_t occupied;             /* bytes counted against that one's share */
    struct active_subject *active; /* or NULL */
};

struct lease {
    uint64_t units; /* left to serve */
    uint64_t block; /* at the start */
    uint64_t ends_ns;
    uint64_t receipt;
};

/* This gateway's part in one budget. */
struct local_budget {
    const struct weir_rule *rule;   /* that its lease was charged under */
    const struct weir_rule *latest; /* that it was asked about; the next draft changes to it */
    struct lease lease;
    struct lease drafted;             /* its `units` are those that it takes over from `lease` */
    uint64_t demand, demand_since_ns; /* units asked for lately, which size the next lease */
    uint64_t awaited;                 /* units wanted by the last draft's waiters that await refunds */
    uint64_t unsaved;                 /* owed since the subject was last saved */
    /* Slots under a concurrency limit, and under another the units of unsettled reservations: */
    uint64_t in_flight;
    uint64_t granted;             /* to waiters; in flight once the draft is written */
    uint64_t written, written_ns; /* the holding that the store has */
    uint64_t drafted_slots;       /* and what the draft has: those two, and a lease's spare ones */
    uint64_t leased_slots;        /* how many may be in flight while the lease lasts */
};

struct refund {
    const struct weir_rule *rule;
    uint64_t units, receipt;
    bool is_unsettled; /* of a whole reservation that still counts as in flight */
};

/* NONE becomes SENT with a new draft. Its result brings it back, unless the store failed or was reserved. */
enum swap_stage { SWAP_NONE, SWAP_SENT, SWAP_TO_RESEND };

/* What a subject has only while something is going on. */
struct active_subject {
    struct known_subject *subject;
    struct list queue; /* in one of the engine's `due`, `paused` and `cut_off`, or in none */
    struct list watch; /* in the engine's `watched` */
    uint64_t watch_ns;
    struct list waiting; /* waiters for the next swap */
    struct list drafted; /* waiters whose outcomes depend on this one */

    struct shared_state view; /* the value, decoded; while cut off, with this gateway's spending scaled up */
    bool has_view;
    uint64_t seen_ns;      /* the value was the store's at this time or later */
    uint64_t announced_ns; /* the end of the last ban that `banned` was told of */

    struct buf local_budgets;
    struct buf refunds;       /* of struct refund: for the next draft to give back */
    struct shared_state owed; /* spent, and not yet charged in the store */
    bool wants_renewal;
    bool is_cut_off;
    bool is_late;    /* it was cut off by a waiter's deadline, and no swap has failed since */
    struct buf lost; /* a value that the store has lost, until it is written back */

    struct swap swap;
    enum swap_stage swap_stage;
    struct buf draft;
    uint64_t signer; /* the gateway that the draft names as its writer */
    uint64_t drafted_ns, sent_ns;
    size_t refunds_drafted; /* bytes of `refunds` */
    struct shared_state owed_drafted;
    struct buf abandoned; /* refunds that fall due if the draft is written, as its waiters have gone */
    bool may_ban;         /* the draft has a ban in it */
    bool is_scarce;       /* or a slow budget that is nearly spent */
    bool was_unanswered;  /* an earlier sending of this swap went unanswered */
    unsigned conflicts;   /* in a row */
};

/* A query on its way round its subjects, one after another. */
struct waiter {
    struct budget_query *query;
    struct inbox *inbox;
    struct list link;              /* in its subject's `waiting` or `drafted`, or in the inbox */
    struct list by_age;            /* in the engine's `waiters` */
    struct active_subject *active; /* that it waits on, or NULL */
    bool is_drafted;
    bool lacks_room;         /* the present subject has no value to charge, and none may be made */
    bool was_denied;         /* it met an outage in which this gateway has no share */
    bool awaits_refunds;     /* the draft had no room for it, and it will try the next */
    uint64_t await_until_ns; /* the fleet's; 0 until it has awaited refunds at the present subject */
    uint64_t asked_ns;
    struct weir_time asked; /* the fleet's; outcomes count from it until the end */
    uint32_t decided;       /* a bit for each charge whose outcome is final */
    uint32_t deciding;      /* and for each of the present subject's */
    uint32_t unsure;        /* and for each that is refused although its budget may have room */
    uint64_t delay_ns, drafted_delay_ns;
};

struct engine {
    struct engine_settings settings;
    struct fleet_clock clock;
    uint64_t gateways;
    uint64_t store_memory;   /* its maxmemory, or 0 */
    uint64_t fewer_since_ns; /* since when heartbeats have found fewer, or 0 */
    uint64_t former_gateway;
    bool has_joined;   /* the store has answered a heartbeat */
    bool has_left;     /* and one that said goodbye */
    bool trusts_store; /* over inherited values, since it may have been emptied on purpose */
    uint64_t round_trip_ns, slow_until_ns;
    struct weir_time now, fleet_now; /* the gateway's time and the fleet's, as of the present call */
    uint64_t last_token;
    bool wants_wake, is_winding_down;

    struct known_subject **buckets;
    size_t bucket_mask;
    struct list by_use;                 /* subjects, least lately used first */
    struct list due;                    /* active subjects that have a swap to send */
    struct list paused;                 /* that will be due again after PAUSE_NS */
    struct list cut_off;                /* that take turns to try the store */
    struct list watched;                /* every active subject, in order of `watch_ns` */
    struct list waiters;                /* oldest first */
    struct stall_timeout stall_timeout; /* over them */
    size_t swaps_in_flight, subjects_cut_off;
    uint64_t probed_ns, unpaused_ns;
    size_t memory;
    struct list unsaved; /* subjects */
    bool must_save;
    size_t resync_cursor, resync_left; /* in buckets */
    uint64_t resynced_ns;
    struct shared_state scratch; /* a draft, or a value that has just come */
    struct shared_state spare;   /* for use within one function */
    struct engine_stats stats;
};

static inline void engine_set_time(struct engine *engine, struct weir_time now)
{
    engine->now = (struct weir_time){MAX(engine->now.steady_ns, now.steady_ns), now.wall_ns};
    engine->fleet_now = fleet_clock_now(&engine->clock, engine->now);
}

/* How long another gateway may take to give back what it has no use for. */
static inline uint64_t engine_refund_wait_ns(const struct engine *engine)
{
    const uint64_t least_ns = MIN(25 * NS_PER_MS, engine->settings.timeout_ns / 8 + 1);
    return MAX(least_ns, MIN(4 * engine->round_trip_ns, NS_PER_S));
}

static inline struct rules *engine_rules(const struct engine *engine)
{
    return &engine->settings.limiter->rules;
}

/* Whether what is spent of a limit takes so long to come back that a crash must not refill it. */
static inline bool limit_is_slow(const struct weir_limit *limit)
{
    return limit->period_ns >= 60 * NS_PER_S;
}

/* ---- subject.c: the table ---- */

struct known_subject *subject_find(const struct engine *engine, uint64_t id);

/* Makes a subject active, adding it if need be. NULL at the memory cap unless `forced`, or without memory. */
struct active_subject *active_open(struct engine *engine, uint64_t id, bool forced);
void active_close(struct engine *engine, struct active_subject *active);
void subject_free(struct engine *engine, struct known_subject *subject);

/* Brings the memory that a subject is counted for up to date. */
void subject_weigh(struct engine *engine, struct known_subject *subject);

/* Whether the store may get a new value for the charges that a waiter is deciding. */
bool subject_has_room(struct engine *engine, const struct waiter *waiter);

/* Forgets subjects, as far as it may, until one more fits. False only in an outage. */
bool subjects_make_room(struct engine *engine);

/* Has a subject saved: soon, or `at_once`, before any answer that depends on it is given. */
void subject_changed(struct engine *engine, struct known_subject *subject, bool at_once);

/* Forgets a few of the subjects whose states have gone idle. */
void subjects_expire(struct engine *engine);

void subject_count_ask(const struct engine *engine, struct known_subject *subject);
bool subject_is_busy(const struct engine *engine, const struct known_subject *subject);

static inline struct span subject_value(const struct known_subject *subject)
{
    return (struct span){subject->value, subject->value_len};
}

static inline bool active_owes(const struct active_subject *active)
{
    return active->owed.budgets.len || active->owed_drafted.budgets.len;
}

/* Takes note of the store's value. False without memory. */
bool active_set_value(struct active_subject *active, struct span value);

/* The view, at the present time. */
struct shared_state *active_view(struct engine *engine, struct active_subject *active);

/* Schedules any swap that it needs. Closes it if nothing is going on, or else reviews it again in a term. */
void active_review(struct engine *engine, struct active_subject *active, bool wake);

/* ---- lease.c: leases, slots and what is given back ---- */

struct local_budget *local_budget_find(const struct active_subject *active, const struct weir_rule *rule);

/* NULL without memory. It may move the others. */
struct local_budget *local_budget_open(const struct engine *engine, struct active_subject *active,
                                       const struct weir_rule *rule);

/* How long a lease on such a limit lasts; 0 if it is never leased. */
uint64_t lease_term_ns(const struct weir_limit *limit);

/* The units or slots that a lease can serve now under `rule`. `local` may be NULL. */
uint64_t lease_units(const struct engine *engine, const struct local_budget *local,
                     const struct weir_rule *rule);

/* Serves units that lease_units has, and asks for a renewal when that is due. */
void lease_take(struct engine *engine, struct active_subject *active, struct local_budget *local,
                uint64_t units);

/* Whether the local budgets call for a swap. */
bool leases_need_swap(const struct engine *engine, const struct active_subject *active);

/* Whether there is a lease or a slot that must yet be given back. */
bool leases_are_held(const struct active_subject *active);
bool leases_serve(const struct engine *engine, const struct active_subject *active);

/* The steps of a swap: before its waiters are decided, after them, and once it has been written. The
 * second is true if the state must be written. */
void leases_begin_draft(struct engine *engine, struct active_subject *active);
bool leases_end_draft(struct engine *engine, struct active_subject *active, struct shared_state *state);
void leases_commit(struct engine *engine, struct active_subject *active);

/* Drops leases and refunds that the store's value may no longer cover. Nothing is given back for them. */
void leases_void(struct active_subject *active);

/* Counts slots, or a reservation's units, as no longer in flight. */
void active_release(struct active_subject *active, const struct weir_rule *rule, uint64_t units);

/* Returns units to what is owed or to the lease that they came from, or else to the store in a later swap. */
void active_give_back(struct engine *engine, struct active_subject *active, struct refund refund);

/* Spends what a request cost beyond its reservation, whether or not it fits. */
void active_add_debt(struct engine *engine, struct active_subject *active, const struct weir_rule *rule,
                     uint64_t units);

/* Spends units that the store has yet to hear of. Returns the receipt. */
uint64_t active_owe(struct engine *engine, struct active_subject *active, const struct weir_rule *rule,
                    uint64_t units);

/* ---- decide.c: deciding a query's charges on one subject ---- */

/* What a step decides by. Whichever it is, but for a draft, a lease serves the charges that it covers. */
enum source {
    FROM_LEASES, /* leases alone are spent; the view may refuse, if it is fresh */
    FROM_DRAFT,  /* the engine's scratch state, which is to be written */
    FROM_SHARE,  /* this gateway's share of the view, while it is cut off */
    FROM_NOWHERE /* refuses whatever else costs anything */
};

/* Fills in the outcomes of the charges that the waiter is deciding. From leases, it is false, with nothing
 * spent, when only the store can say. From a draft, it is true if the state was changed, and a waiter that
 * `awaits_refunds` has no outcomes yet. */
bool waiter_decide(struct engine *engine, struct active_subject *active, struct waiter *waiter,
                   enum source source);

/* Undoes what an earlier draft decided of the present subject. */
void waiter_clear_outcomes(struct waiter *waiter);

/* ---- refusal.c: whether a budget that has no room is really spent ---- */

/* Until when, on the fleet's clock, units may come back that would let a refused charge pass; otherwise 0. */
uint64_t refusal_may_end_by(const struct engine *engine, const struct active_subject *active,
                            struct shared_state *state, const struct weir_charge *charge);

/* Whether a refused charge would fit `budget` but for what a silent gateway has left in the state. */
bool refusal_is_by_stranded(const struct engine *engine, const struct shared_state *state,
                            const struct budget *budget, const struct weir_charge *charge);

/* For a subject that is cut off: its whole budget, with no more spent than this gateway is sure of. */
void active_least_spent(struct engine *engine, struct active_subject *active, const struct weir_rule *rule,
                        struct budget *least);

/* ---- resync.c ---- */

/* As active_set_value, but adds whatever the store has lost of the value seen before. `found` is `value`
 * decoded, and is overwritten. */
bool active_set_or_restore(struct engine *engine, struct active_subject *active, struct shared_state *found,
                           struct span value);

/* Starts the next few swaps of a resync. */
void engine_resync_some(struct engine *engine);

/* ---- query.c ---- */

/* Goes on with a waiter whose present subject has been decided. */
void waiter_resume(struct engine *engine, struct waiter *waiter);

/* Decides a waiter's present subject without the store, and goes on. It has a share only if cut off. */
void waiter_give_up(struct engine *engine, struct waiter *waiter);

/* ---- swap.c ---- */

/* Queues the subject if it needs a swap. With `wake`, that should not wait for the tick. */
void active_schedule(struct engine *engine, struct active_subject *active, bool wake);

/* Decides without the store from now on, for the waiters too, until a swap is answered. */
void active_cut_off(struct engine *engine, struct active_subject *active);

/* Drafts what is owed as a swap that `writer` may have sent before a restart. False without memory. */
bool active_resume_swap(struct engine *engine, struct active_subject *active, struct writer writer);

/* Gives the subject that has been cut off for longest another try. */
void engine_probe(struct engine *engine);
