#include "routes/search.h"

#include "config/pattern.h"
#include "routes/as_written.h"
#include "routes/method.h"

_Static_assert((int)CONFIG_SEGMENTS_MAX <= (int)PATH_MAX_SEGMENTS,
               "a reading keeps all that a pattern can match");

static bool method_matches(struct span wanted, struct span method, bool (*equal)(struct span, struct span))
{
    return wanted.len == 0 || equal(wanted, method) ||
           (span_equal(wanted, SPAN("GET")) && equal(method, SPAN("HEAD")));
}

/* Whether the entry is for the method being tried. Notes what another method would change. */
static bool takes_method(struct search *search, const struct route_entry *entry)
{
    const struct route *route = entry->route;
    search->strictest_auth = stricter_auth(search->strictest_auth, route->auth);
    search->strictest_idempotency = MAX(search->strictest_idempotency, route->idempotency);
    search->highest_cost = MAX(search->highest_cost, route->cost);
    const struct span wanted = entry->pattern->method;
    if (wanted.len == 0)
        return true;
    struct route_settings *settings = search->settings;
    const bool takes = search->method.len ? method_matches(wanted, search->method, span_iequal)
                                          : http_method_of(wanted) == METHOD_OTHER;
    settings->by_method = true;
    if (!takes && (route->limits.count || route->deny || route->scope_count))
        settings->limited_methods |= METHOD_BIT(http_method_of(wanted));
    return takes;
}

static void remember(struct search *search, const struct route_entry *entry)
{
    for (size_t at = 0; at < search->matched_count; at++)
        if (search->matched[at] == entry)
            return;
    search->found_new = true;
    if (search->matched_count < MAX_REMEMBERED)
        search->matched[search->matched_count++] = entry;
}

static void note_certain(struct search *search, const struct route_entry *entry)
{
    const struct pattern *pattern = entry->pattern;
    search->names_last |=
        pattern->segment_count && pattern->segments[pattern->segment_count - 1].kind == SEGMENT_LITERAL;
    first_routes_note(&search->in_reading, entry->route);
    if (search->is_literal && method_matches(pattern->method, search->method, span_equal) &&
        path_matches_as_written(pattern, search->reading.path))
        first_routes_note(&search->as_written, entry->route);
}

/* For an entry whose path and method match, and whose conditions might hold. */
static void add_match(struct search *search, const struct route_entry *entry, enum truth truth)
{
    const struct route *route = entry->route;
    const struct pattern *pattern = entry->pattern;
    remember(search, entry);
    if (truth == TRUTH_YES)
        note_certain(search, entry);
    else
        buf_add(&search->doubtful, (struct span){(const char *)&route, sizeof(struct route *)});
    keep_first(&search->cost_header, route, route->cost_header.len);
    keep_first(&search->cost_from, route, route->cost_from);
    keep_first(&search->upstream, route, route->upstream && truth >= TRUTH_LIKELY);
    /* A catch-all with conditions is about callers or hosts, and would give all their endpoints one name. */
    if ((!search->first || entry->order < search->first->order) &&
        (!route->conditions || pattern_length(pattern)))
        search->first = entry;
    for (size_t at = 0; at < route->limits.count; at++)
        search->overflowed |=
            !settings_add_limit(search->settings, (struct route_limit){route->limits.at[at], pattern,
                                                                       search->reading, entry->order, false});
}

static bool fixed_parts_match(struct search *search, const struct pattern *pattern)
{
    for (size_t at = 0; at < pattern_length(pattern); at++) {
        const struct segment *placeholder = &pattern->segments[at];
        if (placeholder->kind != SEGMENT_PARAM || !segment_has_fixed_part(placeholder))
            continue;
        struct span segment = path_segment(search->path, at);
        search->judge->work += segment.len / 8;
        if (!segment_fits(placeholder, &segment)) {
            search->has_near_miss |= at + 1 == search->path->count;
            return false;
        }
    }
    return true;
}

static void await(struct search *search, unsigned awaits, unsigned effects)
{
    search->settings->caller_effects |= awaits & AWAITS_CALLER ? effects : 0;
    search->settings->body_effects |= awaits & AWAITS_BODY ? effects : 0;
}

static void check_scope(struct search *search, const struct route *route)
{
    const struct request_facts *facts = search->facts;
    if (facts->caller)
        keep_first(&search->settings->missing_scope, route,
                   !facts->caller_ops->has_scope(facts->caller, route));
    else
        await(search, AWAITS_CALLER, EFFECT_ANY | EFFECT_ON_EXEMPT);
}

