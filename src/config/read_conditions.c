/* A route's `when` and `unless`. */
#include <stdlib.h>

#include "base/hash.h"
#include "base/unicode.h"
#include "config/condition.h"
#include "config/pattern.h"
#include "config/sections.h"
#include "http/message.h"

enum { MAX_CONDITIONS = 16, MAX_VALUES = 65536 };

/* The state of reading one condition. */
struct condition_reader {
    struct reader *r;
    struct buf patterns; /* of struct value_pattern */
    struct buf shown, scratch;
};

static const struct variable *find_variable(struct reader *r, const struct node *entry)
{
    struct node key = {NODE_TEXT, entry->name_place, entry->name, .text = entry->name, .piece = entry->name};
    struct variable wanted = {.index = r->variables.len / sizeof(struct variable *)};
    if (!read_kind_and_name(r, &key, VARIABLE_FORMS, &wanted.kind, &wanted.name))
        return NULL;
    if (wanted.kind == VARIABLE_HEADER && span_equal(wanted.name, SPAN("host"))) {
        reader_format(r, &key, "a host has other spellings than this header; write host");
        return NULL;
    }
    const struct variable *const *known = (const void *)r->variables.ptr;
    for (size_t at = 0; at < wanted.index; at++)
        if (known[at]->kind == wanted.kind && span_equal(known[at]->name, wanted.name))
            return known[at];
    if (wanted.index == CONFIG_VARIABLES_MAX) {
        reader_format(r, &key, "conditions look at over %d different names; use fewer", CONFIG_VARIABLES_MAX);
        return NULL;
    }
    struct variable *added = reader_alloc(r, entry, 1, sizeof *added);
    if (!added || !reader_append(r, entry, &r->variables, (const void *)&added, sizeof(struct variable *)))
        return NULL;
    *added = wanted;
    return added;
}

static bool add_pattern(struct condition_reader *reader, const struct node *node,
                        struct value_pattern pattern)
{
    return reader_append(reader->r, node, &reader->patterns, &pattern, sizeof pattern);
}

static bool add_networks(struct condition_reader *reader, const struct node *node,
                         const struct cidr *networks, size_t count)
{
    for (size_t at = 0; at < count; at++)
        if (!add_pattern(reader, node, (struct value_pattern){.network = networks[at], .is_network = true}))
            return false;
    return true;
}

static bool read_network(struct condition_reader *reader, const struct node *node, struct span text)
{
    static const struct cidr EVERYWHERE[] = {{{{[10] = 0xff, 0xff}}, 96}, {{{0}}, 0}};
    if (span_equal(text, SPAN("*")))
        return add_networks(reader, node, EVERYWHERE, COUNT_OF(EVERYWHERE));
    if (span_iequal(text, SPAN("private")))
        return add_networks(reader, node, PRIVATE_NETWORKS, PRIVATE_NETWORK_COUNT);
    if (span_has_any(text, "*"))
        return reader_fail(reader->r, node, "an address takes no wildcard; write a network like 10.0.0.0/8");
    struct error why;
    struct cidr network;
    if (!cidr_parse(text, &network, &why))
        return reader_fail(reader->r, node, "%s", why.text);
    return add_networks(reader, node, &network, 1);
}

static bool read_host(struct condition_reader *reader, const struct node *node, struct span text)
{
    if (text.len > 1 && text.ptr[text.len - 1] == '.')
        text.len--;
    char *host = reader_lower(reader->r, node, text);
    if (!host)
        return false;
    const char *characters =
        host[0] == '[' ? "[]:.*0123456789abcdef" : "abcdefghijklmnopqrstuvwxyz0123456789.-_*";
    if (host[strspn(host, characters)] || (host[0] == '[' && host[text.len - 1] != ']'))
        return reader_fail(
            reader->r, node,
            "write a host like api.example.com or *.example.com, with no scheme, port or path, "
            "and in its xn-- form if it is not ASCII");
    return add_pattern(reader, node, (struct value_pattern){.written = span_of(host), span_of(host)});
}

static bool read_tier(struct condition_reader *reader, const struct node *node, struct span text)
{
    const struct config *config = reader->r->config;
    const struct value_pattern pattern = {.written = text, text};
    for (size_t at = 0; at < config->tier_count; at++)
        if (value_matches(&pattern, config->tiers[at].name))
            return add_pattern(reader, node, pattern);
    return find_tier(reader->r, node->place, text, node_shown_text(node)) != NULL;
}

/* Validators such as Pydantic and Rails take these for a boolean. */
static struct span loose_spellings(struct span folded)
{
    if (span_equal(folded, SPAN("true")))
        return SPAN("1 t y yes on");
    return span_equal(folded, SPAN("false")) ? SPAN("0 f n no off") : SPAN("");
}

/* What a client writes may be read in any letter case. */
static bool read_clients_text(struct condition_reader *reader, const struct node *node, struct span text)
{
    struct span folded = unicode_fold_text(text, &reader->scratch);
    folded.ptr = reader_copy(reader->r, node, folded);
    if (!folded.ptr || !add_pattern(reader, node, (struct value_pattern){.written = text, folded}))
        return false;
    for (struct span rest = loose_spellings(folded); rest.len;)
        if (!add_pattern(reader, node,
                         (struct value_pattern){.folded = span_cut(&rest, ' '), .is_loose = true}))
            return false;
    return true;
}

