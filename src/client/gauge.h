/* Follows the level of a budget between reports, so that a request waits only for what it needs. That takes
 * two things which headers do not state, and which are learned.
 *
 * The refill: a bucket's reset is when it is full, so each report implies the time that it takes to fill
 * from empty. While reports with different levels and resets agree on that, the budget is a bucket. Otherwise
 * nothing is expected back before the reset.
 *
 * The cost: a request has a weight, which is its estimated tokens, or 1. The fall between reports gives the
 * units that the server charges for each unit of weight.
 *
 * Requests that leave close together, in a burst, reach the server in any order. So a report on one of them
 * is uncertain by the weight of the others. */
#pragma once

#include "client/report.h"

enum { BURSTS_KEPT = 32 };

struct gauge {
    double limit;
    double level; /* at `level_ns`, after every request that has left */
    uint64_t level_ns;
    uint64_t reset_at_ns;
    uint64_t steady_until_ns; /* a window gives nothing back before this */
    uint32_t weight_sent;     /* in all; it wraps */

    struct burst {
        uint32_t from, to; /* by `weight_sent` */
    } bursts[BURSTS_KEPT]; /* the latest that had more than one request */
    uint32_t burst_count;
    uint32_t burst_from; /* of the one that is under way, however small */
    uint64_t burst_since_ns;

    double least_fill_s, most_fill_s; /* that the latest reports agree on */
    double least_spent, most_spent;   /* among those */
    uint64_t nearest_reset_ns;        /* and one of them was full within this long, */
    uint64_t farthest_reset_ns;       /* and one not before this long */
    bool contradicted;                /* some reports have not agreed */
    double per_s;                     /* the refill; 0 unless it is known to be a bucket */
    double most_per_s;                /* that it may be, where `per_s` is only the least */

    double charged, weighed; /* sums over recent samples */
    uint32_t samples;
    double stated_cost; /* that the server last asked for up front; or 0 */
    bool reserves;      /* it wants room for a request's whole weight, even if it then charges less */

    uint64_t reported_serial; /* the highest */
    struct anchor {
        uint64_t sent_ns; /* 0 for none */
        uint32_t weight_sent;
        double level, uncertain_weight;
    } anchor; /* the report from which the next sample is measured */
};

/* A request's part in a gauge. */
struct gauge_charge {
    uint32_t weight;
    uint32_t weight_sent; /* the gauge's, once this was added */
    bool counted;         /* it was known to be charged here, so `weight_sent` is set */
    bool refused;
    bool open_ended; /* it names no maximum for its output */
    bool in_tokens;  /* its weight is an estimate of tokens */
    bool per_minute; /* the API is one whose buckets are known to fill in a minute */
    double stated_cost;
    double stated_per_s;
};

double gauge_level(const struct gauge *gauge, uint64_t now_ns);

/* The level at which a request may leave. All but an `urgent` one leave a reserve for errors of estimate. */
double gauge_need(const struct gauge *gauge, const struct gauge_charge *charge, bool alone, bool urgent);

/* 0 if the level covers `need` now. */
uint64_t gauge_ready_at(const struct gauge *gauge, double need, uint64_t now_ns);

/* Returns `weight_sent`. */
uint32_t gauge_spend(struct gauge *gauge, uint32_t weight, uint64_t now_ns);

void gauge_update(struct gauge *gauge, const struct report *report, const struct gauge_charge *charge,
                  uint64_t now_ns);

/* After gauge_update, for a refusal that asks for `wait_ns` or names none: whether this budget explains it.
 */
bool gauge_refuse(struct gauge *gauge, const struct report *report, const struct gauge_charge *charge,
                  uint64_t wait_ns);
