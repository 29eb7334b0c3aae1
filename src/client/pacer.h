/* Everything known of one credential's budgets at one origin. It has no pointers, locks or clock, so it can
 * live in a file that processes share; all zeroes is a new one. pacer.c lets requests go, and
 * pacer_observe.c learns from their answers. */
#pragma once

#include "client/estimate.h"
#include "client/retry.h"
#include "client/terms.h"
#include "client/throttle.h"

enum { MOST_ESTIMATES = 32, MOST_THROTTLES = 8, MOST_GAUGED = 6 };

/* Whatever can hold a request is a gate, and has a bit in a set of them. Estimates come first. */
enum {
    FIRST_THROTTLE_GATE = MOST_ESTIMATES,
    FIRST_COUNTER_GATE = FIRST_THROTTLE_GATE + MOST_THROTTLES,
    RATE_GATE = FIRST_COUNTER_GATE + MOST_DECLARED,
    SEAT_GATE,
};

#define GATE(index) (UINT64_C(1) << (index))

/* Each priority has two ranks: see `starved`. */
enum { RANKS = 6 };

/* After this long without a request or a pause, what was found by trial is forgotten. */
#define FORGET_NS (300 * NS_PER_S)

struct pacer {
    uint64_t serial;    /* of the latest request */
    uint64_t answers;   /* since it was last idle for long */
    uint64_t active_ns; /* the latest request or answer */
    struct timing timing;
    struct inflight inflight;
    struct inflight probes; /* requests on routes whose budgets are unknown */

    /* The requests that have passed no throttle, since a lull or a refusal. A new throttle starts from them.
     */
    uint64_t run_since_ns, run_successes;

    /* The server's clock read `server_ns` or later at `server_at_ns` of ours. Date is up to 1 s behind. */
    uint64_t server_ns, server_at_ns;

    /* Gates at which requests of each rank wait, in any process. Lower ranks give way there. */
    struct claim {
        uint64_t gates, until_ns;
    } claims[RANKS];

    struct rate_cap asked; /* the rate that the user asked for */
    uint32_t estimate_count, throttle_count;
    struct routes routes;
    struct estimate estimates[MOST_ESTIMATES];
    struct throttle throttles[MOST_THROTTLES]; /* a free one has no `active_ns` */
    struct counters counters;
};

/* Only estimates need `timing.charged_ns`. Where none has come of the first requests, that is not shared. */
static inline bool pacer_keeps_charges(const struct pacer *pacer)
{
    return pacer->estimate_count || pacer->serial < CHARGES_KEPT;
}

/* What a request is, as far as its budgets go. */
struct demand {
    struct route_key route;
    uint32_t input, output; /* tokens, estimated; 0 unless its body is a prompt */
};

/* One attempt, from pacer_acquire to pacer_observe. */
struct ticket {
    struct demand demand;
    uint32_t overlap; /* requests in flight when it left */
    uint64_t serial;
    uint64_t sent_ns;
    uint32_t charged;                  /* a bit for each estimate that it spends from */
    uint32_t alone;                    /* those on which nothing else was in flight */
    uint32_t weight_sent[MOST_GAUGED]; /* of the gauges of the first few */
    uint32_t trial;                    /* the new prefix that it tries, or 0 */
    uint8_t throttles;                 /* a bit for each that it passed */
    uint8_t held;                      /* those whose rate it waited for */
    bool probe;
};

/* How a request asks to leave. */
struct ask {
    const struct terms *terms;
    uint32_t declared; /* see terms_match */
    enum priority priority;
    bool seatless;   /* the declared concurrency is taken up */
    bool starved;    /* by other processes, for some time; so it outranks others of its priority */
    uint64_t yields; /* gates at which it is behind others */
    uint64_t wall_ns;
};

struct delay {
    uint64_t ns;     /* 0 to go now */
    bool unsure;     /* another request decides, so `ns` is only when to look again */
    uint64_t queues; /* gates at which later requests must stay behind it, or smaller ones would starve it */
};

/* Takes `ticket->demand`. With no delay, counts the request as sent and fills in the rest. */
struct delay pacer_acquire(struct pacer *pacer, struct ticket *ticket, const struct ask *ask,
                           uint64_t now_ns);

/* Who knows best how long a refused request should wait. */
enum retry_timer {
    TIMER_BACKOFF,
    TIMER_PACER,
    TIMER_WINDOW_SEARCH, /* the pacer, which sent it to try a window's length, and will try a longer one */
};

/* Ends a ticket. */
enum retry_timer pacer_observe(struct pacer *pacer, const struct ticket *ticket,
                               const struct route_label *label, const struct attempt_result *result,
                               uint64_t now_ns);

/* Holds every route. */
void pacer_pause(struct pacer *pacer, uint64_t until_ns, uint64_t now_ns);
