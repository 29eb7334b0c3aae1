#include "routes/path_decode.h"

#include "base/macros.h"

enum { MAX_DECODINGS = 4 };

/* As percent_next, and also IIS's %u00XX. */
static char decode_next(struct span *rest)
{
    if (rest->len >= 6 && span_istarts(*rest, SPAN("%u00")) && ascii_hex(rest->ptr[4]) >= 0 &&
        ascii_hex(rest->ptr[5]) >= 0) {
        const char c = (char)(ascii_hex(rest->ptr[4]) * 16 + ascii_hex(rest->ptr[5]));
        *rest = span_skip(*rest, 6);
        return c;
    }
    return percent_next(rest);
}

/* Copies `text`, which may lie in `scratch`, to its start, and decodes it there. */
static struct span decode(struct span text, bool keep_slashes, struct buf *scratch)
{
    /* Text that lies in the buffer fits it, so reserving does not move it. */
    scratch->len = 0;
    if (text.len == 0 || !buf_reserve(scratch, text.len))
        return (struct span){0};
    for (int round = 0; round < MAX_DECODINGS; round++) {
        struct span rest = text;
        char *out = scratch->ptr;
        while (rest.len) {
            const size_t before = rest.len;
            const char c = decode_next(&rest);
            if (keep_slashes && before - rest.len > 1 && (c == '/' || c == '\\'))
                out = put_span(out, c == '/' ? SPAN("%2F") : SPAN("%5C"));
            else
                *out++ = c;
        }
        scratch->len = (size_t)(out - scratch->ptr);
        if (scratch->len == text.len) /* it had no escape left */
            break;
        text = buf_span(scratch);
    }
    return buf_span(scratch);
}

/* The length of the blank that `text` ends with, or 0. A 0x85 or 0xa0 that ends no UTF-8 character is a blank
 * in Latin-1. */
static size_t blank_ending(struct span text)
{
    static const struct span WIDE[] = {SPAN_INIT("\xc2\x85"), SPAN_INIT("\xc2\xa0"),
                                       SPAN_INIT("\xef\xbb\xbf")};
    for (size_t at = 0; at < COUNT_OF(WIDE); at++)
        if (text.len >= WIDE[at].len && span_equal(span_skip(text, text.len - WIDE[at].len), WIDE[at]))
            return WIDE[at].len;
    const uint8_t last = (uint8_t)text.ptr[text.len - 1];
    const bool stands_alone = text.len == 1 || (uint8_t)text.ptr[text.len - 2] < 0x80;
    if (last <= ' ' || (stands_alone && (last == 0x85 || last == 0xa0)))
        return 1;
    return 0;
}

/* Windows drops the dots that end a name. A segment of dots alone keeps them. */
static struct span trim_segment(struct span text)
{
    while (text.len && (uint8_t)text.ptr[0] <= ' ')
        text = span_skip(text, 1);
    for (size_t blank; text.len && (blank = blank_ending(text));)
        text.len -= blank;
    struct span name = text;
    while (name.len && (name.ptr[name.len - 1] == '.' || name.ptr[name.len - 1] == ' '))
        name.len--;
    return name.len ? name : text;
}

struct span path_decode(struct span raw, struct buf *scratch)
{
    const struct span text = decode(raw, true, scratch);
    size_t start = 0;
    scratch->len = 0;
    for (size_t at = 0; text.len && at <= text.len; at++) {
        if (at < text.len && !strchr("/\\;#?", text.ptr[at])) /* which also finds a NUL */
            continue;
        const struct span segment = trim_segment((struct span){text.ptr + start, at - start});
        memmove(scratch->ptr + scratch->len, segment.ptr, segment.len);
        scratch->len += segment.len;
        if (at < text.len) {
            const bool ends_path = text.ptr[at] == '?' || text.ptr[at] == '\0';
            scratch->ptr[scratch->len++] = (char)(ends_path ? '#' : text.ptr[at]);
        }
        start = at + 1;
    }
    return buf_span(scratch);
}

static bool is_number(struct span text)
{
    for (size_t at = 0; at < text.len; at++)
        if (!ascii_digit(text.ptr[at]))
            return false;
    return true;
}

static bool is_uuid(struct span text)
{
    for (size_t at = 0; at < text.len; at++)
        if (ascii_hex(text.ptr[at]) < 0 && text.ptr[at] != '-')
            return false;
    return text.len == strlen("123e4567-e89b-12d3-a456-426614174000");
}

/* Rails takes any suffix for a format, but other routers keep it as part of the value. To drop one wrongly
 * would give 1.2 and 1.3, or vue.js and vue, one budget. So any suffix counts only after an id. */
static bool is_format(struct span stem, struct span suffix)
{
    if (is_uuid(stem) || (is_number(stem) && suffix.len > 0 && !ascii_digit(suffix.ptr[0])))
        return true;
    return span_iequal(suffix, SPAN("json")) || span_iequal(suffix, SPAN("xml"));
}

struct span path_decode_parameter(struct span segment, bool ends_path, struct buf *scratch)
{
    struct span rest = decode(segment, false, scratch);
    const struct span value = trim_segment(span_cut(&rest, '\0'));
    const char *dot = ends_path && value.len ? memrchr(value.ptr, '.', value.len) : NULL;
    if (!dot || dot == value.ptr)
        return value;
    const struct span stem = span_take(value, (size_t)(dot - value.ptr));
    return is_format(stem, span_skip(value, stem.len + 1)) ? stem : value;
}
