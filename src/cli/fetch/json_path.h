/* Finds a value in JSON text by a path as jq writes it: .data[-1].id, ."@odata.nextLink", or . for all. */
#pragma once

#include "base/json_reader.h"

bool json_path_valid(struct span path);

/* `json` must be valid. Each result is the value's text, with a NULL `ptr` if there is none. `parent` gets
 * the object or array that holds it. */
struct span json_path_find(struct span json, struct span path, struct span *parent);
struct span json_member(struct span object, struct span name);

/* Skips the next value, and returns its text. */
struct span json_read_text(struct json_reader *reader);

/* Whether `text` is one value, which may yet be put `depth` levels down. */
bool json_valid(struct span text, unsigned depth);

/* Appends valid JSON without its white space, and so on one line. */
void json_put_compact(struct buf *out, struct span json);

static inline enum json_kind json_kind_of(struct span json)
{
    return json_read_peek(&(struct json_reader){.rest = json});
}

/* A string's contents, perhaps in `scratch`; a number's digits; and for any other value a NULL `ptr`. */
struct span json_scalar(struct span json, struct buf *scratch);
