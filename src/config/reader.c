#include "config/reader.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "config/names.h"

void reader_format(struct reader *r, const struct node *node, const char *format, ...)
{
    struct error what;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what.text, sizeof what.text, format, arguments);
    va_end(arguments);

    struct span name = node->place.line ? node_shown_name(node) : SPAN("");
    struct place place = node->kind == NODE_EMPTY && name.len ? node->name_place : node->place;
    place_format(r->error, place, "%.*s%s%s", SPAN_ARG(name), name.len ? ": " : "", what.text);
}

void *reader_alloc(struct reader *r, const struct node *node, size_t count, size_t size)
{
    void *room = arena_alloc(r->config->arena, count, size);
    if (!room)
        reader_format(r, node, TOO_LARGE);
    return room;
}

char *reader_copy(struct reader *r, const struct node *node, struct span text)
{
    char *copy = arena_copy(r->config->arena, text);
    if (!copy)
        reader_format(r, node, TOO_LARGE);
    return copy;
}

char *reader_lower(struct reader *r, const struct node *node, struct span text)
{
    char *copy = reader_copy(r, node, text);
    for (size_t i = 0; copy && i < text.len; i++)
        copy[i] = ascii_lower(copy[i]);
    return copy;
}

bool reader_append(struct reader *r, const struct node *node, struct buf *buf, const void *item, size_t size)
{
    buf_add(buf, (struct span){item, size});
    return !buf->failed || reader_fail(r, node, TOO_LARGE);
}

bool expect_map(struct reader *r, const struct node *node, const char *example)
{
    return node->kind == NODE_MAP || node->kind == NODE_EMPTY ||
           reader_fail(r, node, "this is %s; write names with values, like %s",
                       node->kind == NODE_LIST ? "a list" : "a single value", example);
}

static bool fail_unknown(struct reader *r, const struct node *entry, const struct setting *table)
{
    struct span name = node_shown_name(entry);
    if (entry->kind == NODE_EMPTY && name.len < entry->name.len)
        return place_error(r->error, entry->name_place,
                           "\"%.*s\" has no value; put a colon and a space after it", SPAN_ARG(name));
    /* It may be the tail of a secret, or of 10,000/h, that a comma cut off. */
    if (entry->kind == NODE_EMPTY && entry->in_braces)
        return place_error(r->error, entry->name_place,
                           "this is not `name: value`; between { and }, quote a value that has a comma");
    struct suggestion suggestion = {.typed = name};
    for (; table->name; table++)
        suggestion_consider(&suggestion, span_of(table->name));
    return place_error(r->error, entry->name_place, "unknown setting \"%.*s\"; %s", SPAN_ARG(name),
                       suggestion_text(&suggestion));
}

bool read_settings(struct reader *r, const struct node *map, const struct setting *table)
{
    char example[CONFIG_NAME_MAX];
    snprintf(example, sizeof example, "%s: ...", table->name);
    if (!expect_map(r, map, example))
        return false;
    NODE_EACH (entry, map) {
        const struct setting *setting = table;
        while (setting->name && !span_equal(entry->name, span_of(setting->name)))
            setting++;
        if (!setting->name)
            return fail_unknown(r, entry, table);
    }
    for (; table->name; table++) {
        const struct node *node = node_get(map, span_of(table->name));
        if (node && table->read && !table->read(r, node, table))
            return false;
    }
    return true;
}

bool read_short_or_long(struct reader *r, const struct node *node, const struct setting *table)
{
    if (node->kind != NODE_MAP)
        return table->read(r, node, table);
    return read_settings(r, node, table) && (node_get(node, span_of(table->name)) ||
                                             reader_fail(r, node, "\"%s\" is missing; add it", table->name));
}

/* Also drops the newline that a block scalar, or a secret read from a file, ends with. */
static struct span trim_lines(struct span text)
{
    while (text.len && strchr(" \t\r\n", text.ptr[text.len - 1]))
        text.len--;
    return span_trim(text);
}

static bool keep_text(struct reader *r, const struct node *node, struct span value, struct span *text)
{
    if (!value.len)
        return reader_fail(r, node, "the value is empty; give one, or remove the setting");
    if (value.len > DOCUMENT_MAX_VALUE_BYTES)
        return reader_fail(r, node, "this value is over %d bytes; shorten it", DOCUMENT_MAX_VALUE_BYTES);
    for (size_t i = 0; i < value.len; i++)
        if ((unsigned char)value.ptr[i] < ' ' || value.ptr[i] == 0x7f)
            return reader_fail(r, node, "this holds a tab, line break or control character; remove it");
    *text = (struct span){reader_copy(r, node, value), value.len};
    return text->ptr != NULL;
}

