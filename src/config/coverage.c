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

static const struct segment REST = {.kind = SEGMENT_REST};
static const struct pattern EVERYTHING = {.segments = &REST, .segment_count = 1};

static bool route_covers(const struct route *route, const struct pattern *a, const struct pattern *b)
{
    for (size_t i = 0; i < route->pattern_count; i++)
        if (pattern_covers(&route->patterns[i], a, b))
            return true;
    return false;
}

/* Whether any request that matches `where` is asked this cost, rather than an earlier route's or none. */
static bool is_asked(const struct config *config, const struct pricing *pricing, const struct pattern *where)
{
    if (!pattern_overlaps(pricing->pattern, where))
        return false;
    for (size_t i = 0; i < pricing->route; i++) {
        const struct route *earlier = &config->routes[i];
        if ((earlier->has_cost || earlier->exempt) && route_covers(earlier, pricing->pattern, where))
            return false;
    }
    return true;
}

/* A tier that is there for anonymous callers need not afford what only a key may ask for. */
static bool can_ask(const struct config *config, const struct pricing *pricing, const struct tier *tier)
{
    const enum auth_mode own =
        pricing->route < config->route_count ? config->routes[pricing->route].auth : AUTH_UNSET;
    return tier != config->anonymous_tier || tier == config->default_tier ||
           (own ? own : config->auth) != AUTH_REQUIRED;
}

/* `limits` apply to requests that match `where`, from callers of `only`, or of any tier if that is NULL. */
static bool check_fit(struct reader *r, const struct pricing *pricing, struct limits limits,
                      const struct pattern *where, const struct tier *only)
{
    for (size_t i = 0; i < limits.count; i++) {
        const struct limit *limit = limits.at[i];
        const struct tier *tier = only ? only : r->config->tiers;
        const struct tier *end = tier + (only ? 1 : r->config->tier_count);
        while (tier < end && (pricing->cost <= limit_highest_cost(limit, limit_allowance(limit, tier)) ||
                              !can_ask(r->config, pricing, tier)))
            tier++;
        if (tier == end)
            continue;
        if (!is_asked(r->config, pricing, where))
            return true;
        bool named = only || limit->by_tier;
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
        if (!check_fit(r, pricing, entry->route->limits, entry->pattern, NULL))
            return false;
    for (size_t i = 0; i < config->tier_count; i++)
        if (!check_fit(r, pricing, config->tiers[i].limits, &EVERYTHING, &config->tiers[i]))
            return false;
    return check_fit(r, pricing, config->limits, &EVERYTHING, NULL);
}

static size_t count_literals(const struct pattern *pattern)
{
    size_t count = pattern->method.len > 0;
    for (size_t i = 0; i < pattern->segment_count; i++)
        count += pattern->segments[i].kind == SEGMENT_LITERAL;
    return count;
}

/* Whether a request that matches `pattern` meets at most `room` limits of routes. Only overlapping patterns
 * with no more literals than this one are counted; the others get their own turn. Otherwise a catch-all would
 * be charged with the limits of every route, though no request can match them all. */
static bool has_room(const struct reader *r, const struct pattern *pattern, size_t room)
{
    const struct limit *met[CONFIG_LIMITS_PER_REQUEST];
    size_t count = 0;
    EACH_OVERLAPPING (entry, r) {
        const struct route *route = entry->route;
        size_t limit_count =
            count_literals(entry->pattern) <= count_literals(pattern) ? route->limits.count : 0;
        for (size_t i = 0; i < limit_count; i++) {
            size_t at = 0;
            while (at < count && met[at] != route->limits.at[i])
                at++;
            if (at == room)
                return false;
            met[at] = route->limits.at[i];
            count += at == count;
        }
    }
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

    for (size_t i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        const struct node *node = &node_get(root, SPAN("routes"))->items[i];
        for (size_t j = 0; j < route->pattern_count; j++) {
            const struct pattern *pattern = &route->patterns[j];
            if (!route->limits.count && route->cost <= 1)
                break;
            if (!find_overlapping(r, node, pattern))
                return false;
            if (route->limits.count && !has_room(r, pattern, CONFIG_LIMITS_PER_REQUEST - always))
                return reader_fail(r, node_get(node, SPAN("limits")), TOO_MANY, CONFIG_LIMITS_PER_REQUEST);
            if (!check_cost(r, &(struct pricing){node_get(node, SPAN("cost")), route->cost, pattern, i}))
                return false;
        }
    }
    return config->cost <= 1 || (find_overlapping(r, root, &EVERYTHING) &&
                                 check_cost(r, &(struct pricing){node_get(root, SPAN("cost")), config->cost,
                                                                 &EVERYTHING, config->route_count}));
}
