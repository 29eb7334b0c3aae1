/* The engine's insides. Times are the node's steady ones unless they are said to be the fleet's. */
#pragma once

#include "base/clock.h"
#include "budgets/lease/engine.h"
#include "budgets/lease/ledger.h"
#include "db/vigil.h"
#include "limiter/judge.h"
#include "limiter/table.h"

/* The longest lease, and the longest that a refusal is remembered. */
#define TERM_NS (200 * NS_PER_MS)

/* A budget's last units go one request at a time, so that none is stranded and each answer is exact. */
enum { UNLEASED_UNITS = 512 };

/* The same for a concurrency limit's last slots. */
enum { UNLEASED_SLOTS = 16 };

enum { FLEET_MOST_NODES = 1 << 16 };

/* Marks the receipt of a charge that was made while its subject was cut off. */
#define RECEIPT_OWED (UINT64_C(1) << 63)

/* What a node remembers of any subject that it has seen. */
struct subject {
    struct subject *next;
    struct list by_use;
    struct list unsaved; /* in the engine's, or in none */
    uint64_t id;
    char *value; /* its ledger as last seen */
    size_t value_len;
    uint64_t idle_ns;
    uint64_t counted_ns; /* since when `asks` counts */
    uint32_t asks, asks_before;
    bool refusing;
    bool is_inherited; /* its value is from a saved state, and has not been compared since */
    size_t weight;     /* bytes counted against the cap */
    struct work *work; /* or NULL */
};

struct lease {
    uint64_t units; /* left to serve */
    uint64_t block; /* at the start */
    uint64_t ends_ns;
    uint64_t receipt;
};

/* This node's part in one budget. */
struct stake {
    const struct weir_rule *rule;   /* that its lease was charged under */
    const struct weir_rule *latest; /* that it was asked about; the next draft changes to it */
    struct lease lease;
    struct lease drafted; /* its `units` are those that it takes over from `lease` */
    uint64_t demand, demand_since_ns;
    uint64_t awaited; /* by the last draft's patient waiters */
    uint64_t unsaved; /* owed since the subject was last saved */
    /* Under a concurrency limit: */
    uint64_t in_flight;
    uint64_t granted;             /* more, if the draft is written */
    uint64_t written, written_ns; /* what the store has */
    uint64_t drafted_slots;       /* and what the draft has: those two, and a lease's spare ones */
    uint64_t leased_slots;        /* how many may be in flight while the lease lasts */
};

struct refund {
    const struct weir_rule *rule;
    uint64_t units, receipt;
};

enum swap_state { SWAP_NONE, SWAP_SENT, SWAP_TO_RESEND };

/* What a subject has only while something is going on. */
struct work {
    struct subject *subject;
    struct list turn;  /* in one of the engine's `due`, `paused` and `cut_off`, or in none */
    struct list watch; /* in the engine's `watched` */
    uint64_t watch_ns;
    struct list waiting; /* waiters for the next swap */
    struct list drafted; /* waiters whose outcomes depend on this one */

    struct ledger view; /* the value, decoded; while cut off, with this node's spending scaled up */
    bool has_view;
    uint64_t seen_ns; /* the value was the store's at this time or later */
    uint64_t announced_ns;

    struct buf stakes;
    struct buf refunds;
    struct ledger owed; /* spent, and not yet charged in the store */
    bool wants_renewal;
    bool is_cut_off;
    bool is_late;    /* it was cut off by a waiter's deadline, and no swap has failed since */
    struct buf lost; /* a value that the store has lost, until it is written back */

    struct swap swap;
    enum swap_state state;
    struct buf draft;
    uint64_t signer; /* the node that the draft names as its writer */
    uint64_t drafted_ns, sent_ns;
    size_t refunds_drafted; /* bytes of `refunds` */
    struct ledger owed_drafted;
    struct buf orphans; /* refunds that fall due if the draft is written, as its waiters have gone */
    bool may_ban;       /* the draft has a ban in it */
    bool is_scarce;     /* or a slow budget that is nearly spent */
    bool is_doubtful;   /* an earlier sending of this swap went unanswered */
    unsigned conflicts; /* in a row */
};

