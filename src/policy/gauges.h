/* Every limit that a key may meet, for showing to people. The routes' costs are in policy.config. */
#pragma once

#include "policy/caller.h"
#include "policy/policy.h"

struct gauge {
    const struct meter *meter; /* the limit, at this key's rate */
    bool on_routes;            /* it applies only on the routes that list it, and otherwise everywhere */
    /* The key's budget, among `charges`. NULL if which budget is meant depends on the request, as with `per:
     * ip`. */
    const struct weir_charge *charge;
};

struct gauges {
    struct gauge *at; /* the tier's, the top level's, then the routes' */
    size_t count;
    struct weir_charge *charges; /* each of cost 0: have the store read these to fill in their outcomes */
    size_t charge_count;
};

/* False without memory. The result is good while the policy is, and is for gauges_fini either way. With
 * `for_holder` it leaves out hidden limits, and those of routes that the party is not shown. */
bool gauges_init(struct gauges *gauges, const struct policy *policy, const struct party *party,
                 bool for_holder);
void gauges_fini(struct gauges *gauges);

/* Whether a key's holder is told of a route: it is not hidden, and it limits or costs them. */
bool route_shown_to(const struct route *route, const struct party *holder);