static bool read_value(struct condition_reader *reader, const struct node *node, enum variable_kind kind)
{
    struct span text;
    if (!read_text(reader->r, node, &text))
        return false;
    switch (kind) {
    case VARIABLE_HOST:
        return read_host(reader, node, text);
    case VARIABLE_IP:
        return read_network(reader, node, text);
    case VARIABLE_TIER:
        return read_tier(reader, node, text);
    case VARIABLE_ACCOUNT:
    case VARIABLE_CLAIM:
        return add_pattern(reader, node, (struct value_pattern){.written = text, text});
    default:
        return read_clients_text(reader, node, text);
    }
}

static struct span cut_nothing(struct span *rest)
{
    const struct span all = *rest;
    *rest = (struct span){0};
    return all;
}

static bool read_values(struct condition_reader *reader, const struct node *entry,
                        struct condition *condition)
{
    struct reader *r = reader->r;
    struct node list;
    const bool may_hold_commas = condition->variable->name.len > 0;
    if (may_hold_commas ? !read_list_cut_by(r, entry, cut_nothing, 1, MAX_VALUES, &list)
                        : !read_list(r, entry, 1, MAX_VALUES, &list))
        return false;
    NODE_EACH (item, &list)
        if (!read_value(reader, item, condition->variable->kind))
            return false;
    buf_add(&reader->shown, entry->kind == NODE_TEXT ? entry->text : SPAN(""));
    NODE_EACH (item, entry)
        buf_printf(&reader->shown, "%s%.*s", item == entry->items ? "" : " or ", SPAN_ARG(item->text));
    if (reader->shown.failed || reader->scratch.failed)
        return reader_fail(r, entry, TOO_LARGE);
    condition->shown = (struct span){reader_copy(r, entry, buf_span(&reader->shown)), reader->shown.len};
    condition->patterns = (const void *)reader_copy(r, entry, buf_span(&reader->patterns));
    condition->pattern_count = reader->patterns.len / sizeof *condition->patterns;
    return condition->shown.ptr && condition->patterns;
}

static bool is_in_path(const struct route *route, const struct variable *variable)
{
    for (size_t at = 0; variable->kind == VARIABLE_PARAM && at < route->pattern_count; at++)
        if (pattern_placeholder(&route->patterns[at], variable->name))
            return true;
    return false;
}

static bool read_condition(struct reader *r, const struct node *entry, const struct route *route,
                           struct condition *condition)
{
    struct condition_reader reader = {.r = r};
    condition->variable = find_variable(r, entry);
    const bool read = condition->variable && read_values(&reader, entry, condition);
    buf_fini(&reader.patterns);
    buf_fini(&reader.shown);
    buf_fini(&reader.scratch);
    if (!read)
        return false;
    condition->in_path = is_in_path(route, condition->variable);
    for (size_t at = 0; at < condition->pattern_count; at++) {
        condition->has_comma |= span_has_any(condition->patterns[at].written, ",");
        if (!value_index_add(&condition->index, r->config->arena, &condition->patterns[at], NULL))
            return reader_fail(r, entry, TOO_LARGE);
    }
    return true;
}

static int by_variable(const void *left, const void *right)
{
    const struct variable *a = ((const struct condition *)left)->variable;
    const struct variable *b = ((const struct condition *)right)->variable;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->name.ptr, b->name.ptr);
}

static bool read_all(struct reader *r, const struct node *map, const struct route *route,
                     struct conditions *conditions)
{
    if (!map)
        return true;
    if (!expect_map(r, map, "host: api.example.com"))
        return false;
    if (map->count == 0 || map->count > MAX_CONDITIONS)
        return reader_fail(r, map, "give from 1 to %d entries, like {host: api.example.com}", MAX_CONDITIONS);
    struct condition *all = reader_alloc(r, map, map->count, sizeof *all);
    if (!all)
        return false;
    for (size_t at = 0; at < map->count; at++) {
        if (!read_condition(r, &map->items[at], route, &all[at]))
            return false;
        for (size_t earlier = 0; earlier < at; earlier++)
            if (all[earlier].variable == all[at].variable)
                return reader_fail(r, &map->items[at], "this entry is repeated; give its values as one list");
    }
    qsort(all, map->count, sizeof *all, by_variable);
    *conditions = (struct conditions){all, map->count};
    return true;
}

static void summarise(struct route_conditions *all, struct conditions conditions)
{
    all->fingerprint++;
    EACH_CONDITION (condition, conditions) {
        const struct variable *variable = condition->variable;
        all->in_path |= condition->in_path;
        all->by_body |= variable->kind == VARIABLE_BODY;
        all->by_tier_alone &= variable->kind == VARIABLE_TIER;
        all->fingerprint = hash_span(variable->name, all->fingerprint + variable->kind);
        all->fingerprint = hash_span(condition->shown, all->fingerprint);
    }
}

bool read_conditions(struct reader *r, const struct node *node, struct route *route)
{
    const struct node *when = node_get(node, SPAN("when")), *unless = node_get(node, SPAN("unless"));
    if (!when && !unless)
        return true;
    struct route_conditions *all = reader_alloc(r, node, 1, sizeof *all);
    if (!all || !read_all(r, when, route, &all->when) || !read_all(r, unless, route, &all->unless))
        return false;
    all->by_tier_alone = true;
    summarise(all, all->when);
    summarise(all, all->unless);
    EACH_CONDITION (condition, all->when)
        all->names_callers |=
            variable_is_callers(condition->variable) && condition->variable->kind != VARIABLE_TIER;
    route->conditions = all;
    return true;
}
