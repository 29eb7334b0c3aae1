/* A gateway without sockets or a clock: one configuration's policy and budgets, driven by a log's records. It
 * takes the part of gateway/admit.c and of the response filters, and every rule is policy's. */
#pragma once

#include "simulate/callers.h"
#include "simulate/gaps.h"

struct simulator;

struct simulator_options {
    const struct config *config;
    const struct tier *tier; /* as in struct caller_source */
    bool has_key_field;
};

/* What it points to is good until the simulator's next decision, while the record is held. */
struct verdict {
    enum usage_outcome outcome;
    struct span caller;            /* the record's key, or a name that holds no secret */
    struct span limit;             /* that refused it */
    const struct pattern *pattern; /* of its first route, or NULL */
    uint64_t cost;                 /* that it asked of a tier's limits */
};

struct limit_counts {
    uint64_t met, shadowed; /* requests that it judged, and those that it would have refused in shadow */
    uint64_t missed;        /* requests that it could not judge */
    struct gap gap;         /* why */
};

struct simulator *simulator_new(const struct simulator_options *options, struct error *error);
void simulator_free(struct simulator *simulator);

/* Records come in the order of their times. False without memory. */
bool simulator_decide(struct simulator *simulator, struct log_record *record, struct verdict *verdict);

/* As weir_prefetch, for a caller whose request will follow. */
void simulator_prefetch(const struct simulator *simulator, struct span caller);

const struct limit_counts *simulator_counts(const struct simulator *simulator, const struct limit *limit);

/* How many requests needed a key that the log could not show, and had their address taken for one. */
uint64_t simulator_stand_ins(const struct simulator *simulator);
