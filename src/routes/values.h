/* The values that one request gives a variable.
 *
 * Servers disagree about a repeated header or a duplicate key, so the values are grouped into readings, each
 * of which some server might take. A condition is sure to hold only if every reading has a value that matches
 * as written. It might hold if any value at all matches in any letter case. */
#pragma once

#include "routes/facts.h"

enum { VALUES_MAX = 1024 };

enum value_role {
    VALUE_READING,      /* begins a reading */
    VALUE_ELEMENT,      /* likewise, for a server that splits the last one at its commas */
    VALUE_SIDE_READING, /* likewise, but an unusual one, which has no say in the choice of an upstream */
    VALUE_ALSO,         /* belongs to the reading before, as a second item of a claim does */
    VALUE_LOOSE,        /* what one of them might be taken for; in no reading */
};

struct values {
    uint32_t start, end; /* in the store */
    uint16_t count;
    uint8_t kind;   /* enum variable_kind */
    bool unknown;   /* they could be anything */
    bool respelled; /* they are not written in the plain way, so no condition is sure to hold */
    struct value_store *store;
};

/* Holds the values of every variable of a request, one variable after another. */
struct value_store {
    struct buf *records;
    struct buf scratch; /* for decoding a value; values_add takes text that lies in it, and overwrites that */
};

struct value {
    enum value_role role;
    struct span text, folded; /* good until the store is next added to */
};

/* Values are added only to the variable that was begun last. */
void values_begin(struct values *values, struct value_store *store, enum variable_kind kind);

/* An empty `text` is sure to match nothing, and might match a lone star. */
void values_add(struct values *values, enum value_role role, struct span text);

/* Reads the value at `*at`, which starts as `start` and is below `end`, and moves past it. */
struct value values_next(const struct values *values, uint32_t *at);

/* request_values.c */

/* An address, or a name such as "weir" or "localhost". */
bool host_is_internal(struct span authority);

/* For any variable that is known with the request's head. */
void values_of_head(struct values *values, const struct variable *variable,
                    const struct request_facts *facts);

/* For a path's {name}, which is as the reading has it. */
void values_of_segment(struct values *values, struct span segment, bool ends_path);

/* Adds those of a parameter in the request's query, each in `role`. */
void values_add_query(struct values *values, struct span name, const struct http_head *request,
                      enum value_role role);

/* Adds `text`, and as loose values what a server may reduce it to. */
void values_add_typed(struct values *values, enum value_role role, struct span text);

/* As values_add_typed, for a value of a query or a form that is still escaped. */
void values_add_escaped(struct values *values, enum value_role role, struct span written);

/* body_values.c */

/* Whether there is a body that has yet to be read, and that values_of_body could make sense of. */
bool values_await_body(const struct request_facts *facts);

/* Whether there is a body whose fields could be anything. */
bool values_body_is_unknown(const struct request_facts *facts);

void values_of_body(struct values *values, struct span name, const struct request_facts *facts);
