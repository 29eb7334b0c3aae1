/* A finished request's final charges on their way to the totals, and what follows from them: overage and
 * thresholds. An addition points into no request, so it may outlast one and pass to another thread. */
#pragma once

#include "budgets/budgets.h"
#include "limiter/total.h"
#include "policy/policy.h"
#include "usage/usage.h"

struct notifier;
struct transaction;

enum part_stage { PART_WAITING, PART_SENT, PART_ADDED };

/* The charge to one total. */
struct part {
    struct addition *addition;
    const struct rule *rule; /* NULL after a restart */
    uint64_t included;       /* what lies past this is overage; 0 without `over` */
    bool is_money;
    struct total_reading reading;
    uint64_t window_ms; /* tells the window from the budget's others */
    uint64_t ends_ns;   /* the window, on the steady clock */
    uint64_t cost;
    bool was_refused; /* the request was, with little left */
    struct span subject;

    enum part_stage stage;
    struct weir_charge charge;
    struct budget_query query;
    uint64_t spent;   /* with PART_ADDED, what the total has reached */
    bool is_estimate; /* and it is to be sent after the next start */
};

struct overage {
    uint64_t units, money;
};

struct addition {
    /* For totals.c */
    struct totals *totals;
    struct list link, similar;
    uint64_t number;

    struct loaded_config *loaded; /* held, for the rules; NULL after a restart */
    uint64_t hash;                /* the same for additions that can be joined; 0 for one that cannot be */
    struct usage_event event;     /* only its caller and its statement */
    struct overage billed;        /* before a restart */
    size_t count;
    struct part parts[];
};

#define EACH_PART(part, addition)                                                                            \
    for (struct part * (part) = (addition)->parts; (part) < (addition)->parts + (addition)->count; (part)++)

/* For a finished request whose plan `is_watched`: makes its addition, and announces the bans that it began.
 */
void transaction_watch(struct transaction *txn);

/* Counts `other`, which has the same hash, into `addition`, and frees it. */
void addition_join(struct addition *addition, struct addition *other);

/* Once every part is added. It is never less than what is `billed`. */
struct overage addition_overage(const struct addition *addition);

/* Once every part is added: records the overage, announces the thresholds, and frees it. */
void addition_conclude(struct addition *addition, struct usage_recorder *recorder, struct notifier *notifier);
