/* What a user declares, besides what an API announces: limits, a concurrency, and a priority. */
#pragma once

#include "base/units.h"
#include "client/rate_cap.h"
#include "client/routes.h"
#include "limiter/budget.h"

enum { MOST_DECLARED = 8, MOST_CONCURRENCY = 1024 };

enum priority { PRIORITY_LOW = -1, PRIORITY_NORMAL, PRIORITY_HIGH };

#define PRIORITY_FIELD "Weir-Priority"

/* No more than `rate.count` matching requests in any period. It views the text that it was read from. */
struct declared_limit {
    struct span method; /* empty for any */
    struct span path;   /* a prefix, or a pattern with "*"; empty for any */
    struct rate rate;
    uint64_t id; /* the same for another count, which then takes over what was spent */
};

/* All zeroes declares nothing. */
struct terms {
    struct rate rate; /* an even pace; a count of 0 for none */
    struct declared_limit limits[MOST_DECLARED];
    unsigned limit_count;
    /* A limit's path may also be written from `base` on, with or without "/" and `name` before it. */
    struct span base, name;
    unsigned concurrency;
    enum priority priority;
};

/* Reads "[METHOD] [/PATH] RATE", which must outlive `terms`. */
bool terms_add_limit(struct terms *terms, struct span text, struct error *error);

/* A bit for each limit that a request comes under. */
uint32_t terms_match(const struct terms *terms, struct span method, struct span path);

/* high, normal or low, in any letter case. */
bool priority_parse(struct span text, enum priority *priority);

/* What has been spent of a declared limit. Its times are Unix times, so it outlasts a reboot. */
struct counter {
    uint64_t id;
    struct rate rate; /* as last declared */
    struct route_label label;
    uint64_t charged_ns; /* the latest */
    struct rate_cap cap;
    struct budget budget;
};

struct counters {
    uint32_t count;
    struct counter at[MOST_DECLARED];
};

/* Finds the limit's counter, or makes one in place of that which empties soonest, and returns its index. */
uint32_t counters_find(struct counters *counters, const struct terms *terms,
                       const struct declared_limit *limit);

/* 0 if a request may leave now. */
uint64_t counter_wait_ns(struct counter *counter, uint64_t wall_ns);
void counter_spend(struct counter *counter, uint64_t wall_ns);
uint64_t counter_used(struct counter *counter, uint64_t wall_ns);

/* Takes whatever was charged from `from_ns` on to have been charged at `to_ns` or later. */
void counter_postpone(struct counter *counter, uint64_t from_ns, uint64_t to_ns);

/* When it will hold nothing, if it is left alone. */
uint64_t counter_empty_at(const struct counter *counter);
