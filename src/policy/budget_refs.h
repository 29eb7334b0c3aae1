/* Every limit that a caller may meet, for showing to people. The routes' costs are in policy.config. */
#pragma once

#include "policy/caller.h"
#include "policy/policy.h"

struct budget_ref {
    const struct rule *rule; /* the limit, at this principal's rate */
    uint64_t subject;        /* of the budget, if it is `derived` */
    uint32_t stamp;
    bool derived; /* from the principal alone; otherwise each request says which budget, as with `per: ip` */
    bool on_routes; /* it applies only to some requests, and otherwise to all */
    bool in_reach;  /* false if its routes' conditions all leave the principal out */
    bool hidden;    /* from a holder, as are the limits of the routes that they are not shown */
    bool of_guest;  /* it is not the caller's, but that of a second credential in the caller's requests */
};

struct budget_refs {
    struct budget_ref *at; /* the tier's, the top level's, the routes', then the built-in ones */
    size_t count;
};

/* False without memory. The result is good while the policy is, and is for budget_refs_fini either way. */
bool budget_refs_init(struct budget_refs *refs, const struct policy *policy,
                      const struct principal *principal);
void budget_refs_fini(struct budget_refs *refs);

static inline struct span budget_ref_name(const struct budget_ref *ref)
{
    return span_of(weir_rule_limit(ref->rule->handle)->name);
}

/* Usage remembers which budgets a caller met, each with a stamp of what its subject was made from. After a
 * new `per`, a new account or a reset, the same request names another budget, and the old stamp matches no
 * budget_ref. A guest is a principal that cannot be looked up later, so its stamp also tells its tier. */
uint64_t budget_stamp(const struct limit *limit, const struct principal *principal, bool is_guest);

/* What that gives for the usual `per: key`, unless for a guest. */
enum { STAMP_PER_KEY = PER_KEY + 1 };

/* The tier in a guest's stamp, or NULL. */
const struct tier *budget_stamp_tier(const struct config *config, uint64_t stamp);

/* The budget_ref that a budget's name and a stamp stand for, or NULL. Usage does not follow budgets in
 * shadow. */
const struct budget_ref *budget_refs_find(const struct budget_refs *refs, struct span budget, uint64_t stamp);

/* Whether a key's holder is told of a route: it is not hidden, they can use it, and it limits or costs them.
 */
bool route_shown_to(const struct route *route, const struct principal *holder);
