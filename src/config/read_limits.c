/* Tiers and the other sets of limits, and which of those with one name share a budget. */
#include "base/hash.h"
#include "config/condition.h"
#include "config/limit.h"
#include "config/names.h"
#include "config/sections.h"

enum { MAX_TIERS = 256, MAX_LIMITS = 8192 };

enum scope { IN_TIER, IN_COMMON, IN_ROUTE };

struct declaration {
    const struct limit *limit;
    const struct node *node;
    enum scope scope;
    uint16_t earlier; /* the next in its chain of reader.latest_declared */
};

#define FAILED_AUTH "failed-auth"
#define PREFLIGHT "preflight"

static const struct declaration *declarations(const struct reader *r, size_t *count)
{
    *count = r->declared.len / sizeof(struct declaration);
    return (const void *)r->declared.ptr;
}

static size_t chain_of(const struct reader *r, struct span name)
{
    char lowered[CONFIG_NAME_MAX];
    for (size_t i = 0; i < name.len; i++)
        lowered[i] = ascii_lower(name.ptr[i]);
    return hash_span((struct span){lowered, name.len}, 0) % COUNT_OF(r->latest_declared);
}

static bool declare(struct reader *r, const struct node *node, enum scope scope, struct limit *limit)
{
    declarations(r, &limit->index);
    if (!limit->model)
        limit->model = limit;
    if (limit->index == MAX_LIMITS)
        return place_error(r->error, node->name_place, "there are over %d limits; use fewer", MAX_LIMITS);
    uint16_t *latest = &r->latest_declared[chain_of(r, limit->name)];
    const struct declaration added = {limit, node, scope, *latest};
    *latest = (uint16_t)(limit->index + 1);
    return reader_append(r, node, &r->declared, &added, sizeof added);
}

/* The latest declaration of `name`, in any letter case, that comes before `later`, or at all if that is NULL.
 */
static const struct declaration *namesake(const struct reader *r, struct span name,
                                          const struct declaration *later)
{
    size_t count;
    const struct declaration *all = declarations(r, &count);
    size_t at = later ? later->earlier : r->latest_declared[chain_of(r, name)];
    while (at && !span_iequal(all[at - 1].limit->name, name))
        at = all[at - 1].earlier;
    return at ? &all[at - 1] : NULL;
}

static const struct declaration *find_declaration(const struct reader *r, struct span name)
{
    const struct declaration *first = NULL;
    for (const struct declaration *each = NULL; (each = namesake(r, name, each));)
        first = each;
    return first;
}

/* An earlier route's limit with the same name and settings, or NULL. */
static const struct limit *find_shared(const struct reader *r, const struct limit *limit)
{
    for (const struct declaration *each = NULL; (each = namesake(r, limit->name, each));)
        if (each->scope == IN_ROUTE && span_equal(each->limit->name, limit->name) &&
            limit_same(each->limit, limit, r->config->tier_count))
            return each->limit;
    return NULL;
}

/* Saved budgets are found by it, so it depends on nothing that a new rate or another route would change. */
static uint32_t origin_of(const struct route *route)
{
    if (!route || !route->pattern_count)
        return 1;
    const uint64_t seed = route->conditions ? route->conditions->fingerprint : 0;
    return (uint32_t)hash_span(route->patterns->path, hash_span(route->patterns->method, seed)) | 2;
}

static bool check_origin(struct reader *r, const struct node *entry, const struct limit *limit)
{
    for (const struct declaration *each = NULL; (each = namesake(r, limit->name, each));)
        if (each->limit->origin == limit->origin)
            return place_error(r->error, entry->name_place,
                               "line %u has this name and match, with other terms; choose another name",
                               each->node->name_place.line);
    return true;
}

/* Ties `limit` to the first of its name if both are tiers', which never apply together, and otherwise gives
 * it budgets of its own. */
static bool reuse_name(struct reader *r, const struct declaration *first, const struct declaration *again,
                       const struct route *route, struct limit *limit)
{
    if (!span_equal(first->limit->name, limit->name))
        return place_error(r->error, again->node->name_place,
                           "\"%s\" differs only in letter case from the limit \"%s\"; spell them alike, or "
                           "choose another name",
                           limit->name.ptr, first->limit->name.ptr);
    if (again->scope == IN_TIER) {
        limit->model = first->limit;
        return true;
    }
    limit->origin = origin_of(route);
    limit->outranked = route && first->scope != IN_ROUTE;
    return check_origin(r, again->node, limit);
}

/* `route` is NULL unless the scope is IN_ROUTE. */
static const struct limit *read_named_limit(struct reader *r, const struct node *entry, enum scope scope,
                                            const struct route *route)
{
    for (enum weir_kind kind = 0; kind <= WEIR_CONCURRENT && entry->kind == NODE_TEXT; kind++) {
        if (span_equal(entry->name, span_of(limit_kind_name(kind)))) {
            place_format(r->error, entry->name_place, "this limit has no name; write NAME: {%s: ...}",
                         limit_kind_name(kind));
            return NULL;
        }
    }
    if (word_index(FAILED_AUTH ", " PREFLIGHT, entry->name)) {
        place_format(r->error, entry->name_place, "a built-in limit has this name; choose another");
        return NULL;
    }
    struct limit *limit = reader_alloc(r, entry, 1, sizeof *limit);
    if (!limit || !read_own_name(r, entry, &limit->name) || !read_limit(r, entry, limit))
        return NULL;
    if (scope == IN_TIER && limit->by_tier) {
        reader_format(r, node_get(entry, SPAN("tiers")),
                      "this limit belongs to one tier; move it to the top-level limits, or remove this");
        return NULL;
    }

    const struct declaration *first = find_declaration(r, limit->name);
    const struct limit *shared = first && route ? find_shared(r, limit) : NULL;
    if (shared)
        return shared;
    if (first && !reuse_name(r, first, &(struct declaration){limit, entry, scope, 0}, route, limit))
        return NULL;
    return declare(r, entry, scope, limit) ? limit : NULL;
}

