/* Built from libyaml's events rather than its document loader, so that depth and aliases are bounded while
 * the text is still being read. */
#include "config/document.h"

#include <stdarg.h>
#include <stdio.h>
#include <yaml.h>

#include "base/buf.h"

/* What a node counts towards DOCUMENT_MAX_EXPANDED_BYTES, beside its text. */
enum { NODE_WEIGHT = 8 };

enum { SHOWN_BYTES = 64 };

const struct node *node_get(const struct node *map, struct span name)
{
    if (map->kind != NODE_MAP)
        return NULL;
    NODE_EACH (entry, map)
        if (span_equal(entry->name, name))
            return entry;
    return NULL;
}

void place_format(struct error *error, struct place place, const char *format, ...)
{
    char message[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    if (place.line)
        error_format(error, "%s:%u:%u: %s", place.source, place.line, place.column, message);
    else
        error_format(error, "%s: %s", place.source, message);
}

struct span node_shown_name(const struct node *node)
{
    size_t len = 0;
    while (len < MIN(node->name.len, SHOWN_BYTES) && !strchr(":= ", node->name.ptr[len]))
        len++;
    return span_take(node->name, len);
}

struct span node_shown_text(const struct node *node)
{
    return span_take(node->text, SHOWN_BYTES);
}

/* Building the tree */

struct anchor {
    const char *name;
    struct node node;
    size_t weight;
};

struct builder {
    yaml_parser_t parser;
    yaml_event_t event;
    struct arena *arena;
    const char *source;
    struct span text;
    struct error *error;
    struct anchor *anchors;
    size_t anchor_count;
    size_t weight;
};

static struct place place_of(const struct builder *b, yaml_mark_t mark)
{
    return (struct place){b->source, (unsigned)mark.line + 1, (unsigned)mark.column + 1};
}

#define fail_here(b, ...) place_error((b)->error, place_of(b, (b)->event.start_mark), __VA_ARGS__)
#define NO_MEMORY "there is not enough memory to read this; shorten the file"

static struct span line_at(struct span text, size_t index)
{
    struct span line = span_cut(&text, '\n');
    while (index--)
        line = span_cut(&text, '\n');
    return line;
}

/* libyaml says what its grammar expected. This guesses what the writer meant. */
static const char *syntax_remedy(const struct builder *b)
{
    const char *context = b->parser.context ? b->parser.context : "";
    struct span line = line_at(b->text, b->parser.problem_mark.line);
    struct span indent = span_take(line, b->parser.problem_mark.column + 1);
    if (span_contains(indent, "\t"))
        return "indent with spaces, not tabs";
    if (span_starts(line, SPAN("```")))
        return "remove this line, which belongs to Markdown";
    if (strstr(context, "quoted scalar"))
        return "close the quotes, and use 'single quotes' around a backslash";
    if (strstr(context, "flow"))
        return "close each [ and {, put commas between items, and quote an item that holds {id} or ${NAME}";
    if (strstr(context, "alias") || strstr(context, "next token"))
        return "put quotes around a value that starts with a sign such as * or @";
    return "write `name: value`, with a space after the colon, and line up the settings that belong together";
}

static bool fail_syntax(struct builder *b)
{
    if (b->parser.error == YAML_MEMORY_ERROR)
        return fail_here(b, NO_MEMORY);
    if (b->parser.error != YAML_READER_ERROR)
        return place_error(b->error, place_of(b, b->parser.problem_mark), "this is not valid YAML (%s); %s",
                           b->parser.problem, syntax_remedy(b));

    yaml_mark_t mark = {0};
    for (size_t i = 0; i < MIN(b->parser.problem_offset, b->text.len); i++) {
        mark.line += b->text.ptr[i] == '\n';
        mark.column = b->text.ptr[i] == '\n' ? 0 : mark.column + 1;
    }
    return place_error(b->error, place_of(b, mark), "%s; save the file as plain text in UTF-8",
                       b->parser.problem);
}

static bool advance(struct builder *b)
{
    yaml_event_delete(&b->event);
    return yaml_parser_parse(&b->parser, &b->event) || fail_syntax(b);
}

static bool add_weight(struct builder *b, size_t weight)
{
    b->weight += weight;
    return b->weight <= DOCUMENT_MAX_EXPANDED_BYTES ||
           fail_here(b, "with its aliases written out, the file passes %d MiB here; use fewer aliases",
                     DOCUMENT_MAX_EXPANDED_BYTES >> 20);
}

static bool build_alias(struct builder *b, struct node *node)
{
    for (size_t i = b->anchor_count; i--;) {
        if (strcmp(b->anchors[i].name, (const char *)b->event.data.alias.anchor) == 0) {
            *node = b->anchors[i].node;
            node->place = place_of(b, b->event.start_mark);
            return add_weight(b, b->anchors[i].weight);
        }
    }
    return fail_here(b, "this alias names no earlier &anchor; define one first, or quote a value that "
                        "starts with *");
}

/* Text from a web page or a word processor has characters that only look like YAML's own. */
static const char *pasted_fault(struct span unquoted)
{
    if (span_contains(unquoted, "\u00a0"))
        return "this holds a no-break space; type a plain space in its place";
    if (span_starts(unquoted, SPAN("\u201c")) || span_starts(unquoted, SPAN("\u2018")))
        return "this starts with a curly quote; type straight quotes";
    return NULL;
}

static bool build_text(struct builder *b, struct node *node)
{
    struct span text = {(const char *)b->event.data.scalar.value, b->event.data.scalar.length};
    if (text.len > DOCUMENT_MAX_VALUE_BYTES)
        return fail_here(b, "this value is over %d bytes; shorten it", DOCUMENT_MAX_VALUE_BYTES);
    const char *fault = b->event.data.scalar.plain_implicit ? pasted_fault(text) : NULL;
    if (fault)
        return fail_here(b, "%s", fault);
    bool null = b->event.data.scalar.plain_implicit &&
                (!text.len || span_equal(text, SPAN("~")) || span_iequal(text, SPAN("null")));
    node->kind = null ? NODE_EMPTY : NODE_TEXT;
    node->text = (struct span){arena_copy(b->arena, text), text.len};
    return node->text.ptr ? add_weight(b, text.len) : fail_here(b, NO_MEMORY);
}

/* A list or map under construction keeps its items in a buffer. */
static void append(struct node *node, struct buf *items, const struct node *item)
{
    buf_add(items, (struct span){(const char *)item, sizeof *item});
    node->items = (void *)items->ptr;
    node->count = items->len / sizeof *item;
}

static bool add_entry(struct builder *b, struct node *map, struct buf *items, const struct node *entry)
{
    const struct node *first = node_get(map, entry->name);
    if (first)
        return place_error(b->error, entry->name_place,
                           "\"%.*s\" is repeated; remove it here or on line %u, or join the two",
                           SPAN_ARG(node_shown_name(entry)), first->name_place.line);
    if (map->count == DOCUMENT_MAX_ENTRIES)
        return place_error(b->error, entry->name_place, "there are over %d names here; use fewer",
                           DOCUMENT_MAX_ENTRIES);
    append(map, items, entry);
    return true;
}

/* `<<: *other` supplies the entries that the map lacks. */
static bool merge(struct builder *b, struct node *map, struct buf *items, const struct node *from)
{
    size_t count = from->kind == NODE_LIST ? from->count : 1;
    for (size_t i = 0; i < count; i++) {
        const struct node *other = from->kind == NODE_LIST ? &from->items[i] : from;
        if (other->kind != NODE_MAP)
            return place_error(b->error, other->place, "<< takes settings; write <<: *anchor");
        NODE_EACH (entry, other)
            if (!node_get(map, entry->name) && !add_entry(b, map, items, entry))
                return false;
    }
    return true;
}

static bool build(struct builder *b, struct node *node, const struct node *key, unsigned depth);

/* NOLINTBEGIN(misc-no-recursion): bounded by DOCUMENT_MAX_DEPTH */

static bool build_list(struct builder *b, struct node *list, struct buf *items, unsigned depth)
{
    const struct node key = {.text = list->name, .place = list->name_place};
    while (advance(b)) {
        struct node item;
        if (b->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        if (!build(b, &item, &key, depth))
            return false;
        append(list, items, &item);
    }
    return false;
}

static bool build_map(struct builder *b, struct node *map, struct buf *items, unsigned depth)
{
    struct node merged = {0};
    bool in_braces = b->event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
    while (advance(b)) {
        struct node key;
        struct node entry;
        if (b->event.type == YAML_MAPPING_END_EVENT)
            return !merged.name.len || merge(b, map, items, &merged);
        if (!build(b, &key, &(struct node){0}, depth))
            return false;
        if (!key.text.len)
            return place_error(b->error, key.place, "a name is missing; write `name: value`");
        if (!advance(b) || !build(b, &entry, &key, depth))
            return false;
        entry.in_braces = in_braces;
        if (!span_equal(key.text, SPAN("<<"))) {
            if (!add_entry(b, map, items, &entry))
                return false;
        } else if (merged.name.len) {
            return place_error(b->error, key.place, "<< is repeated; write <<: [*first, *second]");
        } else {
            merged = entry;
        }
    }
    return false;
}

static bool build_collection(struct builder *b, struct node *node, unsigned depth)
{
    if (depth == DOCUMENT_MAX_DEPTH)
        return fail_here(b, "this is nested over %d deep; check the brackets and indentation",
                         DOCUMENT_MAX_DEPTH);
    struct buf items = {0};
    node->kind = b->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    bool ok = (node->kind == NODE_MAP ? build_map : build_list)(b, node, &items, depth + 1);
    node->items = (void *)arena_copy(b->arena, buf_span(&items));
    ok = ok && ((node->items && !items.failed) || fail_here(b, NO_MEMORY));
    buf_fini(&items);
    return ok;
}

static bool build_value(struct builder *b, struct node *node, unsigned depth)
{
    /* The events that start a scalar, a list and a map all begin with these two members (C11 6.5.2.3). */
    const char *anchor = (const char *)b->event.data.scalar.anchor;
    const char *tag = (const char *)b->event.data.scalar.tag;
    if (tag && strcmp(tag, YAML_STR_TAG) != 0)
        return fail_here(b, "tags are not read; write ${NAME} for a value from the environment, or quote "
                            "a value that starts with !");
    struct anchor named = {.name = anchor ? arena_copy(b->arena, span_of(anchor)) : NULL};
    size_t weight_before = b->weight;
    if (!add_weight(b, NODE_WEIGHT) ||
        !(b->event.type == YAML_SCALAR_EVENT ? build_text(b, node) : build_collection(b, node, depth)))
        return false;
    if (!named.name)
        return true;

    /* Named only once it is whole, so nothing can contain itself. */
    if (b->anchor_count == DOCUMENT_MAX_ANCHORS)
        return place_error(b->error, node->place, "there are over %d anchors; use fewer",
                           DOCUMENT_MAX_ANCHORS);
    named.node = *node;
    named.weight = b->weight - weight_before;
    b->anchors[b->anchor_count++] = named;
    return true;
}

/* Builds the value that starts with the current event, and leaves its last event current. */
static bool build(struct builder *b, struct node *node, const struct node *key, unsigned depth)
{
    *node = (struct node){.place = place_of(b, b->event.start_mark), key->text, key->place};
    bool ok = b->event.type == YAML_ALIAS_EVENT ? build_alias(b, node) : build_value(b, node, depth);
    node->name = key->text;
    node->name_place = key->place;
    return ok;
}

/* NOLINTEND(misc-no-recursion) */

static bool build_stream(struct builder *b, struct node *root)
{
    *root = (struct node){.place = {b->source, 1, 1}};
    while (advance(b)) {
        struct node document;
        if (b->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (b->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (!advance(b) || !build(b, &document, &(struct node){0}, 0))
            return false;
        if (document.kind == NODE_EMPTY)
            continue;
        if (root->kind != NODE_EMPTY)
            return place_error(b->error, document.place, "a second document starts here; remove the ---");
        *root = document;
    }
    return false;
}

bool document_parse(struct arena *arena, const char *source, struct span text, struct node *root,
                    struct error *error)
{
    struct builder b = {.arena = arena, .source = source, .text = text, .error = error};
    if (text.len > DOCUMENT_MAX_BYTES)
        return fail_here(&b, "the file is over %d MiB; shorten it", DOCUMENT_MAX_BYTES >> 20);
    b.anchors = arena_alloc(arena, DOCUMENT_MAX_ANCHORS, sizeof *b.anchors);
    if (!b.anchors || !yaml_parser_initialize(&b.parser))
        return fail_here(&b, NO_MEMORY);
    yaml_parser_set_input_string(&b.parser, (const unsigned char *)(text.len ? text.ptr : ""), text.len);
    bool ok = build_stream(&b, root);
    yaml_event_delete(&b.event);
    yaml_parser_delete(&b.parser);
    return ok;
}
