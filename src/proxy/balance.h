/* Which of an upstream's servers gets a request. They take turns, and one that fails is skipped for a while.
 */
#pragma once

#include "proxy/pool.h"

struct upstream {
    size_t count;
    size_t turn;
    struct upstream_server *servers[];
};

/* A set of an upstream's servers is a mask of these. */
uint64_t balance_bit(const struct upstream *upstream, const struct upstream_server *server);

/* The next in turn that is not in `excluded`, which leaves at least one. Where there is a choice, it is not
 * one that is being skipped, nor `lost`. */
struct upstream_server *balance_choose(struct upstream *upstream, uint64_t excluded,
                                       const struct upstream_server *lost);

/* Skips a server that has just failed, until upstream_answered. */
void balance_skip(struct upstream_server *server);
