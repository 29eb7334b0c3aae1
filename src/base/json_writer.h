/* Writes JSON text straight into a buffer, and places the commas, colons and quotes.
 *
 * Each function writes one value. Inside an object, `name` is the member's name, which needs no escapes.
 * Elsewhere it is NULL. A lack of memory shows in the buffer's `failed`.
 *
 * Most of it is inline, so that constant names and commas cost a few stores on the request path. */
#pragma once

#include "base/buf.h"

struct json_writer {
    struct buf *out;
    bool spaced;    /* a space follows each comma and colon */
    bool has_value; /* the next value needs a comma before it */
};

#define JSON_WRITER static inline __attribute__((always_inline))

/* Writes what comes before a value, and returns room for `size` bytes of it, or NULL. */
JSON_WRITER char *json_write_prefix(struct json_writer *json, const char *name, size_t size)
{
    const bool needs_comma = json->has_value;
    json->has_value = true;
    char *end = buf_reserve(json->out, sizeof ", \"\": " + span_of(name).len + size);
    if (UNLIKELY(!end))
        return NULL;
    if (needs_comma)
        end = put_span(end, span_take(SPAN(", "), json->spaced ? 2 : 1));
    if (name) {
        *end++ = '"';
        end = put_span(put_span(end, span_of(name)), SPAN("\":"));
        if (json->spaced)
            *end++ = ' ';
    }
    return end;
}

/* `text` is JSON already, such as null. */
JSON_WRITER void json_write_raw(struct json_writer *json, const char *name, struct span text)
{
    char *end = json_write_prefix(json, name, text.len);
    if (end)
        json->out->len = (size_t)(put_span(end, text) - json->out->ptr);
}

JSON_WRITER void json_write_null(struct json_writer *json, const char *name)
{
    json_write_raw(json, name, SPAN("null"));
}

JSON_WRITER void json_write_bool(struct json_writer *json, const char *name, bool value)
{
    if (value)
        json_write_raw(json, name, SPAN("true"));
    else
        json_write_raw(json, name, SPAN("false"));
}

JSON_WRITER void json_write_u64(struct json_writer *json, const char *name, uint64_t value)
{
    char *end = json_write_prefix(json, name, U64_DIGITS);
    if (end)
        json->out->len = (size_t)(put_u64(end, value) - json->out->ptr);
}

/* A string that needs no escapes, such as a constant or a limit's name. */
JSON_WRITER void json_write_plain(struct json_writer *json, const char *name, struct span text)
{
    char *end = json_write_prefix(json, name, text.len + 2);
    if (!end)
        return;
    *end++ = '"';
    end = put_span(end, text);
    *end++ = '"';
    json->out->len = (size_t)(end - json->out->ptr);
}

/* Adds UTF-8 text between quotes, with escapes. That is also how Prometheus writes a printable label. */
void json_quote(struct buf *out, struct span text);

/* Any UTF-8 text. */
JSON_WRITER void json_write_string(struct json_writer *json, const char *name, struct span text)
{
    json_write_raw(json, name, SPAN(""));
    json_quote(json->out, text);
}

/* A member's name that may need escapes. Its value comes next, with a NULL name. */
JSON_WRITER void json_write_name(struct json_writer *json, struct span name)
{
    json_write_string(json, NULL, name);
    buf_add(json->out, span_take(SPAN(": "), json->spaced ? 2 : 1));
    json->has_value = false;
}

/* Opens an object with '{', an array with '[', or with '"' a string that needs no escapes and that the caller
 * adds to the buffer in parts. */
JSON_WRITER void json_write_open(struct json_writer *json, const char *name, char opener)
{
    json_write_raw(json, name, (struct span){&opener, 1});
    json->has_value = false;
}

JSON_WRITER void json_write_close(struct json_writer *json, char closer)
{
    buf_add_char(json->out, closer);
    json->has_value = true;
}

/* Closes the outermost object, and ends the line. */
JSON_WRITER void json_write_end_line(struct json_writer *json)
{
    buf_add(json->out, SPAN("}\n"));
    json->has_value = false;
}
