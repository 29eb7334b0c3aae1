#include "client/routes.h"

#include "base/hash.h"
#include "base/macros.h"

enum { LEAST_HEX_ID = 8, LONGEST_WORD = 30, MOST_CAPITALS = 3, MOST_DIGITS = 2 };

/* ---- Keys and labels ---- */

static bool is_parent(struct span segment)
{
    return span_equal(segment, SPAN("channels")) || span_equal(segment, SPAN("guilds")) ||
           span_equal(segment, SPAN("webhooks"));
}

/* Such as 42, or a UUID. */
static bool is_id(struct span segment)
{
    size_t hex = 0;
    while (hex < segment.len && (segment.ptr[hex] == '-' || ascii_hex(segment.ptr[hex]) >= 0))
        hex++;
    return (segment.len && ascii_digit(segment.ptr[0])) || (hex == segment.len && hex >= LEAST_HEX_ID);
}

/* Never 0. */
static uint32_t hash_level(struct span text, uint32_t above)
{
    return (uint32_t)hash_span(text, above) | 1;
}

/* Paths that differ only in an id are one route. */
static uint32_t hash_segment(struct span segment, uint32_t above)
{
    return hash_level(is_id(segment) ? SPAN("0") : segment, above);
}

static void add_level(struct route_key *route, uint32_t level)
{
    route->levels[route->depth++] = level;
}

struct route_key route_key_of(struct span method, struct span path, struct span model)
{
    path = span_cut(&path, '?');
    struct route_key route = {.is_root = path.len <= 1 && !model.len};
    for (struct span rest = path; rest.len && !route.parent;) {
        const struct span segment = span_cut(&rest, '/');
        route.special |= span_equal(segment, SPAN("search")) || span_equal(segment, SPAN("graphql"));
        if (is_parent(segment))
            route.parent = hash_level(span_cut(&rest, '/'), 0);
    }
    add_level(&route, hash_level(SPAN(""), route.parent + route.special));
    add_level(&route, hash_level(method, route_leaf(&route)));
    uint32_t whole = route_leaf(&route);
    for (struct span rest = span_skip(path, path.len > 0); route.depth < ROUTE_LEVELS - 2;) {
        const struct span segment = span_cut(&rest, '/');
        if (!rest.len)
            break;
        add_level(&route, hash_segment(segment, route_leaf(&route)));
    }
    while (path.len)
        whole = hash_segment(span_cut(&path, '/'), whole);
    add_level(&route, whole);
    if (model.len) {
        route.model = hash_level(model, 0);
        add_level(&route, hash_level(model, whole));
    }
    return route;
}

uint8_t route_common_depth(const struct route_key *a, const struct route_key *b)
{
    uint8_t depth = 0;
    while (depth < MIN(a->depth, b->depth) && a->levels[depth] == b->levels[depth])
        depth++;
    return depth;
}

/* Webhooks and some APIs carry their secret in the path. */
static bool is_word(struct span segment)
{
    size_t capitals = 0, digits = 0;
    for (size_t i = 0; i < segment.len; i++) {
        capitals += ascii_lower(segment.ptr[i]) != segment.ptr[i];
        digits += ascii_digit(segment.ptr[i]);
    }
    return segment.len <= LONGEST_WORD && capitals <= MOST_CAPITALS && digits <= MOST_DIGITS &&
           !span_has_any(segment, "@%=") && !is_id(segment);
}

static void add_text(struct route_label *label, size_t *len, struct span text)
{
    for (size_t i = 0; i < text.len && *len < ROUTE_LABEL_SIZE - 1; i++)
        label->text[(*len)++] = (char)(text.ptr[i] >= ' ' && text.ptr[i] <= '~' ? text.ptr[i] : '?');
}

