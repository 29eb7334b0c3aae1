/* A strict reader of RFC 8259 text that builds nothing and allocates nothing, for JSON on the request path.
 * The caller pulls the values it expects. The first fault sets `failed`, after which every call finds
 * nothing, so the caller checks once, with json_read_end. */
#pragma once

#include "base/buf.h"

enum { JSON_MAX_DEPTH = 128 };

struct json_reader {
    struct span rest; /* after a fault it is empty, and points at or near the fault */
    unsigned depth;
    bool at_first; /* just inside a bracket, where no comma is due */
    bool failed;
};

enum json_kind { JSON_KIND_OTHER, JSON_KIND_OBJECT, JSON_KIND_ARRAY, JSON_KIND_STRING, JSON_KIND_NUMBER };

/* What the next value begins as. */
enum json_kind json_read_peek(struct json_reader *reader);

/* Steps inside the object or array that was peeked. */
void json_read_enter(struct json_reader *reader);

/* Moves to the next value inside, which the caller must read or skip. False, having stepped out, at the end.
 */
bool json_read_member(struct json_reader *reader, struct span *name);
bool json_read_element(struct json_reader *reader);

/* A string, like a member's name, comes as written between its quotes: see json_unescape. */
struct span json_read_string(struct json_reader *reader);
struct span json_read_number(struct json_reader *reader);
void json_read_skip(struct json_reader *reader);

/* Takes the next value only if it is null. */
bool json_read_null(struct json_reader *reader);

/* Whether all was well and only white space is left. */
bool json_read_end(struct json_reader *reader);

/* What a string that was read stands for: the string itself if it has no escapes, else the contents of
 * `scratch`. Half a surrogate pair becomes U+FFFD. */
struct span json_unescape(struct span written, struct buf *scratch);
