/* A view of bytes that someone else owns. None needs a terminating NUL, and only span_dup allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct span {
    const char *ptr;
    size_t len;
};

#define SPAN(literal) ((struct span){"" literal, sizeof(literal) - 1})
/* SPAN for a static initialiser. */
/* clang-format off */
#define SPAN_INIT(literal) {"" literal, sizeof(literal) - 1}
/* clang-format on */
/* The arguments for "%.*s". */
#define SPAN_ARG(s) (int)(s).len, (s).ptr ? (s).ptr : ""

static inline struct span span_of(const char *text)
{
    return (struct span){text, text ? strlen(text) : 0};
}

/* What follows the first `count` bytes, of which there must be that many. */
static inline struct span span_skip(struct span s, size_t count)
{
    return count ? (struct span){s.ptr + count, s.len - count} : s;
}

/* The first `most` bytes, or all of a shorter span. */
static inline struct span span_take(struct span s, size_t most)
{
    return (struct span){s.ptr, s.len < most ? s.len : most};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

static inline bool span_starts(struct span s, struct span prefix)
{
    return span_equal(span_take(s, prefix.len), prefix);
}

static inline char ascii_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

static inline bool ascii_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool ascii_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* The value of a hexadecimal digit, or -1. */
int ascii_hex(char c);

/* Takes the next byte from `rest`, which is not empty, decoding it if it is a valid %XX. */
static inline char percent_next(struct span *rest)
{
    const char *at = rest->ptr;
    if (at[0] == '%' && rest->len >= 3 && ascii_hex(at[1]) >= 0 && ascii_hex(at[2]) >= 0) {
        *rest = span_skip(*rest, 3);
        return (char)(ascii_hex(at[1]) * 16 + ascii_hex(at[2]));
    }
    *rest = span_skip(*rest, 1);
    return at[0];
}

/* As span_equal and span_starts, without regard to ASCII letter case. */
bool span_iequal(struct span a, struct span b);
bool span_istarts(struct span s, struct span prefix);

/* Whether `part`, which is not empty, is anywhere in `s`. The second disregards ASCII letter case. */
bool span_contains(struct span s, const char *part);
bool span_icontains(struct span s, struct span part);

/* Whether `s` has one of `characters`, or a NUL. */
bool span_has_any(struct span s, const char *characters);

/* Drops spaces and tabs from both ends. */
static inline struct span span_trim(struct span s)
{
    while (s.len && ascii_blank(s.ptr[0]))
        s = span_skip(s, 1);
    while (s.len && ascii_blank(s.ptr[s.len - 1]))
        s.len--;
    return s;
}

/* Returns what precedes the first `separator` and moves `rest` past it. With none, returns all of `rest`. */
struct span span_cut(struct span *rest, char separator);

/* Reads a span of decimal digits alone. False if it is empty, holds anything else, or overflows. */
bool span_to_u64(struct span s, uint64_t *value);

/* A NUL-terminated copy that the caller frees, or NULL without memory. */
char *span_dup(struct span s);
