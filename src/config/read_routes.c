#include "config/pattern.h"
#include "config/route_tree.h"
#include "config/sections.h"

enum { MAX_PATTERNS = CONFIG_ROUTES_MAX /* over all routes */, MAX_SCOPES = 64 };

static bool read_pattern(struct reader *r, const struct node *node, struct pattern *pattern)
{
    struct span text;
    if (!read_text(r, node, &text))
        return false;
    char *own = reader_copy(r, node, text);
    char *decoded = reader_alloc(r, node, text.len, 1);
    struct segment segments[CONFIG_SEGMENTS_MAX];
    struct error why;
    if (!own || !decoded)
        return false;
    if (!pattern_parse(own, segments, decoded, pattern, &why))
        return reader_fail(r, node, "%s", why.text);
    struct span bytes = {(const char *)segments, pattern->segment_count * sizeof *segments};
    pattern->segments = (void *)reader_copy(r, node, bytes);
    return pattern->segments != NULL;
}

/* A comma can be part of a path, as in /tiles/1,2. It ends a pattern only where a blank, a path or a method
 * follows it. */
static struct span cut_pattern(struct span *rest)
{
    const struct span all = *rest;
    struct span pattern = span_cut(rest, ',');
    while (rest->len) {
        struct span next = *rest;
        next = span_cut(&next, ',');
        if (span_starts(next, SPAN("/")) || memchr(next.ptr, ' ', next.len))
            break;
        pattern = span_take(all, pattern.len + 1 + span_cut(rest, ',').len);
    }
    return pattern;
}

static bool read_match(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct route *route = setting->into;
    struct node list;
    if (!read_list_cut_by(r, node, cut_pattern, 1, MAX_PATTERNS, &list))
        return false;
    struct pattern *patterns = reader_alloc(r, node, list.count, sizeof *patterns);
    if (!patterns)
        return false;
    route->patterns = patterns;
    route->pattern_count = list.count;
    NODE_EACH (item, &list) {
        if (!read_pattern(r, item, patterns))
            return false;
        patterns++->index = r->config->pattern_count++;
    }
    return true;
}

bool read_cost_header(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span name;
    return read_text(r, node, &name) && read_header_name(r, node, name, setting->into);
}

static bool read_scope(struct reader *r, const struct node *node, void *into)
{
    struct span *scope = into;
    if (!read_text(r, node, scope))
        return false;
    return !span_has_any(*scope, " \"\\") ||
           reader_fail(r, node,
                       "a scope is one word, like orders:read; write several as a list, for any of them");
}

static bool read_scopes(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct route *route = setting->into;
    route->scopes =
        read_array(r, node, 1, MAX_SCOPES, read_scope, sizeof *route->scopes, &route->scope_count);
    if (!route->scopes)
        return false;
    struct buf text = {0};
    for (size_t at = 0; at < route->scope_count; at++)
        buf_printf(&text, "%s%.*s", at ? " or " : "This request needs a key or token with the scope ",
                   SPAN_ARG(route->scopes[at]));
    buf_add_char(&text, '.');
    route->scope_refusal = text.failed ? NULL : reader_copy(r, node, buf_span(&text));
    buf_fini(&text);
    return route->scope_refusal || reader_fail(r, node, TOO_LARGE);
}

/* The setting that an exemption would quietly undo, or NULL. */
static const char *undone_by_exemption(const struct route *route)
{
    if (route->limits.count)
        return "limits";
    if (route->cost)
        return "cost";
    if (route->cost_header.len)
        return "cost_header";
    if (route->cost_from)
        return "cost_from";
    if (route->idempotency == IDEMPOTENCY_REQUIRED)
        return "idempotency";
    return route->auth == AUTH_REQUIRED ? "auth" : NULL;
}

static bool read_route(struct reader *r, const struct node *node, struct route *route)
{
    const struct setting table[] = {
        SETTING("match", read_match, route),
        DEFERRED_SETTING("when"),
        DEFERRED_SETTING("unless"),
        SWITCH_SETTING("deny", &route->deny),
        SETTING("scope", read_scopes, route),
        AUTH_SETTING(&route->auth),
        DEFERRED_SETTING("limits"),
        COST_SETTING(&route->cost),
        SETTING("cost_header", read_cost_header, &route->cost_header),
        SETTING("cost_from", read_cost_from, &route->cost_from),
        SETTING("llm", read_llm, &route->llm),
        MAX_BODY_READ_SETTING(&route->max_body_read),
        SWITCH_SETTING("exempt", &route->exempt),
        SWITCH_SETTING("hidden", &route->hidden),
        IDEMPOTENCY_SETTING("idempotency", &route->idempotency),
        SETTING("upstream", read_upstream, &route->upstream),
        SETTING("capacity", read_capacity, &route->upstream),
        {0},
    };
    if (!read_settings(r, node, table))
        return false;
    if (!route->pattern_count)
        return reader_fail(r, node, "this route has no \"match\"; add one like match: POST /v1/login");
    /* The conditions come first, since they tell apart limits that share a name and a match. */
    const struct node *limits = node_get(node, SPAN("limits"));
    if (!read_conditions(r, node, route) ||
        (limits && !read_route_limits(r, limits, &(struct setting){.into = route})))
        return false;
    route->has_deny = node_get(node, SPAN("deny")) != NULL;
    if (route->deny && route->exempt)
        return reader_fail(r, node_get(node, SPAN("deny")),
                           "a route cannot both deny and exempt; remove one");
    route->has_cost = node_get(node, SPAN("cost")) != NULL;
    route->has_exempt = node_get(node, SPAN("exempt")) != NULL;
    const char *undone = route->exempt ? undone_by_exemption(route) : NULL;
    return !undone || reader_fail(r, node_get(node, SPAN("exempt")),
                                  "an exempt route has no key and no limits; remove this or \"%s\"", undone);
}

/* 0 if the route leaves it to others. */
static uint64_t body_read_of(const struct route *route)
{
    const bool reads_prompts = route->llm && route->llm->api != LLM_OFF;
    return route->max_body_read || !reads_prompts ? route->max_body_read : PROMPT_READ_BYTES;
}

bool read_routes(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    if (node->kind != NODE_LIST && node->kind != NODE_EMPTY)
        return reader_fail(r, node, "this is not a list; start each route with a dash: - match: /v1/login");
    struct node list;
    struct route *routes =
        read_list(r, node, 0, MAX_PATTERNS, &list) ? reader_alloc(r, node, list.count, sizeof *routes) : NULL;
    if (!routes)
        return false;
    for (size_t i = 0; i < list.count; i++) {
        if (!read_route(r, &list.items[i], &routes[i]))
            return false;
        if (routes[i].conditions && routes[i].conditions->by_body)
            config->condition_body_read = MAX(config->condition_body_read, body_read_of(&routes[i]));
        if (config->pattern_count > MAX_PATTERNS)
            return reader_fail(r, &list.items[i], "there are over %d matches in all; use fewer",
                               MAX_PATTERNS);
    }
    config->routes = routes;
    config->route_count = list.count;
    return true;
}

bool index_routes(struct reader *r, const struct node *root)
{
    r->config->route_tree = route_tree_new(r->config);
    return r->config->route_tree || reader_fail(r, root, TOO_LARGE);
}
