/* Holds one thread's requests until their budgets allow them, in order of arrival, and decides what follows
 * each attempt. It is what `weir fetch`, `weir pace` and the library have in common; they supply the I/O. */
#pragma once

#include "base/list.h"
#include "client/ledger.h"

#define MAY_HAVE_RUN "not repeated, because it may have taken effect and has no Idempotency-Key"

/* One request's place with a governor. */
struct turn {
    struct list link; /* among the waiting */
    struct digest identity;
    struct ticket ticket;
    uint64_t not_before_ns;
    uint64_t deadline_ns; /* for leaving */
    unsigned attempts;
    bool idempotent, keyed; /* as in struct attempt */
    bool in_flight;
};

struct governor {
    /* Its owner sets these before governor_init. */
    void (*go)(struct turn *turn);
    void (*expire)(struct turn *turn, uint64_t wait_ns); /* it could not leave by its deadline */

    struct rate rate;
    unsigned most_attempts;
    void (*notice)(void *context, const char *text); /* or NULL */
    void *context;
    struct ledger *ledger;
    struct list waiting;
    struct weir_allowance allowance; /* the latest that was reported */
    uint64_t retries;
    uint64_t random;
    uint64_t next_warning_ns, next_wait_notice_ns;
};

/* Takes `rate`, `attempts`, `unshared` and `on_notice` from the options. */
bool governor_init(struct governor *governor, const struct weir_client_options *options, struct error *error);
void governor_fini(struct governor *governor);

void turn_init(struct turn *turn, struct span origin, const struct http_head *request, uint64_t deadline_ns);

/* Whether the request could be repeated if its connection failed now. */
bool turn_repeatable(const struct turn *turn, bool sent);

/* Makes a turn wait for governor_run. */
void governor_enqueue(struct governor *governor, struct turn *turn);

/* Calls `go` or `expire` for each turn that is due. Returns the nanoseconds until it should run again, if
 * nothing is enqueued or judged before then; UINT64_MAX when nobody waits. */
uint64_t governor_run(struct governor *governor);

/* Tells everyone who shares the budget how an attempt ended. */
void governor_report(struct governor *governor, struct turn *turn, const struct outcome *outcome);

/* Whether to enqueue the turn again after this outcome; if so, sets its `not_before_ns`. `sent` is as in
 * struct attempt, and `cause` names a failed connection. When the deadline, the server or the
 * risk of a second effect forbids it, `why_not` says so. */
bool governor_retries(struct governor *governor, struct turn *turn, const struct outcome *outcome, bool sent,
                      const char *cause, struct error *why_not);

/* For a turn that ends, in whatever state. */
void governor_withdraw(struct governor *governor, struct turn *turn);

static inline double in_seconds(uint64_t ns)
{
    return (double)ns / (double)NS_PER_S;
}