static void match_judged(struct search *search, const struct route_entry *entry, struct judgement judgement)
{
    const struct route *route = entry->route;
    search->any_denies |= route->deny;
    if (!takes_method(search, entry))
        return;
    if (judgement.awaits) {
        await(search, judgement.awaits, route_effects(route));
        return;
    }
    add_match(search, entry, judgement.truth);
    if (route->scope_count)
        check_scope(search, route);
    if (judgement.truth != TRUTH_YES && route->conditions->by_body && values_body_is_unknown(search->facts)) {
        search->settings->denial_needs_body |= route->has_deny;
        keep_first(&search->upstream_by_body, route, route->upstream);
    }
}

static bool match_candidate(void *context, const struct route_entry *entry, bool is_sure)
{
    struct search *search = context;
    struct judgement judgement = {TRUTH_YES, 0};
    if (entry->has_fixed_parts && !fixed_parts_match(search, entry->pattern))
        judgement.truth = TRUTH_NO;
    else if (!is_sure && entry->route->conditions)
        judgement = judge_entry(search->judge, entry, search->path);
    if (judgement.truth != TRUTH_NO)
        match_judged(search, entry, judgement);
    search->overflowed |= ++search->judge->work > ROUTES_MAX_WORK;
    return !search->overflowed;
}

static void match_groups(struct search *search, const struct route_group *group, const struct path *path)
{
    /* In a group this small, other conditions may well show that there is nothing to wait for. */
    enum { FEW = 8 };
    search->path = path;
    for (; group; group = group->next) {
        search->settings->by_host |= group->by_host;
        const unsigned awaits = group->variable ? judge_awaits(search->judge, group->variable) : 0;
        if (awaits && group->count > FEW)
            await(search, awaits, group->effects);
        else
            judge_each_candidate(search->judge, group, match_candidate, search);
    }
}

static inline void match_list(struct search *search, const struct route_list *list, const struct path *path)
{
    for (const struct route_entry *entry = list->plain; entry; entry = entry->next)
        if (takes_method(search, entry))
            add_match(search, entry, TRUTH_YES);
    if (UNLIKELY(list->groups))
        match_groups(search, list->groups, path);
}

/* Tries each pattern that matches `path`, whatever the method. */
static void match_tree(struct search *search, const struct route_tree *tree, const struct path *path)
{
    /* Each step down leaves at most one sibling behind. */
    struct step {
        const struct route_node *node;
        size_t depth;
    } pending[CONFIG_SEGMENTS_MAX + 1];
    size_t count = 0;
    pending[count++] = (struct step){&tree->root, 0};
    while (count) {
        const struct step step = pending[--count];
        match_list(search, &step.node->open, path);
        if (step.depth == path->count) {
            match_list(search, &step.node->ending, path);
            continue;
        }
        search->has_near_miss |= step.depth + 1 == path->count &&
                                 (step.node->literals || step.node->ending.plain || step.node->ending.groups);
        if (step.node->any)
            pending[count++] = (struct step){step.node->any, step.depth + 1};
        const struct route_node *child =
            step.node->literals ? route_tree_child(tree, step.node, path_segment(path, step.depth)) : NULL;
        if (child)
            pending[count++] = (struct step){child, step.depth + 1};
    }
}

void search_tighten(struct search *search, const struct first_routes *certain, size_t from)
{
    settings_tighten(search->settings, certain, search->config);
    for (; UNLIKELY(from < search->doubtful.len); from += sizeof(struct route *)) {
        struct first_routes with = *certain;
        first_routes_note(&with, *(const struct route *const *)(const void *)(search->doubtful.ptr + from));
        settings_tighten(search->settings, &with, search->config);
    }
}

void search_reading(struct search *search, const struct path *path, bool is_guess)
{
    struct route_settings *settings = search->settings;
    search->in_reading = (struct first_routes){0};
    const size_t doubtful_before = search->doubtful.len;
    search->upstream = search->upstream_by_body = NULL;
    search->found_new = search->names_last = search->has_near_miss = false;
    search->is_literal = !is_guess && !search->reading.quirks && !search->reading.decoded;
    match_tree(search, search->config->route_tree, path);
    if (is_guess && !search->found_new)
        return;
    search_tighten(search, &search->in_reading, doubtful_before);
    if (search->first && !settings->pattern)
        settings->pattern = search->first->pattern;
    if (search->cost_header && settings->cost_header.len == 0)
        settings->cost_header = search->cost_header->cost_header;
    if (search->cost_from && !settings->cost_from)
        settings->cost_from = search->cost_from->cost_from;
    if (UNLIKELY(search->upstream_by_body))
        settings->upstream_needs_body |= !search->upstream || search->upstream_by_body <= search->upstream;
    /* Otherwise a client could send any path to the upstream of another. */
    if (search->upstream && !settings->upstream && search->is_own && !is_guess && !search->reading.decoded)
        settings->upstream = search->upstream->upstream;
}