struct route_label route_label_of(struct span method, struct span path, struct span model)
{
    struct route_label label = {""};
    size_t len = 0;
    add_text(&label, &len, method);
    add_text(&label, &len, SPAN(" "));
    path = span_cut(&path, '?');
    path = span_skip(path, path.len > 0);
    do {
        const struct span segment = span_cut(&path, '/');
        add_text(&label, &len, SPAN("/"));
        add_text(&label, &len, is_word(segment) ? segment : SPAN("*"));
    } while (path.len);
    if (model.len) {
        add_text(&label, &len, SPAN(" "));
        add_text(&label, &len, model);
    }
    return label;
}

void route_label_widen(struct route_label *label, const struct route_label *other)
{
    size_t kept = 0;
    for (size_t i = 0; i < ROUTE_LABEL_SIZE - 2 && label->text[i] == other->text[i]; i++) {
        if (!label->text[i])
            return;
        if (label->text[i] == '/' || label->text[i] == ' ')
            kept = i + 1;
    }
    label->text[kept] = '*';
    label->text[kept + 1] = '\0';
}

/* ---- The tree ---- */

static struct route_entry *entry_of(struct routes *routes, uint32_t prefix)
{
    for (size_t i = 0; i < routes->count; i++) {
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
    for (size_t i = 1; i < routes->count; i++)
        if (routes->entries[i].used < oldest->used)
            oldest = &routes->entries[i];
    if (routes->count < ROUTE_ENTRIES)
        oldest = &routes->entries[routes->count++];
    *oldest = entry;
    oldest->used = ++routes->clock;
    return oldest;
}

struct route_match routes_find(struct routes *routes, const struct route_key *route)
{
    struct route_match match = {0};
    bool has_neighbour = false;
    for (size_t level = route->depth; level-- > 0;) {
        const struct route_entry *entry = entry_of(routes, route->levels[level]);
        if (entry && entry->trusted)
            return (struct route_match){true, entry->budgets, 0};
        if (has_neighbour)
            continue;
        has_neighbour = entry;
        if (entry)
            match.budgets = entry->last_budgets;
        else
            match.new_prefix = route->levels[level];
    }
    return match;
}

void routes_learn(struct routes *routes, const struct route_key *route, uint32_t budgets, bool everywhere)
{
    const struct route_match match = routes_find(routes, route);
    if (match.known && match.budgets == budgets)
        return;
    for (size_t level = 0; level < route->depth; level++) {
        const bool is_leaf = level + 1 == route->depth;
        const uint32_t child = is_leaf ? 0 : route->levels[level + 1];
        struct route_entry *entry = entry_of(routes, route->levels[level]);
        if (!entry)
            entry = add_entry(routes, (struct route_entry){route->levels[level], .last_child = child});
        if (is_leaf || (everywhere && level == 0) ||
            (entry->last_budgets == budgets && entry->last_child != child)) {
            entry->budgets = budgets;
            entry->trusted = true;
        } else if (entry->budgets & ~budgets) {
            entry->trusted = false;
        }
        entry->last_budgets = budgets;
        entry->last_child = child;
    }
}

void routes_forget(struct routes *routes, uint32_t budgets)
{
    for (struct route_entry *entry = routes->entries; entry < routes->entries + routes->count; entry++) {
        if (entry->budgets & budgets)
            entry->trusted = false;
        entry->last_budgets &= ~budgets;
    }
}

struct route_trial *routes_trial(struct routes *routes, uint32_t prefix)
{
    for (size_t i = 0; prefix && i < ROUTE_TRIALS; i++)
        if (routes->trials[i].prefix == prefix)
            return &routes->trials[i];
    return NULL;
}

void routes_begin_trial(struct routes *routes, uint32_t prefix, uint64_t now_ns)
{
    struct route_trial *trial = routes_trial(routes, prefix);
    if (!trial) {
        trial = routes->trials;
        for (size_t i = 1; i < ROUTE_TRIALS; i++)
            if (routes->trials[i].sent_ns < trial->sent_ns)
                trial = &routes->trials[i];
        *trial = (struct route_trial){.prefix = prefix};
    }
    trial->count++;
    trial->sent_ns = now_ns;
}
