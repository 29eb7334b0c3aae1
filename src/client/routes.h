/* Which budgets a request will be charged to, learned from the answers to others. Routes form a tree: the
 * method, the folders of the path, the whole path, and the model that the body names. When two different
 * routes below one prefix agree, the whole prefix is trusted to. */
#pragma once

#include "base/span.h"

enum { ROUTE_LEVELS = 8, ROUTE_ENTRIES = 128, ROUTE_TRIALS = 16, ROUTE_LABEL_SIZE = 96 };

struct route_key {
    uint32_t levels[ROUTE_LEVELS]; /* hashes of ever longer prefixes */
    uint32_t parent;               /* Discord counts a bucket apart for each channel, guild and webhook */
    uint32_t model;                /* or 0 */
    uint8_t depth;
    bool special; /* GitHub counts searches and GraphQL apart from its usual resource */
    bool is_root; /* the path is "/", which stands for the whole API */
};

/* `model` may be empty. */
struct route_key route_key_of(struct span method, struct span path, struct span model);

static inline uint32_t route_leaf(const struct route_key *route)
{
    return route->levels[route->depth - 1];
}

/* How many levels two routes have in common. */
uint8_t route_common_depth(const struct route_key *a, const struct route_key *b);

/* A route for a person, in printable ASCII. A segment that may be an id or a secret is "*". */
struct route_label {
    char text[ROUTE_LABEL_SIZE];
};

struct route_label route_label_of(struct span method, struct span path, struct span model);

/* Cuts `label` down to what it shares with `other`, and ends it with "*" if they differ. */
void route_label_widen(struct route_label *label, const struct route_label *other);

struct routes {
    uint32_t clock;
    /* Requests that are out to find what a new prefix is charged to. */
    struct route_trial {
        uint32_t prefix;
        uint32_t count;
        uint64_t sent_ns; /* of the latest */
    } trials[ROUTE_TRIALS];
    uint32_t count;
    struct route_entry {
        uint32_t prefix;
        uint32_t used; /* by `clock`; the oldest makes way */
        uint32_t budgets;
        uint32_t last_budgets;
        uint32_t last_child;
        bool trusted;
    } entries[ROUTE_ENTRIES];
};

struct route_match {
    bool known;
    uint32_t budgets;    /* a mask; for a route that is not known, those of its nearest neighbour */
    uint32_t new_prefix; /* the shortest that no answer has come from, or 0 */
};

struct route_match routes_find(struct routes *routes, const struct route_key *route);

/* With `everywhere`, the budgets are known to cover more than this route. */
void routes_learn(struct routes *routes, const struct route_key *route, uint32_t budgets, bool everywhere);

/* For budgets whose bits are about to stand for others. */
void routes_forget(struct routes *routes, uint32_t budgets);

/* NULL if none is out. */
struct route_trial *routes_trial(struct routes *routes, uint32_t prefix);
void routes_begin_trial(struct routes *routes, uint32_t prefix, uint64_t now_ns);
