/* Divides an upstream's seats among the gateways of a fleet, so that each tenant gets its share wherever its
 * requests arrive. Every gateway works this out from the same reports, and so comes to the same answer. */
#pragma once

#include "capacity/report.h"

/* A gateway that has a seat keeps it until it owes this much more than another. Handing one over idles it. */
#define APPORTION_STICKINESS_NS 30e6

struct member {
    uint64_t id;
    uint32_t held; /* the seats that the store has given it */
    struct report_head head;

    /* The results. */
    uint64_t demand;
    double weight;  /* of its flows together */
    double target;  /* its fair share of the seats */
    uint32_t seats; /* the same in whole seats, which take turns to make up the fractions */
};

/* One tenant's requests at one gateway. */
struct flow {
    struct report_tenant tenant;
    size_t member;
    double part; /* a result: how much of the tenant's demand is here */
};

/* It reorders the flows. */
void apportion(struct member *members, size_t member_count, struct flow *flows, size_t flow_count,
               uint32_t seats);