bool read_text(struct reader *r, const struct node *node, struct span *text)
{
    if (node->kind == NODE_EMPTY)
        return reader_fail(r, node, "the value is missing; give one, or remove the setting");
    if (node->kind != NODE_TEXT)
        return reader_fail(r, node, "this is %s; write a single value, with no space after a colon in it",
                           node->kind == NODE_LIST ? "a list" : "a map of settings");
    if (node->piece.ptr)
        return keep_text(r, node, node->piece, text);
    if (!node->place.line) /* a flag, which the shell has expanded */
        return keep_text(r, node, trim_lines(node->text), text);

    struct buf value = {0};
    struct error why;
    bool ok = environment_expand(&value, node->text, &why)
                  ? keep_text(r, node, trim_lines(buf_span(&value)), text)
                  : reader_fail(r, node, "%s", why.text);
    buf_fini(&value);
    return ok;
}

bool read_string(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span text;
    if (!read_text(r, node, &text))
        return false;
    *(const char **)setting->into = text.ptr;
    return true;
}

const char *reader_path(struct reader *r, const struct node *node, struct span path)
{
    struct span folder = span_starts(path, SPAN("/")) || !node->place.line ? SPAN("") : r->folder;
    if (span_starts(path, SPAN("~/"))) {
        reader_format(r, node, "only a shell understands ~; write ${HOME} in its place");
        return NULL;
    }
    if (folder.len && span_starts(path, SPAN("./")))
        path = span_skip(path, 2);
    char *joined = reader_alloc(r, node, folder.len + path.len + 1, 1);
    if (joined)
        put_span(put_span(joined, folder), path);
    return joined;
}

bool read_path(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span path;
    const char **into = setting->into;
    *into = read_text(r, node, &path) ? reader_path(r, node, path) : NULL;
    return *into != NULL;
}

bool read_readable_path(struct reader *r, const struct node *node, const struct setting *setting)
{
    if (!read_path(r, node, setting))
        return false;
    return !r->to_serve || access(*(const char **)setting->into, R_OK) == 0 ||
           reader_fail(r, node, "cannot read this file (%s); give its path, from this file's folder",
                       strerror(errno));
}

unsigned word_index(const char *words, struct span word)
{
    struct span rest = span_of(words);
    for (unsigned index = 1; rest.len; index++)
        if (span_iequal(span_trim(span_cut(&rest, ',')), word))
            return index;
    return 0;
}

bool node_is_word(struct reader *r, const struct node *node, const char *words)
{
    struct span text;
    return read_text(r, node, &text) && word_index(words, text);
}

bool read_switch(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span text;
    if (!read_text(r, node, &text))
        return false;
    bool on = word_index("true, yes, on, 1", text);
    *(bool *)setting->into = on;
    return on || word_index("false, no, off, 0", text) || reader_fail(r, node, "write true or false");
}

static bool fail_choice(struct reader *r, const struct node *node, const char *words)
{
    return reader_fail(r, node, "\"%.*s\" is unknown; write one of: %s", SPAN_ARG(node_shown_text(node)),
                       words);
}

bool read_choice(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span word;
    if (!read_text(r, node, &word))
        return false;
    /* A program that rewrites YAML 1.1 turns `off` into `false`. */
    unsigned *index = setting->into;
    *index = word_index(setting->words, word_index(OFF_WORDS, word) ? SPAN("off") : word);
    return *index || fail_choice(r, node, setting->words);
}

bool read_kind_and_name(struct reader *r, const struct node *node, const char *kinds, unsigned *kind,
                        struct span *name)
{
    if (!read_text(r, node, name))
        return false;
    struct span word = span_trim(span_cut(name, ':'));
    *name = span_trim(*name);
    if (name->len && strpbrk(name->ptr, ", "))
        return reader_fail(r, node, "this names more than one thing; put commas between them");
    struct span rest = span_of(kinds);
    for (*kind = 0; rest.len; ++*kind) {
        struct span form = span_trim(span_cut(&rest, ','));
        if (span_iequal(span_cut(&form, ':'), word) && !form.len == !name->len)
            return !span_iequal(word, SPAN("header")) || read_header_name(r, node, *name, name);
    }
    return fail_choice(r, node, kinds);
}

