#include "policy/gauges.h"

#include <stdlib.h>

#include "policy/plan.h"
#include "policy/subject.h"

struct lister {
    struct gauges *gauges;
    const struct policy *policy;
    struct subject_source source;
    bool *listed; /* by limit.index */
    struct buf scratch[2];
    bool for_holder, failed;
};

static void add_limits(struct lister *lister, struct limits limits, bool on_routes)
{
    struct gauges *gauges = lister->gauges;
    for (size_t at = 0; at < limits.count; at++) {
        const struct limit *limit = limits.at[at];
        if (lister->listed[limit->index] || (lister->for_holder && limit->hidden))
            continue;
        lister->listed[limit->index] = true;
        struct gauge *gauge = &gauges->at[gauges->count++];
        *gauge = (struct gauge){plan_meter(lister->policy, limit, lister->source.party), on_routes, NULL};
        const struct subject subject = subject_of(limit, &lister->source, lister->scratch);
        lister->failed |= lister->scratch[0].failed;
        if (subject.text.len == 0)
            continue;
        gauge->charge = &gauges->charges[gauges->charge_count];
        gauges->charges[gauges->charge_count++] = (struct weir_charge){
            .rule = gauge->meter->rule,
            .subject = subject_number(lister->policy->limiter, limit, lister->source.party, subject),
        };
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

bool gauges_init(struct gauges *gauges, const struct policy *policy, const struct party *party,
                 bool for_holder)
{
    const struct config *config = policy->config;
    const size_t room = config->all_limits.count + 1;
    *gauges = (struct gauges){.at = calloc(room, sizeof *gauges->at),
                              .charges = calloc(room, sizeof *gauges->charges)};
    struct lister lister = {gauges,
                            policy,
                            {.config = config, .party = party},
                            .listed = calloc(room, sizeof(bool)),
                            .for_holder = for_holder};
    lister.failed = !gauges->at || !gauges->charges || !lister.listed;
    if (!lister.failed) {
        add_limits(&lister, party->tier->limits, false);
        add_limits(&lister, config->limits, false);
        for (size_t at = 0; at < config->route_count; at++)
            if (!for_holder || route_shown_to(&config->routes[at], party))
                add_limits(&lister, config->routes[at].limits, true);
    }
    free(lister.listed);
    buf_fini(lister.scratch);
    return !lister.failed;
}

void gauges_fini(struct gauges *gauges)
{
    free(gauges->at);
    free(gauges->charges);
}
