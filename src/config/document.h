/* YAML text as a tree in which every value knows where it was written, built within fixed bounds. Aliases and
 * `<<` merges are resolved here. */
#pragma once

#include "base/error.h"
#include "config/arena.h"

enum {
    DOCUMENT_MAX_BYTES = 1 << 20,
    DOCUMENT_MAX_EXPANDED_BYTES = 8 << 20, /* with each alias written out */
    DOCUMENT_MAX_DEPTH = 16,
    DOCUMENT_MAX_ENTRIES = 1024, /* in one map */
    DOCUMENT_MAX_ANCHORS = 1024,
    DOCUMENT_MAX_VALUE_BYTES = 4096,
};

/* A line and column of a file, from 1; or, with line 0, a flag or a file as a whole. */
struct place {
    const char *source;
    unsigned line, column;
};

enum node_kind { NODE_EMPTY, NODE_TEXT, NODE_LIST, NODE_MAP };

struct node {
    enum node_kind kind;
    struct place place;
    struct span name; /* the key that it stands under; a list's items share the list's */
    struct place name_place;
    struct span text;   /* as written, before ${NAME} is replaced */
    struct span piece;  /* of `text` with ${NAME} replaced, if the node is one item of a value with commas */
    struct node *items; /* of a list or a map, whose names all differ */
    size_t count;
    bool in_braces; /* an entry of a map that is written {a: b, c: d} */
};

/* Fills in `root`, whose parts live in `arena`. `source` is the file's name, for messages. */
bool document_parse(struct arena *arena, const char *source, struct span text, struct node *root,
                    struct error *error);

#define NODE_EACH(item, parent)                                                                              \
    for (const struct node *(item) = (parent)->items; (item) && (item) != (parent)->items + (parent)->count; \
         (item)++)

/* The entry of a map that has this name, or NULL. */
const struct node *node_get(const struct node *map, struct span name);

/* Sets `error` to "FILE:LINE:COLUMN: ...". */
void place_format(struct error *error, struct place place, const char *format, ...) PRINTF_LIKE(3, 4);

#define place_error(error, place, ...) (place_format(error, place, __VA_ARGS__), error_false())

/* As much of a key as is safe to show: `password:hunter2`, typed without its space, is all one key. */
struct span node_shown_name(const struct node *node);

/* The start of a value as it was written, so never what ${NAME} stands for. Not for a secret. */
struct span node_shown_text(const struct node *node);
