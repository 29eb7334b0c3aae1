#include "base/json_reader.h"

#include <stdlib.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { SHORT_STRING = 32 };

static void fail(struct json_reader *reader)
{
    reader->failed = true;
    reader->rest.len = 0;
}

/* The byte at `at`, or NUL past the end. No token has a NUL. */
static char byte_at(struct span text, size_t at)
{
    return (char)(at < text.len ? text.ptr[at] : '\0');
}

static struct span take(struct json_reader *reader, size_t count)
{
    const struct span taken = span_take(reader->rest, count);
    reader->rest = span_skip(reader->rest, taken.len);
    return taken;
}

static char next_token(struct json_reader *reader)
{
    char c;
    while ((c = byte_at(reader->rest, 0)) == ' ' || c == '\t' || c == '\n' || c == '\r')
        take(reader, 1);
    return c;
}

static void expect(struct json_reader *reader, char c)
{
    if (next_token(reader) == c)
        take(reader, 1);
    else
        fail(reader);
}

enum json_kind json_read_peek(struct json_reader *reader)
{
    const char c = next_token(reader);
    if (c == '"')
        return JSON_KIND_STRING;
    if (c == '{' || c == '[')
        return c == '{' ? JSON_KIND_OBJECT : JSON_KIND_ARRAY;
    return c == '-' || ascii_digit(c) ? JSON_KIND_NUMBER : JSON_KIND_OTHER;
}

void json_read_enter(struct json_reader *reader)
{
    take(reader, 1);
    reader->at_first = true;
    if (++reader->depth > JSON_MAX_DEPTH)
        fail(reader);
}

static bool next_inside(struct json_reader *reader, char closer)
{
    const bool at_first = reader->at_first;
    reader->at_first = false;
    if (next_token(reader) == closer) {
        take(reader, 1);
        reader->depth--;
        return false;
    }
    if (!at_first)
        expect(reader, ',');
    return !reader->failed;
}

bool json_read_member(struct json_reader *reader, struct span *name)
{
    if (!next_inside(reader, '}'))
        return false;
    *name = json_read_string(reader);
    expect(reader, ':');
    return !reader->failed;
}

bool json_read_element(struct json_reader *reader)
{
    return next_inside(reader, ']');
}

/* The code unit of the \uXXXX that `text` begins with, or -1. */
static inline int32_t code_unit(struct span text)
{
    int32_t unit = 0;
    if (!span_starts(text, SPAN("\\u")))
        return -1;
    for (size_t at = 2; at < 6; at++) {
        const int digit = ascii_hex(byte_at(text, at));
        if (digit < 0)
            return -1;
        unit = unit * 16 + digit;
    }
    return unit;
}

/* What a backslash and `letter` stand for, or NUL. */
static char short_escape(char letter)
{
    static const char meanings[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    return meanings[(uint8_t)letter];
}

/* The length of the UTF-8 sequence that `text` begins with, or 0 (RFC 3629, section 4). */
static size_t sequence_length(struct span text)
{
    const uint8_t lead = (uint8_t)text.ptr[0];
    const size_t len = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    for (size_t at = 1; at < len; at++, low = 0x80, high = 0xbf) {
        const uint8_t c = (uint8_t)byte_at(text, at);
        if (c < low || c > high)
            return 0;
    }
    return len;
}

/* The length of the escape or non-ASCII character that `text` begins with; 0 for anything else. */
static inline size_t special_length(struct span text)
{
    if (byte_at(text, 0) == '\\')
        return short_escape(byte_at(text, 1)) ? 2 : code_unit(text) >= 0 ? 6 : 0;
    return text.len ? sequence_length(text) : 0;
}

/* A prompt can be many megabytes, with an escape every few words, so this finds those of 64 bytes at once. It
 * passes only what is valid, and stops before the string's end. */
static size_t past_blocks(struct span text, size_t at)
{
#ifdef __SSE2__
    enum { BLOCK = 64, LANE = sizeof(__m128i) };
    while (at + BLOCK <= text.len) {
        uint64_t stops = 0;
        for (size_t lane = 0; lane < BLOCK; lane += LANE) {
            const __m128i bytes = _mm_loadu_si128((const void *)(text.ptr + at + lane));
            const __m128i marks =
                _mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')) | _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'));
            /* Bytes outside ASCII are negative. */
            stops |= (uint64_t)_mm_movemask_epi8(marks | _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))) << lane;
        }
        size_t end = 0;
        while (stops) {
            const size_t stop = (size_t)__builtin_ctzll(stops);
            const size_t len = special_length(span_skip(text, at + stop));
            if (len == 0)
                return at + stop;
            end = stop + len;
            stops = end < BLOCK ? stops & UINT64_MAX << end : 0;
        }
        at += MAX(end, BLOCK);
    }
