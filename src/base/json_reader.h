/* A strict reader of RFC 8259 text that builds nothing and allocates nothing, for JSON on the request path.
 * The caller pulls the values it expects. The first fault sets `failed`, after which every call finds
 * nothing, so the caller checks once, with json_read_end. */
#pragma once

#include <endian.h>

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

/* For json_stream.c too: how many bytes of a string come before a quote, an escape, a control character or
 * one outside ASCII. It takes eight at a time, since a prompt can be many megabytes. */
static inline size_t json_plain_length(struct span text)
{
    const uint64_t ones = UINT64_MAX / 255, high_bits = ones * 0x80;
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= text.len; at += sizeof word) {
        memcpy(&word, text.ptr + at, sizeof word);
        word = le64toh(word);
        /* A byte's high bit is set if it was so, or if a subtraction borrows. Only the first is exact. */
        const uint64_t stops = high_bits & (word | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
                                            ((word ^ ones * '\\') - ones));
        if (stops)
            return at + (size_t)__builtin_ctzll(stops) / 8;
    }
    while (at < text.len && (int8_t)text.ptr[at] >= ' ' && text.ptr[at] != '"' && text.ptr[at] != '\\')
        at++;
    return at;
}

static inline struct span json_without_bom(struct span text)
{
    const struct span byte_order_mark = SPAN("\xef\xbb\xbf");
    return span_skip(text, span_starts(text, byte_order_mark) ? byte_order_mark.len : 0);
}

/* Reads a number that is not negative, rounds it up, and caps it at `most`. False for any other text. */
bool json_number_up(struct span text, uint64_t most, uint64_t *count);
