/* Every limit that a caller may meet, for showing to people. The routes' costs are in policy.config. */
#pragma once

#include "policy/caller.h"
#include "policy/policy.h"

struct gauge {
    const struct meter *meter; /* the limit, at this party's rate */
    uint64_t subject;          /* of the budget, if it is `derived` */
    uint32_t stamp;
    bool derived;   /* from the party alone; otherwise each request says which budget, as with `per: ip` */
    bool on_routes; /* it applies only to some requests, and otherwise to all */
    bool hidden;    /* from a holder, as are the limits of the routes that they are not shown */
    bool of_guest;  /* it is not the caller's, but that of a second credential in the caller's requests */
};

struct gauges {
    struct gauge *at; /* the tier's, the top level's, the routes', then the built-in ones */
    size_t count;
};

/* False without memory. The result is good while the policy is, and is for gauges_fini either way. */
bool gauges_init(struct gauges *gauges, const struct policy *policy, const struct party *party);
void gauges_fini(struct gauges *gauges);

static inline struct span gauge_budget_name(const struct gauge *gauge)
{
    return span_of(weir_rule_limit(gauge->meter->rule)->name);
}

/* Usage remembers which budgets a caller met, each with a stamp of what its subject was made from. After a
 * new `per`, a new account or a reset, the same request names another budget, and the old stamp matches no
 * gauge. A guest is a party that cannot be looked up later, so its stamp also tells its tier. */
uint64_t gauge_stamp(const struct limit *limit, const struct party *party, bool is_guest);

/* The tier in a guest's stamp, or NULL. */
const struct tier *gauge_stamp_tier(const struct config *config, uint64_t stamp);

/* The gauge that a budget's name and a stamp stand for, or NULL. Usage does not follow budgets in shadow. */
const struct gauge *gauges_find(const struct gauges *gauges, struct span budget, uint64_t stamp);

/* Whether a key's holder is told of a route: it is not hidden, and it limits or costs them. */
bool route_shown_to(const struct route *route, const struct party *holder);