static bool read_quantity(struct reader *r, const struct node *node, const struct setting *setting,
                          bool (*parse)(struct span text, uint64_t *value, struct error *error),
                          void (*format)(struct buf *out, uint64_t value))
{
    struct span text;
    struct error why;
    uint64_t *value = setting->into;
    if (!read_text(r, node, &text))
        return false;
    if (!parse(text, value, &why))
        return reader_fail(r, node, "%s", why.text);
    if (*value >= setting->least && *value <= setting->most)
        return true;

    bool low = *value < setting->least;
    struct buf bound = {0};
    format(&bound, low ? setting->least : setting->most);
    reader_format(r, node, "%.*s is too %s; use %s or %s", SPAN_ARG(node_shown_text(node)),
                  low ? "little" : "much", buf_text(&bound), low ? "more" : "less");
    buf_fini(&bound);
    return false;
}

bool read_number(struct reader *r, const struct node *node, uint64_t least, uint64_t most, uint64_t *number)
{
    return read_quantity(r, node, &(struct setting){.into = number, .least = least, .most = most},
                         count_parse, buf_add_u64);
}

bool read_count(struct reader *r, const struct node *node, const struct setting *setting)
{
    uint64_t number;
    if (!read_number(r, node, setting->least, setting->most, &number))
        return false;
    *(uint32_t *)setting->into = (uint32_t)number;
    return true;
}

bool read_duration(struct reader *r, const struct node *node, const struct setting *setting)
{
    return read_quantity(r, node, setting, duration_parse, duration_format);
}

bool read_size(struct reader *r, const struct node *node, const struct setting *setting)
{
    return read_quantity(r, node, setting, size_parse, size_format);
}

/* Appends the item to `items`, or else each of its pieces. */
static bool add_pieces(struct reader *r, const struct node *item, list_cut_fn *cut, struct buf *items)
{
    struct span rest = {0};
    if (item->kind == NODE_TEXT && !read_text(r, item, &rest))
        return false;
    if (!rest.len || !memchr(rest.ptr, ',', rest.len))
        return reader_append(r, item, items, item, sizeof *item);
    struct node part = *item;
    while (rest.len) {
        part.piece = span_trim(cut(&rest));
        if (!reader_append(r, item, items, &part, sizeof part))
            return false;
    }
    return true;
}

static struct span cut_at_comma(struct span *rest)
{
    return span_cut(rest, ',');
}

bool read_list(struct reader *r, const struct node *node, size_t least, size_t most, struct node *list)
{
    return read_list_cut_by(r, node, cut_at_comma, least, most, list);
}

bool read_list_cut_by(struct reader *r, const struct node *node, list_cut_fn *cut, size_t least, size_t most,
                      struct node *list)
{
    const bool single = node->kind == NODE_TEXT || node->kind == NODE_MAP;
    struct buf items = {0};
    bool read = true;
    *list = *node;
    list->count = 0;
    for (size_t i = 0; read && i < (single ? 1 : node->count) && list->count <= most; i++) {
        read = add_pieces(r, single ? node : &node->items[i], cut, &items);
        list->count = items.len / sizeof *list->items;
    }
    list->items = read ? (void *)reader_copy(r, node, buf_span(&items)) : NULL;
    buf_fini(&items);
    if (!list->items)
        return false;
    if (list->count < least)
        return reader_fail(r, node, "this is empty; give a value, or remove the setting");
    return list->count <= most ||
           reader_fail(r, &list->items[most], "there are over %zu of these; use fewer", most);
}

void *read_array(struct reader *r, const struct node *node, size_t least, size_t most, item_fn *read,
                 size_t size, size_t *count)
{
    struct node list;
    if (!read_list(r, node, least, most, &list))
        return NULL;
    char *items = reader_alloc(r, node, list.count, size);
    for (size_t i = 0; items && i < list.count; i++)
        if (!read(r, &list.items[i], items + i * size))
            return NULL;
    *count = list.count;
    return items;
}

bool read_own_name(struct reader *r, const struct node *entry, struct span *name)
{
    if (!name_is_valid(entry->name))
        return place_error(r->error, entry->name_place,
                           "this cannot be a name; use up to %d ASCII letters, digits, - _ and .",
                           CONFIG_NAME_MAX);
    *name = (struct span){reader_copy(r, entry, entry->name), entry->name.len};
    return name->ptr != NULL;
}

bool read_header_name(struct reader *r, const struct node *node, struct span name, struct span *lowered)
{
    if (!name_is_valid(name))
        return reader_fail(r, node, "this is not a header's name; write one like X-Tenant-Id");
    *lowered = (struct span){reader_lower(r, node, name), name.len};
    return lowered->ptr != NULL;
}
