#include "config/route_tree.h"

#include <stdlib.h>

#include "base/macros.h"
#include "base/unicode.h"
#include "config/arena.h"
#include "config/pattern.h"

/* A request's segment is percent-encoded; a pattern's is not. */
static uint8_t next_byte(struct span *rest, bool encoded)
{
    if (encoded)
        return (uint8_t)percent_next(rest);
    const uint8_t c = (uint8_t)rest->ptr[0];
    *rest = span_skip(*rest, 1);
    return c;
}

/* The character of UTF-8 that `lead` starts, folded. A byte that starts none stands for itself. */
static uint32_t fold_wide(uint8_t lead, struct span *rest, bool encoded)
{
    const unsigned following = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : lead >= 0xc0;
    uint32_t c = lead & (0x3fU >> following);
    struct span after = *rest;
    for (unsigned at = 0; at < following; at++) {
        const uint8_t next = after.len ? next_byte(&after, encoded) : 0;
        if ((next & 0xc0) != 0x80)
            return lead;
        c = c << 6 | (next & 0x3f);
    }
    *rest = after;
    return following ? unicode_fold(c) : lead;
}

static inline uint32_t next_folded(struct span *rest, bool encoded)
{
    const uint8_t c = next_byte(rest, encoded);
    return UNLIKELY(c >= 0x80) ? fold_wide(c, rest, encoded) : (uint8_t)ascii_lower((char)c);
}

static bool same_literal(struct span literal, struct span text, bool encoded)
{
    if (span_equal(literal, text) && !memchr(text.ptr, '%', text.len))
        return true;
    while (literal.len && text.len)
        if (next_folded(&literal, false) != next_folded(&text, encoded))
            return false;
    return literal.len == 0 && text.len == 0;
}

static size_t count_characters(struct span text, bool encoded)
{
    size_t count = 0;
    for (; text.len; count++)
        next_folded(&text, encoded);
    return count;
}

/* Takes that many characters from a request's segment, which has them. */
static struct span take_characters(struct span *rest, size_t count)
{
    const struct span all = *rest;
    while (count--)
        next_folded(rest, true);
    return span_take(all, all.len - rest->len);
}

bool segment_fits(const struct segment *placeholder, struct span *segment)
{
    if (!segment_has_fixed_part(placeholder))
        return true;
    const size_t before = count_characters(placeholder->prefix, false);
    const size_t fixed = before + count_characters(placeholder->suffix, false);
    const size_t all = count_characters(*segment, true);
    struct span rest = *segment;
    if (all < fixed || (before && !same_literal(placeholder->prefix, take_characters(&rest, before), true)))
        return false;
    const struct span value = take_characters(&rest, all - fixed);
    if (rest.len && !same_literal(placeholder->suffix, rest, true))
        return false;
    *segment = value;
    return true;
}

/* The slot that holds that child, or would. Only the configuration fills the table, so FNV-1a will do. */
static struct route_node **branch_slot(const struct route_tree *tree, const struct route_node *parent,
                                       struct span text, bool encoded)
{
    uint64_t hash = (uintptr_t)parent;
    for (struct span rest = text; rest.len;)
        hash = (hash ^ next_folded(&rest, encoded)) * 0x100000001b3U;
    for (size_t at = hash * 0x9e3779b97f4a7c15U >> 32;; at++) {
        struct route_node **slot = &tree->branches[at & tree->mask];
        if (!*slot || ((*slot)->parent == parent && same_literal((*slot)->literal, text, encoded)))
            return slot;
    }
}

const struct route_node *route_tree_child(const struct route_tree *tree, const struct route_node *parent,
                                          struct span segment)
{
    return *branch_slot(tree, parent, segment, true);
}

static struct route_node *grow(struct route_tree *tree, struct arena *arena, struct route_node *node,
                               const struct segment *segment)
{
    const bool literal = segment->kind == SEGMENT_LITERAL;
    struct route_node **child = literal ? branch_slot(tree, node, segment->text, false) : &node->any;
    if (*child || !(*child = arena_alloc(arena, 1, sizeof **child)))
        return *child;
    (*child)->parent = node;
    if (literal) {
        (*child)->literal = segment->text;
        (*child)->sibling = node->literals;
        node->literals = *child;
    }
    return *child;
}

static bool has_fixed_parts(const struct pattern *pattern)
{
    for (size_t at = 0; at < pattern->segment_count; at++)
        if (pattern->segments[at].prefix.len || pattern->segments[at].suffix.len)
            return true;
    return false;
}

static bool is_plain(const struct route_entry *entry)
{
    const struct route *route = entry->route;
    return !entry->has_fixed_parts && !route->conditions && !route->deny && !route->scope_count;
}

static struct route_group **group_slot(struct route_list *list, const struct variable *variable)
{
    struct route_group **slot = &list->groups;
    while (*slot && (*slot)->variable != variable)
        slot = &(*slot)->next;
    return slot;
}

/* How many others a request that finds the entry by this condition would have to be judged by as well.
 * Finding the caller or the body counts for several. */
static size_t cost_of_key(struct route_list *list, const struct condition *condition)
{
    enum { LATE_VARIABLE = 4, MOST_COUNTED = 64 };
    const struct route_group *group = *group_slot(list, condition->variable);
    size_t load = 0;
    for (size_t at = 0; group && at < condition->pattern_count; at++)
        load = MAX(load, value_index_load(&group->index, &condition->patterns[at], MOST_COUNTED));
    return load + (condition->variable->kind >= VARIABLE_TIER ? LATE_VARIABLE : 0);
}

