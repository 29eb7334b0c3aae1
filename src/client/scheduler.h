/* Holds one thread's requests until their budgets allow them, by priority and then in order of arrival, and
 * decides what follows each attempt. It is what `weir fetch`, `weir pace` and the library have in common;
 * they supply the I/O. */
#pragma once

#include "base/list.h"
#include "client/pacer_table.h"

#define MAY_HAVE_RUN "not repeated, because it may have taken effect and has no Idempotency-Key"

/* One request's place with a scheduler. */
struct paced_request {
    struct list link; /* among the waiting */
    struct digest identity;
    struct span origin; /* its owner's */
    struct route_label label;
    struct ticket ticket;
    uint32_t declared; /* see terms_match */
    enum priority priority;
    bool graphql;
    enum retry_timer timer;
    bool retriable;        /* by its latest result, even if no attempts or time are left */
    bool connects;         /* the attempt may have to open a connection first */
    struct list seat_link; /* among the seated */
    unsigned seat;
    bool lacked_seat; /* at some time in this wait */
    uint64_t queued_ns;
    uint64_t connected_ns; /* when the attempt had its connection, if its owner can tell; or 0 */
    uint64_t not_before_ns;
    uint64_t deadline_ns;   /* for leaving */
    struct attempt attempt; /* the latest; its owner sets `sent` */
    bool in_flight;
};

struct scheduler {
    /* Its owner sets these before scheduler_init. */
    void (*go)(struct paced_request *paced);
    void (*expire)(struct paced_request *paced, uint64_t wait_ns); /* it could not leave by its deadline */

    struct terms terms; /* its owner may change them before the first request */
    unsigned most_attempts;
    bool attempts_chosen;                            /* by the user, so that every one counts */
    void (*notice)(void *context, const char *text); /* or NULL */
    void *context;
    struct pacer_table *table;
    struct list waiting;
    struct list seated;              /* the requests that count towards a declared concurrency */
    struct weir_allowance allowance; /* the latest that was reported */
    uint64_t answered_ns;            /* the latest answer under a declared limit */
    uint64_t retries;
    uint64_t random;
    uint64_t next_warning_ns, next_wait_notice_ns;
};

/* Takes `rate`, `attempts`, `unshared` and `on_notice` from the options. */
bool scheduler_init(struct scheduler *scheduler, const struct weir_client_options *options,
                    struct error *error);
void scheduler_fini(struct scheduler *scheduler);

/* Leaves a request that scheduler_withdraw can take. */
void paced_request_init(struct paced_request *paced);

/* For a request that is neither waiting nor in flight. `path` is as the API will see it, without the query.
 */
void scheduler_prepare(const struct scheduler *scheduler, struct paced_request *paced, struct span origin,
                       struct span path, const struct http_head *request, struct span body);

/* Makes a request wait for scheduler_run. */
void scheduler_enqueue(struct scheduler *scheduler, struct paced_request *paced);

/* Calls `go` or `expire` for each request that is due. Returns the nanoseconds until it should run again, if
 * nothing is enqueued or reported before then; UINT64_MAX when nobody waits. */
uint64_t scheduler_run(struct scheduler *scheduler);

/* Tells everyone who shares the budget how an attempt ended. */
void scheduler_report(struct scheduler *scheduler, struct paced_request *paced,
                      const struct attempt_result *result);

/* Whether to enqueue the request again after this result; if so, sets its `not_before_ns`. `cause` names a
 * failed connection. When the deadline, the server or the risk of a second effect forbids it, `why_not` says
 * so. */
bool scheduler_retries(struct scheduler *scheduler, struct paced_request *paced,
                       const struct attempt_result *result, const char *cause, struct error *why_not);

/* For an attempt whose response has ended. Enqueuing or withdrawing the request implies it. */
void scheduler_unseat(struct scheduler *scheduler, struct paced_request *paced);

/* For a request that ends, in whatever state. */
void scheduler_withdraw(struct scheduler *scheduler, struct paced_request *paced);
