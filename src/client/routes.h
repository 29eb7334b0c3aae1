/* Which budgets a request will be charged to, learned from the answers to others. When two different paths
 * below one prefix agree, the whole prefix is trusted to. Only hashes of paths are kept. */
#pragma once

#include "base/span.h"

enum { ROUTE_LEVELS = 6, ROUTE_ENTRIES = 96 };

struct route_key {
    uint64_t levels[ROUTE_LEVELS]; /* ever longer prefixes, and last the whole path */
    uint64_t parent;               /* Discord counts a bucket apart for each channel, guild and webhook */
    uint8_t depth;
    bool special; /* GitHub counts searches and GraphQL apart from its usual resource */
};

struct route_key route_key_of(struct span method, struct span path);

struct routes {
    uint64_t clock;
    struct route_entry {
        uint64_t prefix;
        uint64_t used; /* by `clock`; the oldest makes way */
        uint32_t budgets;
        uint32_t last_budgets;
        uint32_t last_child;
        bool trusted;
    } entries[ROUTE_ENTRIES];
};

/* A set of budgets is a mask. False if nothing is known of the route. */
bool routes_find(struct routes *routes, const struct route_key *route, uint32_t *budgets);
void routes_learn(struct routes *routes, const struct route_key *route, uint32_t budgets);