/* A query on its way round its subjects, one after another. */
struct waiter {
    struct budget_query *query;
    struct inbox *inbox;
    struct list link;   /* in a work's `waiting` or `drafted`, or in the inbox */
    struct list by_age; /* in the engine's `waiters` */
    struct work *work;  /* that it waits on, or NULL */
    bool is_drafted;
    bool was_denied;           /* it met an outage in which this node has no share */
    bool is_patient;           /* the draft had no room for it, and it will try the next */
    uint64_t patient_until_ns; /* the fleet's; 0 until it has been patient with the present subject */
    uint64_t asked_ns;
    struct weir_time asked; /* the fleet's; outcomes count from it until the end */
    uint32_t visited;       /* a bit for each charge whose outcome is final */
    uint32_t visiting;      /* and for each of the present subject's */
    uint32_t unsure;        /* and for each that is refused although its budget may have room */
    uint64_t delay_ns, drafted_delay_ns;
};

struct engine {
    struct engine_settings settings;
    struct fleet_clock clock;
    uint64_t nodes;
    uint64_t fewer_since_ns; /* since when heartbeats have found fewer, or 0 */
    uint64_t former_node;
    bool has_met;      /* the store has answered a heartbeat */
    bool has_left;     /* and one that said goodbye */
    bool trusts_store; /* over inherited values, since it may have been emptied on purpose */
    uint64_t round_trip_ns, slow_until_ns;
    struct weir_time local, now; /* the node's time and the fleet's, as of the present call */
    uint64_t last_token;
    bool is_urgent, is_winding_down;

    struct subject **buckets;
    size_t bucket_mask;
    struct list by_use;  /* subjects, least lately used first */
    struct list due;     /* works that have a swap to send */
    struct list paused;  /* that will again in a moment */
    struct list cut_off; /* that take turns to try the store */
    struct list watched; /* every work, in order of `watch_ns` */
    struct list waiters; /* oldest first */
    struct vigil vigil;  /* over them */
    size_t swaps_in_flight, works_cut_off;
    uint64_t probed_ns, unpaused_ns;
    size_t memory;
    struct list unsaved; /* subjects */
    bool must_save;
    size_t audit_cursor, audit_left; /* in buckets */
    uint64_t audited_ns;
    struct ledger scratch; /* a draft, or a value that has just come */
    struct ledger spare;   /* for use within one function */
    struct engine_stats stats;
};

static inline void engine_set_time(struct engine *engine, struct weir_time now)
{
    engine->local = (struct weir_time){MAX(engine->local.steady_ns, now.steady_ns), now.wall_ns};
    engine->now = fleet_clock_now(&engine->clock, engine->local);
}

/* How long another node may take to give back what it has no use for. */
static inline uint64_t engine_patience_ns(const struct engine *engine)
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

static inline uint64_t charge_subject(const struct weir_charge *charge)
{
    return charge->outcome.overflow ? OVERFLOW_SUBJECT : charge->subject;
}

#define EACH_BIT(index, mask)                                                                                \
    for (uint32_t bits_ = (mask), index; bits_ && ((index) = (uint32_t)__builtin_ctz(bits_), true);          \
         bits_ &= bits_ - 1)

/* ---- subject.c: the table ---- */

struct subject *subject_find(const struct engine *engine, uint64_t id);

/* A subject's work, making either if need be. NULL at the memory cap, unless `forced`, or without memory. */
struct work *work_open(struct engine *engine, uint64_t id, bool forced);
void work_close(struct engine *engine, struct work *work);
void subject_free(struct engine *engine, struct subject *subject);

/* Brings the memory that a subject is counted for up to date. */
void subject_weigh(struct engine *engine, struct subject *subject);

/* Has a subject saved: soon, or `at_once`, before any answer that depends on it is given. */
void subject_changed(struct engine *engine, struct subject *subject, bool at_once);

/* Forgets a few of the subjects whose ledgers have gone idle. */
void subjects_expire(struct engine *engine);

void subject_count_ask(const struct engine *engine, struct subject *subject);
bool subject_is_busy(const struct engine *engine, const struct subject *subject);

static inline struct span subject_value(const struct subject *subject)
{
    return (struct span){subject->value, subject->value_len};
}

static inline bool work_owes(const struct work *work)
{
    return work->owed.lines.len || work->owed_drafted.lines.len;
}

/* Takes note of the store's value. False without memory. */
bool work_see(struct work *work, struct span value);

/* The view, at the present time. */
struct ledger *work_view(struct engine *engine, struct work *work);

/* Has the work looked at again one term from now. */
void work_watch(struct engine *engine, struct work *work);

/* ---- stake.c: leases, slots and what is given back ---- */

