#include "client/routes.h"

#include "base/hash.h"
#include "base/macros.h"

static bool is_parent(struct span segment)
{
    return span_equal(segment, SPAN("channels")) || span_equal(segment, SPAN("guilds")) ||
           span_equal(segment, SPAN("webhooks"));
}

/* Paths that differ only in a segment such as 42 are one route. */
static uint64_t hash_segment(struct span segment, uint64_t seed)
{
    const bool id = segment.len && ascii_digit(segment.ptr[0]);
    return hash_span(id ? SPAN("0") : segment, seed);
}

struct route_key route_key_of(struct span method, struct span path)
{
    struct route_key route = {.depth = 1};
    path = span_cut(&path, '?');
    for (struct span rest = path; rest.len && !route.parent;) {
        const struct span segment = span_cut(&rest, '/');
        route.special |= span_equal(segment, SPAN("search")) || span_equal(segment, SPAN("graphql"));
        if (is_parent(segment))
            route.parent = hash_span(span_cut(&rest, '/'), 0);
    }
    route.levels[0] = hash_span(method, route.parent + route.special);
    for (struct span rest = span_skip(path, path.len > 0); route.depth < ROUTE_LEVELS - 1; route.depth++) {
        const struct span segment = span_cut(&rest, '/');
        if (!rest.len)
            break;
        route.levels[route.depth] = hash_segment(segment, route.levels[route.depth - 1]);
    }
    uint64_t whole = route.levels[0];
    while (path.len)
        whole = hash_segment(span_cut(&path, '/'), whole);
    route.levels[route.depth++] = whole;
    return route;
}

static struct route_entry *entry_of(struct routes *routes, uint64_t prefix)
{
    for (size_t i = 0; i < ROUTE_ENTRIES && routes->entries[i].used; i++) {
        if (routes->entries[i].prefix == prefix) {
            routes->entries[i].used = ++routes->clock;
            return &routes->entries[i];
        }
    }
    return NULL;
}

static struct route_entry *add_entry(struct routes *routes, struct route_entry entry)
{
    struct route_entry *oldest = routes->entries;
    for (size_t i = 1; i < ROUTE_ENTRIES; i++)
        if (routes->entries[i].used < oldest->used)
            oldest = &routes->entries[i];
    *oldest = entry;
    oldest->used = ++routes->clock;
    return oldest;
}

static struct route_entry *deepest_trusted(struct routes *routes, const struct route_key *route)
{
    for (size_t level = route->depth; level-- > 0;) {
        struct route_entry *entry = entry_of(routes, route->levels[level]);
        if (entry && entry->trusted)
            return entry;
    }
    return NULL;
}

bool routes_find(struct routes *routes, const struct route_key *route, uint32_t *budgets)
{
    const struct route_entry *entry = deepest_trusted(routes, route);
    *budgets = entry ? entry->budgets : 0;
    return entry;
}

void routes_learn(struct routes *routes, const struct route_key *route, uint32_t budgets)
{
    struct route_entry *entry = deepest_trusted(routes, route);
    if (entry && entry->budgets == budgets) {
        entry->last_budgets = budgets;
        return;
    }
    for (size_t level = 0; level < route->depth; level++) {
        const bool whole_path = level + 1 == route->depth;
        const uint32_t child = whole_path ? 0 : (uint32_t)route->levels[level + 1];
        if (!(entry = entry_of(routes, route->levels[level])))
            entry = add_entry(routes, (struct route_entry){route->levels[level], .last_child = child});
        if (whole_path || (entry->last_budgets == budgets && entry->last_child != child)) {
            entry->budgets = budgets;
            entry->trusted = true;
        }
        entry->last_budgets = budgets;
        entry->last_child = child;
    }
}
