#include "policy/budget_refs.h"

#include <stdlib.h>

#include "base/hash.h"
#include "config/limit.h"
#include "policy/access.h"
#include "policy/account.h"
#include "policy/plan.h"
#include "policy/subject.h"

static uint32_t tier_stamp(const struct tier *tier)
{
    return (uint32_t)hash_span(tier->name, 0) | 1;
}

uint64_t budget_stamp(const struct limit *limit, const struct principal *principal, bool is_guest)
{
    if (is_guest && principal->override_count)
        return 0; /* its tier would not tell its rates */
    /* Nor would it tell its account's own rates, so such a stamp matches only where the account is known. */
    uint64_t hash = is_guest && principal_has_overrides(principal) && limit_is_per(limit, PER_ACCOUNT);
    for (const struct per *per = limit->per; per < limit->per + limit->per_count; per++) {
        hash = hash * 31 + per->kind + 1;
        const bool follows_resets = limit->per_count > 1 && limit->kind != WEIR_CONCURRENT && !is_guest;
        if (follows_resets && per->kind == PER_KEY)
            hash += (uint64_t)principal->resets << 8; /* as in subject_number */
        if (follows_resets && per->kind == PER_ACCOUNT)
            hash += (uint64_t)principal_account_resets(principal) << 8;
        const struct span text = per->kind == PER_ACCOUNT && !is_guest ? principal->account : per->name;
        if (text.len)
            hash = hash_span(text, hash);
    }
    const uint64_t tier = is_guest ? tier_stamp(principal->tier) : 0;
    return tier << 32 | (uint32_t)hash;
}

const struct tier *budget_stamp_tier(const struct config *config, uint64_t stamp)
{
    for (size_t at = 0; stamp >> 32 && at < config->tier_count; at++)
        if (tier_stamp(&config->tiers[at]) == stamp >> 32)
            return &config->tiers[at];
    return NULL;
}

const struct budget_ref *budget_refs_find(const struct budget_refs *refs, struct span budget, uint64_t stamp)
{
    for (const struct budget_ref *ref = refs->at; refs->count && ref < refs->at + refs->count; ref++)
        if (ref->stamp == (uint32_t)stamp && !ref->rule->shadow && span_equal(budget_ref_name(ref), budget))
            return ref;
    return NULL;
}

struct lister {
    struct budget_refs *refs;
    const struct policy *policy;
    struct subject_source source;
    struct budget_ref **listed; /* by limit.index */
    struct buf scratch[2];
    bool in_reach; /* of the limits being added */
    bool failed;
};

static struct budget_ref ref_of(struct lister *lister, const struct limit *limit, bool on_routes)
{
    const struct principal *principal = lister->source.principal;
    struct budget_ref ref = {
        .rule = plan_rule(lister->policy, limit, principal),
        .stamp = (uint32_t)budget_stamp(limit, principal, principal->kind == PRINCIPAL_SUBJECT),
        .on_routes = on_routes,
        .hidden = true};
    const struct subject subject = subject_of(limit, &lister->source, lister->scratch);
    lister->failed |= lister->scratch[0].failed;
    ref.derived = subject.text.len > 0;
    if (ref.derived)
        ref.subject = subject_number(lister->policy->limiter, limit, principal, subject);
    return ref;
}

static void add_limits(struct lister *lister, struct limits limits, bool on_routes, bool shown)
{
    for (size_t at = 0; at < limits.count; at++) {
        const struct limit *limit = limits.at[at];
        struct budget_ref **ref = &lister->listed[limit->index];
        if (!*ref) {
            *ref = &lister->refs->at[lister->refs->count++];
            **ref = ref_of(lister, limit, on_routes);
        }
        (*ref)->hidden &= limit->hidden || !shown;
        (*ref)->in_reach |= lister->in_reach;
    }
}

bool route_shown_to(const struct route *route, const struct principal *holder)
{
    if (route->hidden || (route->auth == AUTH_REQUIRED && !principal_is_verified(holder)) ||
        !route_may_take(route, holder) || route_is_closed_to(route, holder))
        return false;
    for (size_t at = 0; at < route->limits.count; at++)
        if (!route->limits.at[at]->hidden && !route->limits.at[at]->shadow)
            return true;
    return route->cost > 0;
}

bool budget_refs_init(struct budget_refs *refs, const struct policy *policy,
                      const struct principal *principal)
{
    const struct config *config = policy->config;
    const size_t room = config->all_limits.count + 1;
    *refs = (struct budget_refs){.at = calloc(room, sizeof *refs->at)};
    struct lister lister = {refs,
                            policy,
                            {.config = config, .principal = principal},
                            .listed = calloc(room, sizeof(struct budget_ref *))};
    lister.failed = !refs->at || !lister.listed;
    if (!lister.failed) {
        lister.in_reach = true;
        add_limits(&lister, principal->tier->limits, false, true);
        add_limits(&lister, config->limits, false, true);
        for (size_t i = 0; i < config->route_count; i++) {
            const struct route *route = &config->routes[i];
            lister.in_reach = route_may_take(route, principal);
            add_limits(&lister, route->limits, true, route_shown_to(route, principal));
        }
        lister.in_reach = true;
        add_limits(&lister, (struct limits){&config->failed_auth, config->failed_auth != NULL}, true, false);
        add_limits(&lister, (struct limits){&config->preflight, config->preflight != NULL}, true, false);
    }
    free((void *)lister.listed);
    buf_fini(lister.scratch);
    return !lister.failed;
}

void budget_refs_fini(struct budget_refs *refs)
{
    free(refs->at);
}
