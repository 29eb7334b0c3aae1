/* Who waits in this gateway and why, and how each upstream's capacity stands. */
#pragma once

#include "admin/admin.h"
#include "capacity/seating.h"

struct capacity_state {
    uint64_t limit; /* 0 for none */
    uint64_t in_flight, waiting;
    uint64_t in_flight_elsewhere, waiting_elsewhere; /* at the fleet's other gateways */
    struct seating_counts counts;
};

#define WAIT_REASONS(X)                                                                                      \
    X(WAITS_FOR_CAPACITY, "capacity")                                                                        \
    X(WAITS_AT_BUCKET, "leaky_bucket")                                                                       \
    X(WAITS_AS_FLOOD, "flood")

#define X(constant, name) constant,
enum wait_reason { WAIT_REASONS(X) };
#undef X

/* One request that waits. */
struct waiting_request {
    enum wait_reason reason;
    struct span cause;  /* the name of the capacity or the limit; may be empty */
    struct span caller; /* as usage names it */
    struct span account, tier;
    uint64_t age_ns;
};

struct waiting_tally;

/* The texts are copied. */
void waiting_tally_add(struct waiting_tally *tally, const struct waiting_request *request);

/* For admin/ itself, on its loop: GET /v1/waiting, and the metrics of each capacity. */
void waiting_serve(const struct admin_host *host, const struct admin_view *view, struct exchange *exchange);
void waiting_write_metrics(const struct admin_host *host, struct buf *out);
