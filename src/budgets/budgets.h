/* The budgets of a store: where the gateway's charges are decided, and what outlives the process.
 *
 * A subject's text is "KIND:VALUE", as in "ip:192.0.2.1"; an issued key's is BUDGETS_KEY_PREFIX and its id. A
 * combination is several of those with spaces between. It is shown in lists of bans, so it must never hold a
 * credential. */
#pragma once

#include <weir/limiter.h>

#include "base/error.h"
#include "base/list.h"
#include "base/span.h"

#define BUDGETS_KEY_PREFIX "key:"

struct total_reading;
struct uv_loop_s;

/* A write to a shared store that may or may not have been made. All zeroes is none, and one without a token
 * was made. */
struct doubtful_write {
    uint64_t gateway, token, at_ns;
    uint64_t units; /* what the total reached, if it was made */
};

/* One decision. The asker owns it and its charges, and keeps both until it is answered or cancelled. */
struct budget_query {
    struct weir_charge *charges;
    size_t count;
    uint32_t occupant;            /* whose share pays for new subjects: see limiter/occupancy.h */
    struct total_reading *totals; /* gets a reading for each charge whose rule has a total; may be NULL */
    const struct total_reading *window; /* with CHARGE_TOTAL, says which window's total is meant */
    /* Gets, for each charge that is CHARGE_UNSETTLED, the units of its budget that count as spent and may
     * soon come back. NULL if there is no such charge. */
    uint64_t *unsettled;
    void (*answered)(struct budget_query *query); /* on the client's loop, and never from within `decide` */

    struct weir_verdict verdict;
    struct weir_time decided_at; /* what the durations in the verdict and the outcomes count from */
    bool unavailable;            /* refused although no budget is known to be spent */
    /* With `unavailable`: the cause is this subject's alone, as when its share of an outage is used up. The
     * outcomes then say to ask again in a second. */
    bool is_postponed;

    /* With a `window`, `cancel` takes nothing back, and sets this if the charge may have been made. Asked
     * again with it, even by a later process, the store adds nothing unless it surely lacks the charge. */
    struct doubtful_write doubt;

    void *pending; /* the client's */
};

/* One worker's way to the budgets, for use on that worker's loop alone. */
struct budget_client {
    /* As weir_decide, with `now` from weir_now. True if the query is answered already, which the embedded
     * store always does; otherwise `answered` follows within 250 ms. */
    bool (*decide)(struct budget_client *client, struct budget_query *query, struct weir_time now);

    /* Withdraws a query that has not been answered. It is charged nothing, and `answered` is not called.
     * NULL in a client whose `decide` always answers. */
    void (*cancel)(struct budget_client *client, struct budget_query *query);

    /* As weir_settle: a refund, a final cost, or a freed slot. It never waits. */
    void (*settle)(struct budget_client *client, struct weir_charge *charge, uint64_t cost,
                   struct weir_time now);

    /* No query may be waiting. The loop must run on until its handles have closed. */
    void (*close)(struct budget_client *client);

    /* False while it has nothing to decide by: neither an answer from a shared store nor a checkpoint. */
    bool (*is_ready)(struct budget_client *client);
};

struct budgets_stats {
    struct weir_stats table;
    uint64_t failures; /* saves or round trips that failed, ever */
    bool failing;      /* the disk or the shared store is not taking writes now */
    bool is_behind;    /* and so may lack some spending, which a store that is only slow does not */
    uint32_t gateways; /* in the fleet, as last heard; 0 outside one */
};

struct budgets;

typedef void budgets_ban_visitor(void *context, const struct weir_ban *ban);

/* Any thread may call these. `read` and those that take an error may block, so keep them off the workers'
 * loops. They work whether or not a gateway runs, and reach a running one within a second. */
struct budgets_ops {
    /* Only in a store opened for serving. NULL without memory. */
    struct budget_client *(*open_client)(struct budgets *budgets, struct uv_loop_s *loop);

    /* Fills in the outcomes of any number of charges of cost 0. The `receipt` of one that is CHARGE_UNSETTLED
     * gets what a query's `unsettled` would. Only in a store opened for serving. */
    void (*read)(struct budgets *budgets, struct weir_charge *charges, size_t count);

    /* `visit` must not use the store. */
    bool (*each_ban)(struct budgets *budgets, budgets_ban_visitor *visit, void *context, struct error *error);

    /* As weir_lift, for a subject that `each_ban` gave. */
    bool (*lift)(struct budgets *budgets, uint64_t subject, struct error *error);

    /* As weir_reset, for the subject with this text. */
    bool (*reset)(struct budgets *budgets, struct span subject, struct error *error);

    /* Only in a store opened for serving. */
    struct budgets_stats (*stats)(struct budgets *budgets);

    /* Saves what has changed, and frees everything. Every client must be closed. */
    void (*close)(struct budgets *budgets);

    /* Saves what has changed, and blocks until then. `stats` tells whether that failed. Only in a store
     * opened for serving. NULL where charges are stored before they are served. */
    void (*save)(struct budgets *budgets);
};

struct budgets {
    const struct budgets_ops *ops;
    /* For weir_rule, weir_subject, weir_prefetch and weir_limiter_set_memory; decisions go through a client.
     * NULL unless the store was opened for serving. */
    struct weir_limiter *limiter;
};

/* Lifts the bans on the subject that a person named: its whole text, or what follows "KIND:". Sets `lifted`
 * to how many bans that was. */
bool budgets_lift_named(struct budgets *budgets, struct span name, size_t *lifted, struct error *error);

/* Each refills the subject's own budgets, and lifts the bans on it and on its combinations. */
bool budgets_reset_subject(struct budgets *budgets, struct span subject, struct error *error);
bool budgets_reset_key(struct budgets *budgets, uint64_t id, struct error *error);

/* For the backends: a warning about a count that rises, given once a minute at most. Starts as zeroes. */
struct budgets_warning {
    uint64_t count, given_ns;
};

bool budgets_warning_is_due(struct budgets_warning *warning, uint64_t count);
void budgets_warn_of_overflow(struct budgets_warning *warning, uint64_t overflows);

/* The embedded implementation, in files of the folder `data_dir`, which must exist. With `serving` it loads
 * what was saved and starts the thread that saves; the caller makes sure that one process at most does so.
 * A damaged file or a full disk is logged, and is no failure. */
struct budgets *budgets_open_embedded(const char *data_dir, bool serving, size_t memory, struct error *error);