static bool read_limits(struct reader *r, const struct node *map, enum scope scope, const struct route *route,
                        struct limits *limits)
{
    if (!expect_map(r, map, "hour: {sliding_window: 1000/h}"))
        return false;
    const struct limit **at = reader_alloc(r, map, map->count, sizeof(const struct limit *));
    if (!at)
        return false;
    for (size_t i = 0; i < map->count; i++) {
        at[i] = read_named_limit(r, &map->items[i], scope, route);
        if (!at[i])
            return false;
    }
    *limits = (struct limits){at, map->count};
    return true;
}

bool read_common_limits(struct reader *r, const struct node *node, const struct setting *setting)
{
    return read_limits(r, node, IN_COMMON, NULL, setting->into);
}

bool read_route_limits(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct route *route = setting->into;
    return read_limits(r, node, IN_ROUTE, route, &route->limits);
}

static bool name_tier(struct reader *r, const struct node *entry, struct tier *tiers, size_t index)
{
    tiers[index].index = index;
    if (!read_own_name(r, entry, &tiers[index].name))
        return false;
    for (size_t i = 0; i < index; i++)
        if (span_iequal(tiers[i].name, entry->name))
            return place_error(r->error, entry->name_place,
                               "this differs only in letter case from the tier \"%s\"; choose another name",
                               tiers[i].name.ptr);
    return entry->kind != NODE_EMPTY ||
           reader_fail(r, entry, "this tier is empty; indent its limits below it, or write {} for none");
}

bool read_tiers(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    if (!expect_map(r, node, "free: {hour: {sliding_window: 1000/h}}"))
        return false;
    if (!node->count || node->count > MAX_TIERS)
        return reader_fail(r, node, "give from 1 to %d tiers, or remove this for the default ones",
                           MAX_TIERS);
    struct tier *tiers = reader_alloc(r, node, node->count, sizeof *tiers);
    if (!tiers)
        return false;
    for (size_t i = 0; i < node->count; i++)
        if (!name_tier(r, &node->items[i], tiers, i))
            return false;
    config->tiers = tiers;
    config->tier_count = node->count;
    for (size_t i = 0; i < node->count; i++)
        if (!read_limits(r, &node->items[i], IN_TIER, NULL, &tiers[i].limits))
            return false;
    return true;
}

const struct tier *find_tier(struct reader *r, struct place place, struct span name, struct span shown)
{
    const struct tier *tier = config_tier(r->config, name);
    if (tier)
        return tier;
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < r->config->tier_count; i++)
        suggestion_consider(&suggestion, r->config->tiers[i].name);
    place_format(r->error, place, "there is no tier \"%.*s\"; %s", SPAN_ARG(shown),
                 suggestion_text(&suggestion));
    return NULL;
}

bool read_tier_choice(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span name;
    const struct tier **tier = setting->into;
    *tier = read_text(r, node, &name) ? find_tier(r, node->place, name, node_shown_text(node)) : NULL;
    return *tier != NULL;
}

/* A rate for a built-in limit by address, or off. */
static bool read_built_in(struct reader *r, const struct node *node, struct limit built_in,
                          const struct limit **into)
{
    if (node_is_word(r, node, OFF_WORDS))
        return true;
    if (node->kind == NODE_MAP)
        return reader_fail(r, node, "this takes a rate alone; write one like 60/min, or off");
    struct limit *limit = reader_alloc(r, node, 1, sizeof *limit);
    if (!limit)
        return false;
    *limit = built_in;
    limit->per[0].kind = PER_IP;
    limit->per_count = 1;
    limit->unit = UNIT_REQUESTS;
    limit->shadow = r->config->shadow;
    *into = limit;
    return read_allowance(r, node, limit, &limit->allowance) && declare(r, node, IN_COMMON, limit);
}

bool read_failed_auth(struct reader *r, const struct node *node, const struct setting *setting)
{
    return read_built_in(r, node, (struct limit){.name = SPAN(FAILED_AUTH), .kind = WEIR_SLIDING_WINDOW},
                         setting->into);
}

bool read_preflight(struct reader *r, const struct node *node, const struct setting *setting)
{
    return read_built_in(r, node, (struct limit){.name = SPAN(PREFLIGHT), .kind = WEIR_TOKEN_BUCKET},
                         setting->into);
}

/* Such a limit would never be charged. */
static bool check_unit(struct reader *r, const struct declaration *declared)
{
    const struct node *counts = node_get(declared->node, SPAN("counts"));
    if (unit_is_metered(declared->limit->unit) && !r->config->has_llm)
        return reader_fail(r, counts,
                           "this is read from a language model's answers; add llm: openai or "
                           "llm: anthropic, or for another API use cost_from and remove this");
    if (declared->limit->unit == UNIT_MONEY && !r->config->price_count)
        return reader_fail(r, counts,
                           "no model has a price; add prices: {my-model: {input: 2.50, output: 10}}");
    return true;
}

bool list_all_limits(struct reader *r, const struct node *root)
{
    size_t count;
    const struct declaration *all = declarations(r, &count);
    const struct limit **at = reader_alloc(r, root, count, sizeof(const struct limit *));
    for (size_t i = 0; at && i < count; i++) {
        if (!check_unit(r, &all[i]))
            return false;
        at[i] = all[i].limit;
    }
    r->config->all_limits = (struct limits){at, count};
    return at != NULL;
}
