#include "policy/gauges.h"

#include <stdlib.h>

#include "base/hash.h"
#include "config/limit.h"
#include "policy/plan.h"
#include "policy/subject.h"

static uint32_t tier_stamp(const struct tier *tier)
{
    return (uint32_t)hash_span(tier->name, 0) | 1;
}

uint64_t gauge_stamp(const struct limit *limit, const struct party *party, bool is_guest)
{
    if (is_guest && party->override_count)
        return 0; /* its tier would not tell its rates */
    uint64_t hash = 0;
    for (const struct per *per = limit->per; per < limit->per + limit->per_count; per++) {
        hash = hash * 31 + per->kind + 1;
        if (per->kind == PER_KEY && limit->per_count > 1 && limit->kind != WEIR_CONCURRENT && !is_guest)
            hash += (uint64_t)party->resets << 8; /* as in subject_number */
        const struct span text = per->kind == PER_ACCOUNT && !is_guest ? party->account : per->name;
        if (text.len)
            hash = hash_span(text, hash);
    }
    return (uint64_t)(is_guest ? tier_stamp(party->tier) : 0) << 32 | (uint32_t)hash;
}

const struct tier *gauge_stamp_tier(const struct config *config, uint64_t stamp)
{
    for (size_t at = 0; stamp >> 32 && at < config->tier_count; at++)
        if (tier_stamp(&config->tiers[at]) == stamp >> 32)
            return &config->tiers[at];
    return NULL;
}

const struct gauge *gauges_find(const struct gauges *gauges, struct span budget, uint64_t stamp)
{
    for (const struct gauge *gauge = gauges->at; gauges->count && gauge < gauges->at + gauges->count; gauge++)
        if (gauge->stamp == (uint32_t)stamp && !gauge->meter->shadow &&
            span_equal(gauge_budget_name(gauge), budget))
            return gauge;
    return NULL;
}

struct lister {
    struct gauges *gauges;
    const struct policy *policy;
    struct subject_source source;
    struct gauge **listed; /* by limit.index */
    struct buf scratch[2];
    bool failed;
};

static struct gauge gauge_of(struct lister *lister, const struct limit *limit, bool on_routes)
{
    const struct party *party = lister->source.party;
    struct gauge gauge = {.meter = plan_meter(lister->policy, limit, party),
                          .stamp = (uint32_t)gauge_stamp(limit, party, false),
                          .on_routes = on_routes,
                          .hidden = true};
    const struct subject subject = subject_of(limit, &lister->source, lister->scratch);
    lister->failed |= lister->scratch[0].failed;
    gauge.derived = subject.text.len > 0;
    if (gauge.derived)
        gauge.subject = subject_number(lister->policy->limiter, limit, party, subject);
    return gauge;
}

static void add_limits(struct lister *lister, struct limits limits, bool on_routes, bool shown)
{
    for (size_t at = 0; at < limits.count; at++) {
        const struct limit *limit = limits.at[at];
        struct gauge **gauge = &lister->listed[limit->index];
        if (!*gauge) {
            *gauge = &lister->gauges->at[lister->gauges->count++];
            **gauge = gauge_of(lister, limit, on_routes);
        }
        (*gauge)->hidden &= limit->hidden || !shown;
    }
}

bool route_shown_to(const struct route *route, const struct party *holder)
{
    if (route->hidden || (route->auth == AUTH_REQUIRED && holder->kind != PARTY_KEY))
        return false;
    for (size_t at = 0; at < route->limits.count; at++)
        if (!route->limits.at[at]->hidden && !route->limits.at[at]->shadow)
            return true;
    return route->cost > 0;
}

bool gauges_init(struct gauges *gauges, const struct policy *policy, const struct party *party)
{
    const struct config *config = policy->config;
    const size_t room = config->all_limits.count + 1;
    *gauges = (struct gauges){.at = calloc(room, sizeof *gauges->at)};
    struct lister lister = {
        gauges, policy, {.config = config, .party = party}, .listed = calloc(room, sizeof(struct gauge *))};
    lister.failed = !gauges->at || !lister.listed;
    if (!lister.failed) {
        add_limits(&lister, party->tier->limits, false, true);
        add_limits(&lister, config->limits, false, true);
        for (size_t i = 0; i < config->route_count; i++) {
            const struct route *route = &config->routes[i];
            add_limits(&lister, route->limits, true, route_shown_to(route, party));
        }
        add_limits(&lister, (struct limits){&config->failed_auth, config->failed_auth != NULL}, true, false);
        add_limits(&lister, (struct limits){&config->preflight, config->preflight != NULL}, true, false);
    }
    free((void *)lister.listed);
    buf_fini(lister.scratch);
    return !lister.failed;
}

void gauges_fini(struct gauges *gauges)
{
    free(gauges->at);
}
