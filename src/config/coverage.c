/* Mistakes that show only where routes, costs and limits meet on one request. */
#include <inttypes.h>

#include "config/limit.h"
#include "config/pattern.h"
#include "config/route_tree.h"
#include "config/sections.h"

/* A cost, and the requests that it is asked of. */
struct pricing {
    const struct node *node; /* NULL for the default cost of 1, which fits anything */
    uint32_t cost;
    const struct pattern *pattern;
    size_t route; /* its position; route_count for the top level */
};

/* Some limits, and the requests that meet them. */
struct reach {
    struct limits limits;
    const struct pattern *pattern;
    const struct route *route; /* NULL unless they are a route's */
    const struct tier *tier;   /* NULL for any */
};

static const struct segment REST = {.kind = SEGMENT_REST};
static const struct pattern EVERYTHING = {.segments = &REST, .segment_count = 1};

static bool route_covers(const struct route *route, const struct pattern *a, const struct pattern *b)
{
    for (size_t i = 0; i < route->pattern_count; i++)
        if (pattern_covers(&route->patterns[i], a, b))
            return true;
    return false;
}

static const struct route *route_of(const struct config *config, const struct pricing *pricing)
{
    static const struct route TOP_LEVEL;
    return pricing->route < config->route_count ? &config->routes[pricing->route] : &TOP_LEVEL;
}

/* Whether any request of the tier's within the reach is asked this cost, rather than an earlier route's or
 * none. */
static bool is_asked(const struct config *config, const struct pricing *pricing, const struct reach *reach,
                     const struct tier *tier)
{
    if (!pattern_overlaps(pricing->pattern, reach->pattern))
        return false;
    for (size_t i = 0; i < pricing->route; i++) {
        const struct route *earlier = &config->routes[i];
        if ((earlier->has_cost || earlier->exempt || earlier->deny) &&
            route_covers(earlier, pricing->pattern, reach->pattern) &&
            (route_implies(route_of(config, pricing), tier, earlier) ||
             route_implies(reach->route, tier, earlier)))
            return false;
    }
    return true;
}

/* A tier that is there for anonymous callers need not afford what only a key may ask for. Nothing says which
 * tier the accounts that a route names are in. */
static bool can_ask(const struct config *config, const struct route *route, const struct reach *reach,
                    const struct limit *limit, const struct tier *tier)
{
    if (!route_takes_tier(route, tier) || (reach->route && !route_takes_tier(reach->route, tier)))
        return false;
    if (route->conditions && route->conditions->names_callers && (reach->tier || limit->by_tier))
        return false;
    const bool needs_key = route->scope_count || (route->auth ? route->auth : config->auth) == AUTH_REQUIRED;
    return tier != config->anonymous_tier || tier == config->default_tier || !needs_key;
}

/* The first tier that is asked more than the limit could ever give it, or NULL. */
static const struct tier *find_misfit(const struct config *config, const struct pricing *pricing,
                                      const struct reach *reach, const struct limit *limit)
{
    const struct tier *tier = reach->tier ? reach->tier : config->tiers;
    for (const struct tier *end = tier + (reach->tier ? 1 : config->tier_count); tier < end; tier++)
        if (pricing->cost > limit_highest_cost(limit, limit_allowance(limit, tier)) &&
            can_ask(config, route_of(config, pricing), reach, limit, tier) &&
            is_asked(config, pricing, reach, tier))
            return tier;
    return NULL;
}

static bool check_fit(struct reader *r, const struct pricing *pricing, struct reach reach)
{
    for (size_t i = 0; i < reach.limits.count; i++) {
        const struct limit *limit = reach.limits.at[i];
        const struct tier *tier = find_misfit(r->config, pricing, &reach, limit);
        if (!tier)
            continue;
        bool named = reach.tier || limit->by_tier;
        return reader_fail(r, pricing->node,
                           "%" PRIu32 " could never fit the limit \"%s\"%s%s, which takes at most %" PRIu64
                           "; lower the cost, raise that limit's %s, or give it `counts: requests`",
                           pricing->cost, limit->name.ptr, named ? " of the tier " : "",
                           named ? tier->name.ptr : "",
                           limit_highest_cost(limit, limit_allowance(limit, tier)),
                           limit_size_name(limit) ? limit_size_name(limit) : "count");
    }
    return true;
}

/* Whether requests that meet the conditions of one are bound to meet the other's, but for the tier. Routes
 * that look at different things, such as a host and a header, may well be meant for different requests. */
static bool are_met_together(const struct route *a, const struct route *b)
{
    return route_implies(a, NULL, b) || route_implies(b, NULL, a) || a->conditions->by_tier_alone ||
           b->conditions->by_tier_alone;
}

static bool find_overlapping(struct reader *r, const struct node *node, const struct pattern *pattern)
{
    route_tree_overlapping(r->config->route_tree, pattern, &r->overlapping);
    return !r->overlapping.failed || reader_fail(r, node, TOO_LARGE);
}

#define EACH_OVERLAPPING(entry, r)                                                                           \
    for (const struct route_entry *(entry) = (const void *)(r)->overlapping.ptr;                             \
         (entry) && (const char *)(entry) < (r)->overlapping.ptr + (r)->overlapping.len; (entry)++)

