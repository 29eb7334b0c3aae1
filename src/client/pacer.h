/* Everything known of one credential's budgets at one origin. It has no pointers, locks or clock, so it can
 * live in a file that processes share; all zeroes is a new one. */
#pragma once

#include "client/estimate.h"
#include "client/rate_cap.h"
#include "client/retry.h"
#include "client/routes.h"
#include "client/throttle.h"

enum { MOST_ESTIMATES = 32 };

struct pacer {
    uint64_t serial;    /* of the latest request */
    uint64_t answers;   /* since it was last idle for long */
    uint64_t active_ns; /* the latest request or answer */
    struct timing timing;
    struct inflight inflight;
    struct inflight probes; /* requests on routes whose budgets are unknown */

    uint64_t paused_until_ns;   /* by a refusal that no budget explains */
    uint64_t cautious_until_ns; /* by any refusal: no untried route is tried */
    /* A round is the requests that left since the last refusal. Only its first refusal counts. */
    uint64_t refused_at_serial;
    unsigned refused_rounds; /* in a row */

    /* The server's clock read `server_ns` or later at `server_at_ns` of ours. Date is up to 1 s behind. */
    uint64_t server_ns, server_at_ns;

    struct rate_cap asked; /* the rate that the user asked for */
    struct rate_cap found; /* the rate that the throttle found */
    struct throttle throttle;
    struct routes routes;
    uint32_t estimate_count;
    struct estimate estimates[MOST_ESTIMATES];
};

/* One attempt, from pacer_acquire to pacer_observe. */
struct ticket {
    struct route_key route;
    uint64_t serial;
    uint64_t sent_ns;
    uint32_t overlap; /* requests in flight when it left */
    uint32_t charged; /* a bit for each estimate that it spends from */
    uint32_t alone;   /* those on which nothing else was in flight */
    bool probe;
    bool throttled;
};

struct delay {
    uint64_t ns;   /* 0 to go now */
    bool unsure;   /* an answer is awaited, so `ns` is only when to look again */
    bool everyone; /* it holds for every route */
};

/* Takes `ticket->route`. With no delay, counts the request as sent and fills in the rest. */
struct delay pacer_acquire(struct pacer *pacer, struct ticket *ticket, struct rate rate, uint64_t now_ns);

/* Ends a ticket. */
void pacer_observe(struct pacer *pacer, const struct ticket *ticket, const struct attempt_result *result,
                   uint64_t now_ns);
