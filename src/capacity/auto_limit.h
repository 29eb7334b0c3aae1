/* `capacity: auto`: finds how many requests an upstream works on at once, from how long they take.
 *
 * A queue inside the upstream delays every request, so it shows in the fastest ones: the least latency of a
 * round rises above the least ever seen for that endpoint, its *base*. Slow endpoints and uneven ones do not
 * have that effect. The delay gives the queue's length by Little's law, and the limit is set a little above
 * the requests that are not in that queue. There is no limit until a queue has been seen.
 *
 * Some upstreams let a newcomer overtake their queue now and then, so their fastest answers stay fast. That
 * shows as a median far above what the endpoint took at a much lower load, and medians then serve instead.
 * A gateway that is flooded from its start has seen no low load. Its first answer stands in for that if
 * latencies have climbed from there step by step, as they do while a queue fills. A slow endpoint with some
 * cached answers has nothing between the two.
 *
 * Every cut is a *trial*. If fewer requests do not shorten the delay, the upstream has merely become slower:
 * the cut is undone and the bases are measured again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "capacity/shedding.h"

enum {
    AUTO_ENDPOINTS = 256, /* those whose hashes collide count as one */
    AUTO_RECENT = 15,     /* latencies that a median is taken of */
};

/* In place of an endpoint, for answers whose latency says nothing. */
enum { ENDPOINT_FAILED, ENDPOINT_SHED, ENDPOINT_LEAST };

struct auto_sample {
    uint64_t endpoint;   /* a hash of what kind of request it was, or ENDPOINT_SHED */
    uint64_t started_ns; /* it has just been answered */
    uint32_t load;       /* the requests in flight when it started, itself included */
};

struct auto_endpoint {
    uint64_t base_ns; /* 0 if it is not known */
    /* In this round. A fresh request is one that also began in it. */
    uint32_t answered, fresh;
    uint64_t least_ns;   /* of the fresh ones */
    uint64_t latency_ns; /* the sum over all that were answered */
};

/* What is known of an endpoint for its medians. */
struct auto_history {
    uint32_t calm_load, calm_count; /* the lowest load that it has met, and the samples near that */
    double calm_ns;                 /* their mean */
    /* Its first answer, and how far latencies have risen from there with no jump. */
    uint64_t first_ns, climbed_ns;
    uint32_t last_load; /* of the latest answer */
    uint64_t count;
    uint64_t recent_ns[AUTO_RECENT];
};

struct auto_round {
    uint64_t began_ns;
    uint32_t fresh;
    uint32_t least_load;
    uint32_t busiest;                /* the endpoint with the most latency */
    bool held_back;                  /* a request waited for a seat */
    double latency_ns;               /* the sum over all that were answered */
    double own_busy_ns, all_busy_ns; /* requests in flight, times time: at this gateway, and in the fleet */
};

/* What a round showed. */
struct auto_finding {
    double load, least_load;
    double queued;       /* of the load, inside the upstream */
    double delay_ns;     /* in that queue */
    uint64_t latency_ns; /* the least or the median, of the busiest endpoint */
};

struct auto_limit {
    uint32_t limit; /* 0 for none */

    /* Its own. */
    struct auto_round round;
    struct auto_finding before_trial; /* its load is 0 if there is no trial */
    uint32_t limit_before_trial;
    uint32_t doubts; /* false alarms, lately; each doubles the length of a round */
    uint32_t rounds, calm_rounds, rounds_since_dip, rounds_to_first_dip;
    uint64_t needed_ns; /* when the limit last held a request back */
    uint64_t common_delay_ns;
    struct auto_finding last;
    bool by_median;
    struct shedding shedding; /* while it has a limit, that is the limit */
    struct auto_endpoint endpoints[AUTO_ENDPOINTS];
    struct auto_history histories[AUTO_ENDPOINTS];
};

/* If the upstream `may_be_full` already, its bases may hold a queue, and one early dip finds that out. */
void auto_limit_init(struct auto_limit *self, bool may_be_full, uint64_t now_ns);

/* Tells it how things stood during the last `elapsed_ns`. */
void auto_limit_observe(struct auto_limit *self, uint64_t elapsed_ns, uint32_t own_running,
                        uint32_t all_running, bool held_back);

/* Takes a sample, and returns whether the limit has changed. It does only if this gateway `leads`. */
bool auto_limit_sample(struct auto_limit *self, struct auto_sample sample, bool leads, uint64_t now_ns);

/* Tells it that a request was shed at another gateway, and returns whether the limit has changed. */
bool auto_limit_shed_elsewhere(struct auto_limit *self);

/* Takes over the limit that another gateway has set. */
void auto_limit_follow(struct auto_limit *self, uint32_t limit, uint64_t now_ns);
