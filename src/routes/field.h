/* Finds a named value, in the headers, a query or a body. Names match without regard to
 * letter case, and in a form a[b] is a.b and a[] is a, since some servers read them so. */
#pragma once

#include "base/json_reader.h"
#include "http/message.h"

enum { FIELD_MAX_BODY = 64 * 1024 };

/* The values found under one name. More than one is ambiguous: servers differ on which they take. */
struct field {
    unsigned count;
    struct span value; /* the last, decoded: a view of the input or of the scratch buffer */
};

/* Decodes %XX, and in a form + as a space. The result is `written` itself or the contents of `scratch`. */
struct span percent_unescape(struct span written, bool in_form, struct buf *scratch);

/* Whether a letter or a digit is written as %XX, which no ordinary client does. */
bool percent_is_needless(struct span written);

/* Takes the next value of that name, still escaped, from a=1&b=2. */
bool form_next(struct span *form, struct span name, struct span *value, struct buf *scratch);

/* Whether a header is the one named, taking _ for - as CGI and its heirs do. */
static inline bool field_is_header(struct span header, struct span lower_name)
{
    if (header.len != lower_name.len)
        return false;
    for (size_t at = 0; at < header.len; at++)
        if (ascii_lower(header.ptr[at]) != lower_name.ptr[at] &&
            (header.ptr[at] != '_' || lower_name.ptr[at] != '-'))
            return false;
    return true;
}

struct field field_in_headers(const struct http_head *request, struct span lower_name);
struct field field_in_form(struct span form, struct span name, struct buf *scratch);

/* In JSON (where a.b is also member b of member a), a URL-encoded form or a multipart one. Since some servers
 * are lenient, a body that looks like JSON is read as JSON whatever its type, and a field that may lie past a
 * mistake in it counts as repeated. */
struct field field_in_body(struct span content_type, struct span body, struct span name, struct buf *scratch);

/* Whether a body is a JSON object in UTF-16 or UTF-32, which some servers read and field_in_body does not. */
bool field_is_wide_json(struct span body);

/* Every value of a field, one by one */

enum field_syntax {
    SYNTAX_FORM,
    SYNTAX_PART,
    SYNTAX_UNCLEAR_PART, /* servers differ about what it holds */
    SYNTAX_JSON_STRING,
    SYNTAX_JSON_NUMBER,
    SYNTAX_JSON_OTHER, /* true, false or null; or [] for an empty list, and {} for any object */
};

struct field_value {
    enum field_syntax syntax;
    struct span text; /* as written, with its escapes */
    bool respelled;   /* only some servers would take it for this field */
};

struct field_search {
    struct span name;
    struct buf *scratch; /* `found` may use it too */
    void (*found)(struct field_search *search, struct field_value value);
};

void field_search_form(struct field_search *search, struct span form);
void field_search_parts(struct field_search *search, struct span body, struct span boundary);

/* Reads the object that `reader` is at. */
void field_search_json(struct field_search *search, struct json_reader *reader);

/* Whether a line of a part's head gives the part that name. */
bool field_is_part(struct span line, struct span name);