struct stake *stake_find(const struct work *work, const struct weir_rule *rule);

/* NULL without memory. It may move the others. */
struct stake *stake_open(const struct engine *engine, struct work *work, const struct weir_rule *rule);

/* How long a lease on such a limit lasts; 0 if it is never leased. */
uint64_t lease_term_ns(const struct weir_limit *limit);

/* The units or slots that a stake can serve now under `rule`. The stake may be NULL. */
uint64_t lease_units(const struct engine *engine, const struct stake *stake, const struct weir_rule *rule);

void lease_take(struct engine *engine, struct work *work, struct stake *stake, uint64_t units);

/* Whether the stakes call for a swap. */
bool stakes_are_due(const struct engine *engine, const struct work *work);

/* Whether there is a lease or a slot that must yet be given back. */
bool stakes_are_held(const struct work *work);
bool stakes_serve(const struct engine *engine, const struct work *work);

/* The steps of a swap: before its waiters are judged, after them, and once it has been written. */
void stakes_begin_draft(struct engine *engine, struct work *work);
bool stakes_end_draft(struct engine *engine, struct work *work, struct ledger *ledger);
void stakes_commit(struct engine *engine, struct work *work);

/* Drops leases and refunds that the store's value may no longer cover. Nothing is given back for them. */
void stakes_void(struct work *work);

void work_give_back(struct engine *engine, struct work *work, struct refund refund);

/* Spends what a request cost beyond its reservation, whether or not it fits. */
void work_add_debt(struct engine *engine, struct work *work, const struct weir_rule *rule, uint64_t units);

/* Spends units that the store has yet to hear of. Returns the receipt. */
uint64_t work_owe(struct engine *engine, struct work *work, const struct weir_rule *rule, uint64_t units);

/* ---- visit.c: judging a query's charges on one subject ---- */

enum source {
    FROM_LEASES, /* and from the view, if it is fresh */
    FROM_DRAFT,  /* the engine's scratch ledger, which is to be written */
    FROM_SHARE,  /* this node's share of the view */
    FROM_NOWHERE /* refuses what costs anything */
};

/* Fills in the outcomes of the charges that the waiter is visiting. From leases, it is false, with nothing
 * spent, when only the store can say. From a draft, it is true if the ledger was changed, and a waiter that
 * it leaves patient has no outcomes yet. */
bool waiter_visit(struct engine *engine, struct work *work, struct waiter *waiter, enum source source);

/* ---- doubt.c: whether a budget that has no room is really spent ---- */

/* Until when, on the fleet's clock, units may come back that would let a refused charge pass; otherwise 0. */
uint64_t doubt_lasts_until(const struct engine *engine, const struct work *work, struct ledger *ledger,
                           const struct weir_charge *charge);

/* Whether a refused charge would fit `budget` but for what a silent node has left in the ledger. */
bool doubt_is_stranded(const struct engine *engine, const struct ledger *ledger, const struct budget *budget,
                       const struct weir_charge *charge);

/* For a subject that is cut off: its whole budget, with no more spent than this node is sure of. */
void doubt_least_spent(struct engine *engine, struct work *work, const struct weir_rule *rule,
                       struct budget *least);

/* ---- audit.c ---- */

/* Takes note of `value`, which `found` was decoded from, together with whatever the store has lost of what
 * was seen before. It spoils `found`. False without memory. */
bool work_see_restored(struct engine *engine, struct work *work, struct ledger *found, struct span value);

/* Starts the next few swaps of an audit. */
void engine_audit_some(struct engine *engine);

/* ---- query.c ---- */

/* Goes on with a waiter whose present subject has been judged. */
void waiter_resume(struct engine *engine, struct waiter *waiter);

/* Judges a waiter's present subject without the store, and goes on. Only one that is cut off has a share. */
void waiter_give_up(struct engine *engine, struct waiter *waiter);

/* ---- swap.c ---- */

/* Puts a work in line if it needs a swap. */
void work_schedule(struct engine *engine, struct work *work, bool urgent);

/* Decides without the store from now on, for the waiters too, until a swap is answered. */
void work_cut_off(struct engine *engine, struct work *work);

/* Drafts what is owed as a swap that `writer` may have sent before a restart. False without memory. */
bool work_resume_swap(struct engine *engine, struct work *work, struct writer writer);

bool work_needs_swap(const struct engine *engine, const struct work *work);

/* Gives the subject that has been cut off for longest another try. */
void engine_probe(struct engine *engine);