/* This and has_room use the result of find_overlapping. */
static bool check_cost(struct reader *r, const struct pricing *pricing)
{
    const struct config *config = r->config;
    if (pricing->cost <= 1)
        return true;
    EACH_OVERLAPPING (entry, r)
        if (entry->route->limits.count && are_met_together(route_of(config, pricing), entry->route) &&
            !check_fit(r, pricing, (struct reach){entry->route->limits, entry->pattern, entry->route, NULL}))
            return false;
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++)
        if (!check_fit(r, pricing, (struct reach){tier->limits, &EVERYTHING, NULL, tier}))
            return false;
    return check_fit(r, pricing, (struct reach){config->limits, &EVERYTHING, NULL, NULL});
}

static size_t count_literals(const struct pattern *pattern)
{
    size_t count = pattern->method.len > 0;
    for (size_t i = 0; i < pattern->segment_count; i++)
        count += segment_has_fixed_part(&pattern->segments[i]);
    return count;
}

struct met_limits {
    const struct limit *at[CONFIG_LIMITS_PER_REQUEST];
    size_t count, room;
};

static bool add_met(struct met_limits *met, struct limits limits)
{
    for (size_t i = 0; i < limits.count; i++) {
        size_t at = 0;
        while (at < met->count && met->at[at] != limits.at[i])
            at++;
        if (at == met->room)
            return false;
        met->at[at] = limits.at[i];
        met->count += at == met->count;
    }
    return true;
}

/* Whether a request that matches the route by `pattern` meets at most `room` limits of routes. Only
 * overlapping patterns with no more literals than this one are counted; the others get their own turn.
 * Otherwise a catch-all would be charged with the limits of every route, though no request can match them
 * all. Likewise, routes with other conditions are added only one at a time. */
static bool has_room(const struct reader *r, const struct route *route, const struct pattern *pattern,
                     size_t room)
{
    struct met_limits met = {.room = room};
    const size_t literals = count_literals(pattern);
    EACH_OVERLAPPING (entry, r)
        if (count_literals(entry->pattern) <= literals && route_implies(route, NULL, entry->route) &&
            !add_met(&met, entry->route->limits))
            return false;
    EACH_OVERLAPPING (entry, r) {
        if (met.count + entry->route->limits.count <= room || count_literals(entry->pattern) > literals)
            continue;
        struct met_limits with = met;
        if (!add_met(&with, entry->route->limits) && !routes_exclude(route, entry->route))
            return false;
    }
    return true;
}

/* `*first` is the first limit with overage that the tier's callers have met. */
static bool check_units(struct reader *r, const struct node *node, const struct tier *tier,
                        struct limits limits, const struct limit **first)
{
    for (size_t i = 0; i < limits.count; i++) {
        const struct limit *limit = limits.at[i];
        if (!limit->over_percent || limit->shadow || limit->unit == UNIT_MONEY)
            continue;
        if (!*first)
            *first = limit;
        if (limit->unit != (*first)->unit)
            return reader_fail(r, node,
                               "the tier %s would add %s of the limit \"%s\" to %s of \"%s\" in one overage; "
                               "give both the same `counts`, count one in money, or remove one `over`",
                               tier->name.ptr, limit_unit_name(limit->unit), limit->name.ptr,
                               limit_unit_name((*first)->unit), (*first)->name.ptr);
    }
    return true;
}

/* A statement has one sum for overage in money, and one for the rest, whichever routes were asked. */
static bool check_overage(struct reader *r, const struct node *root, const struct tier *tier)
{
    const struct config *config = r->config;
    const struct node *tiers = node_get(root, SPAN("tiers")), *routes = node_get(root, SPAN("routes"));
    const struct node *own = tiers ? node_get(tiers, tier->name) : NULL;
    const struct limit *first = NULL;
    if (!check_units(r, own ? own : root, tier, tier->limits, &first) ||
        !check_units(r, node_get(root, SPAN("limits")), tier, config->limits, &first))
        return false;
    for (size_t i = 0; i < config->route_count; i++)
        if (route_takes_tier(&config->routes[i], tier) &&
            !check_units(r, &routes->items[i], tier, config->routes[i].limits, &first))
            return false;
    return true;
}

#define TOO_MANY "a request could meet over %d limits, with its tier's and the top-level ones; remove some"

bool check_coverage(struct reader *r, const struct node *root)
{
    const struct config *config = r->config;
    size_t always = 0;
    for (size_t i = 0; i < config->tier_count; i++)
        always = MAX(always, config->tiers[i].limits.count + config->limits.count);
    if (always > CONFIG_LIMITS_PER_REQUEST)
        return reader_fail(r, node_get(root, config->limits.count ? SPAN("limits") : SPAN("tiers")), TOO_MANY,
                           CONFIG_LIMITS_PER_REQUEST);
    for (size_t i = 0; i < config->tier_count; i++)
        if (!check_overage(r, root, &config->tiers[i]))
            return false;

    for (size_t i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        const struct node *node = &node_get(root, SPAN("routes"))->items[i];
        for (size_t j = 0; j < route->pattern_count; j++) {
            const struct pattern *pattern = &route->patterns[j];
            if (!route->limits.count && route->cost <= 1)
                break;
            if (!find_overlapping(r, node, pattern))
                return false;
            if (route->limits.count && !has_room(r, route, pattern, CONFIG_LIMITS_PER_REQUEST - always))
                return reader_fail(r, node_get(node, SPAN("limits")), TOO_MANY, CONFIG_LIMITS_PER_REQUEST);
            if (!check_cost(r, &(struct pricing){node_get(node, SPAN("cost")), route->cost, pattern, i}))
                return false;
        }
    }
    return config->cost <= 1 || (find_overlapping(r, root, &EVERYTHING) &&
                                 check_cost(r, &(struct pricing){node_get(root, SPAN("cost")), config->cost,
                                                                 &EVERYTHING, config->route_count}));
}
