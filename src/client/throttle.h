/* Paces routes whose server refuses without saying what it allows. There is none until the first refusal.
 *
 * Mostly it finds a rate. That starts low and climbs quickly; from the second refusal, each cuts it a little
 * and it creeps back, so slowly that refusals stay under 3% of requests.
 *
 * A server that stays shut for seconds has a long window. Single requests try it at the lengths that windows
 * usually have, and the one that passes gives the rate: what had passed before, over that length.
 *
 * A burst that ends in a Retry-After suggests a window instead: so many requests in so many seconds. Then as
 * many go in each window, and now and then one more, to see whether that still holds. */
#pragma once

#include "client/inflight.h"
#include "client/rate_cap.h"
#include "client/routes.h"
#include "limiter/budget.h"

struct throttle {
    struct route_key scope; /* it covers the routes that begin so; with a depth of 0, all */
    struct route_label label;

    uint64_t paused_until_ns;
    uint64_t active_ns;
    /* A round is the requests that left since the last refusal. Only its first refusal counts. */
    uint64_t refused_at_serial;
    uint32_t barren_rounds;                       /* in a row in which nothing passed */
    uint32_t refusals;                            /* since the last success */
    uint32_t short_rounds;                        /* or little */
    uint64_t shut_ns;                             /* the longest that the server has kept refusing */
    uint32_t passed_by;                           /* requests of this round that succeeded on other routes */
    uint64_t since_ns;                            /* the start of the round */
    uint64_t first_sent_ns;                       /* in it; or 0 */
    uint64_t successes;                           /* in it */
    uint64_t earlier_since_ns, earlier_successes; /* the same of the round before */
    uint64_t opened_ns;  /* when the first success of the latest round to have one left */
    uint64_t tried_ns;   /* the length of window that the next request tries; or 0 */
    uint64_t per_window; /* what a long window held; or 0 */
    bool settled;        /* a round has outlasted that window, so its length needs no more trying */

    double per_s;   /* 0 for no limit */
    double ceiling; /* the rate at the last cut, or 0 while it climbs */
    double creep;   /* the share of the rate that a success adds */
    struct rate_cap cap;

    struct rate window; /* a count of 0 for none */
    uint32_t disproofs;
    uint64_t until_extra;  /* successes before one more than the window holds is tried */
    uint64_t extra_serial; /* of that request */
    uint64_t answered_ns;
    struct inflight inflight;
    struct budget passed;
};

/* How an attempt ended. */
struct throttle_answer {
    uint64_t serial, latest_serial;
    uint64_t sent_ns;
    uint64_t wait_ns; /* that a refusal named; or 0 */
    bool held;        /* the request had waited for the rate */
};

static inline bool throttle_covers(const struct throttle *throttle, const struct route_key *route)
{
    return route_common_depth(&throttle->scope, route) == throttle->scope.depth;
}

/* Whether a refusal on another route, which asks for `wait_ns` or names none, is one of this limit's. */
bool throttle_explains(const struct throttle *throttle, const struct route_key *route, uint64_t wait_ns,
                       uint64_t now_ns);

/* Whether a refusal on one of its many routes may be this limit's, rather than that route's own. */
bool throttle_expects(const struct throttle *throttle, uint64_t wait_ns, uint64_t now_ns);

/* The earliest time for a request, unless `unsure` is set: then an answer that is on its way decides. */
uint64_t throttle_ready_at(struct throttle *throttle, uint64_t timeout_ns, uint64_t now_ns, bool *unsure);

/* Returns whether the request has waited for the rate. */
bool throttle_spend(struct throttle *throttle, uint64_t serial, uint64_t now_ns);

void throttle_succeed(struct throttle *throttle, const struct throttle_answer *answer, uint64_t now_ns);
void throttle_refuse(struct throttle *throttle, const struct throttle_answer *answer, uint64_t now_ns);