/* The condition to index a route by, or NULL. */
static const struct condition *choose_key(struct route_list *list, const struct route *route)
{
    const struct condition *best = NULL;
    if (!route->conditions)
        return NULL;
    EACH_CONDITION (condition, route->conditions->when)
        if (!condition->in_path && (!best || cost_of_key(list, condition) < cost_of_key(list, best)))
            best = condition;
    return best;
}

static bool add_to_group(struct route_list *list, struct arena *arena, struct route_entry *entry)
{
    const struct condition *key = choose_key(list, entry->route);
    const struct variable *variable = key ? key->variable : NULL;
    struct route_group **slot = group_slot(list, variable);
    if (!*slot && !(*slot = arena_alloc(arena, 1, sizeof **slot)))
        return false;
    struct route_group *group = *slot;
    const struct route_conditions *conditions = entry->route->conditions;
    entry->key_decides = key && conditions->when.count == 1 && conditions->unless.count == 0;
    /* Many routes may differ only in their conditions, and one copy of their pattern stays in the cache. */
    const struct pattern *last = group->entries ? group->entries->pattern : NULL;
    if (last && span_equal(last->method, entry->pattern->method) &&
        span_equal(last->path, entry->pattern->path))
        entry->pattern = last;
    entry->next = group->entries;
    group->variable = variable;
    group->entries = entry;
    group->count++;
    group->effects |= route_effects(entry->route);
    group->by_host |= route_judges_by_host(entry->route);
    for (size_t at = 0; key && at < key->pattern_count; at++)
        if (!value_index_add(&group->index, arena, &key->patterns[at], entry))
            return false;
    return true;
}

static bool add_entry(struct route_tree *tree, struct arena *arena, struct route_entry terms)
{
    struct route_entry *entry = arena_alloc(arena, 1, sizeof *entry);
    struct route_node *node = entry ? &tree->root : NULL;
    for (size_t at = 0; node && at < pattern_length(terms.pattern); at++)
        node = grow(tree, arena, node, &terms.pattern->segments[at]);
    if (!node)
        return false;
    struct route_list *list = pattern_is_open(terms.pattern) ? &node->open : &node->ending;
    *entry = terms;
    entry->has_fixed_parts = has_fixed_parts(entry->pattern);
    if (!is_plain(entry)) {
        tree->has_groups = true;
        return add_to_group(list, arena, entry);
    }
    entry->next = list->plain;
    list->plain = entry;
    return true;
}

const struct route_tree *route_tree_new(const struct config *config)
{
    size_t segments = 0;
    for (size_t i = 0; i < config->route_count; i++)
        for (size_t at = 0; at < config->routes[i].pattern_count; at++)
            segments += config->routes[i].patterns[at].segment_count;
    size_t slots = 1;
    while (slots <= 2 * segments)
        slots *= 2;
    struct route_tree *tree = arena_alloc(config->arena, 1, sizeof *tree);
    if (!tree || !(tree->branches = arena_alloc(config->arena, slots, sizeof(struct route_node *))))
        return NULL;
    tree->mask = slots - 1;
    uint32_t order = 0;
    for (size_t i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        for (size_t at = 0; at < route->pattern_count; at++)
            if (!add_entry(tree, config->arena,
                           (struct route_entry){route, &route->patterns[at], .order = order++}))
                return NULL;
    }
    return tree;
}

static void add_entries(const struct route_entry *list, const struct pattern *pattern, struct buf *found)
{
    for (; list; list = list->next)
        if (pattern_overlaps(list->pattern, pattern))
            buf_add(found, (struct span){(const char *)list, sizeof *list});
}

static void add_overlapping(struct route_list list, const struct pattern *pattern, struct buf *found)
{
    add_entries(list.plain, pattern, found);
    for (const struct route_group *group = list.groups; group; group = group->next)
        add_entries(group->entries, pattern, found);
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by CONFIG_SEGMENTS_MAX */
static void search(const struct route_tree *tree, const struct route_node *node, size_t depth,
                   const struct pattern *pattern, struct buf *found)
{
    if (!node)
        return;
    add_overlapping(node->open, pattern, found);
    if (depth >= pattern_length(pattern)) {
        add_overlapping(node->ending, pattern, found);
        if (!pattern_is_open(pattern))
            return;
    }
    search(tree, node->any, depth + 1, pattern, found);
    const struct span literal = pattern_literal(pattern, depth);
    if (literal.len)
        search(tree, *branch_slot(tree, node, literal, false), depth + 1, pattern, found);
    for (const struct route_node *child = node->literals; child && !literal.len; child = child->sibling)
        search(tree, child, depth + 1, pattern, found);
}

static int by_order(const void *a, const void *b)
{
    return (int)((const struct route_entry *)a)->order - (int)((const struct route_entry *)b)->order;
}

void route_tree_overlapping(const struct route_tree *tree, const struct pattern *pattern, struct buf *found)
{
    buf_clear(found);
    search(tree, &tree->root, 0, pattern, found);
    if (found->len)
        qsort(found->ptr, found->len / sizeof(struct route_entry), sizeof(struct route_entry), by_order);
}