#endif
    return at + json_plain_length(span_skip(text, at));
}

struct span json_read_string(struct json_reader *reader)
{
    expect(reader, '"');
    const struct span text = reader->rest;
    size_t at = json_plain_length(span_take(text, SHORT_STRING));
    if (byte_at(text, at) != '"')
        at = past_blocks(text, at);
    while (byte_at(text, at) != '"') {
        const size_t len = special_length(span_skip(text, at));
        if (len == 0) {
            fail(reader);
            return (struct span){0};
        }
        at += len;
        at += json_plain_length(span_skip(text, at));
    }
    take(reader, at + 1);
    return span_take(text, at);
}

/* Where the digits that begin at `at` end. There must be one. */
static size_t past_digits(struct json_reader *reader, size_t at)
{
    if (!ascii_digit(byte_at(reader->rest, at)))
        fail(reader);
    while (ascii_digit(byte_at(reader->rest, at)))
        at++;
    return at;
}

struct span json_read_number(struct json_reader *reader)
{
    size_t at = next_token(reader) == '-';
    const struct span text = reader->rest;
    at = byte_at(text, at) == '0' ? at + 1 : past_digits(reader, at);
    if (byte_at(text, at) == '.')
        at = past_digits(reader, at + 1);
    if (ascii_lower(byte_at(text, at)) == 'e') {
        const char sign = byte_at(text, ++at);
        at = past_digits(reader, at + (sign == '+' || sign == '-'));
    }
    return take(reader, at);
}

bool json_number_up(struct span text, uint64_t most, uint64_t *count)
{
    char digits[64], *end;
    if (!ascii_digit(byte_at(text, 0)) || text.len >= sizeof digits || span_has_any(text, "xX"))
        return false;
    *put_span(digits, text) = '\0';
    const double read = strtod(digits, &end), number = MIN(read, (double)most);
    if (*end)
        return false;
    *count = (uint64_t)number;
    if ((double)*count < number)
        ++*count;
    return true;
}

static void skip_word(struct json_reader *reader)
{
    const char first = next_token(reader);
    const struct span word = first == 't' ? SPAN("true") : first == 'f' ? SPAN("false") : SPAN("null");
    if (span_starts(reader->rest, word))
        take(reader, word.len);
    else
        fail(reader);
}

bool json_read_null(struct json_reader *reader)
{
    if (next_token(reader) != 'n')
        return false;
    skip_word(reader);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than JSON_MAX_DEPTH */
void json_read_skip(struct json_reader *reader)
{
    struct span name;
    switch (json_read_peek(reader)) {
    case JSON_KIND_OBJECT:
        for (json_read_enter(reader); json_read_member(reader, &name);)
            json_read_skip(reader);
        break;
    case JSON_KIND_ARRAY:
        for (json_read_enter(reader); json_read_element(reader);)
            json_read_skip(reader);
        break;
    case JSON_KIND_STRING:
        json_read_string(reader);
        break;
    case JSON_KIND_NUMBER:
        json_read_number(reader);
        break;
    case JSON_KIND_OTHER:
        skip_word(reader);
        break;
    }
}

bool json_read_end(struct json_reader *reader)
{
    next_token(reader);
    return !reader->failed && reader->rest.len == 0;
}

static void add_utf8(struct buf *out, uint32_t point)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    unsigned more = (unsigned)((point >= 0x80) + (point >= 0x800) + (point >= 0x10000));
    buf_add_char(out, (char)(leads[more] | point >> (6 * more)));
    while (more--)
        buf_add_char(out, (char)(0x80 | (point >> (6 * more) & 0x3f)));
}

/* Takes a \uXXXX from `rest`, or a surrogate pair of them. */
static uint32_t take_code_point(struct span *rest)
{
    const int32_t high = code_unit(*rest);
    *rest = span_skip(*rest, 6);
    if (high < 0xd800 || high > 0xdfff)
        return (uint32_t)high;
    const int32_t low = code_unit(*rest);
    if (high > 0xdbff || low < 0xdc00 || low > 0xdfff)
        return 0xfffd;
    *rest = span_skip(*rest, 6);
    return (uint32_t)(0x10000 + (high - 0xd800) * 0x400 + (low - 0xdc00));
}

struct span json_unescape(struct span written, struct buf *scratch)
{
    if (written.len == 0 || !memchr(written.ptr, '\\', written.len))
        return written;
    buf_clear(scratch);
    while (written.len) {
        if (written.ptr[0] != '\\') {
            buf_add_char(scratch, written.ptr[0]);
            written = span_skip(written, 1);
        } else if (written.ptr[1] == 'u') {
            add_utf8(scratch, take_code_point(&written));
        } else {
            buf_add_char(scratch, short_escape(written.ptr[1]));
            written = span_skip(written, 2);
        }
    }
    return buf_span(scratch);
}
