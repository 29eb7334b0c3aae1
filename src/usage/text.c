#include "usage/text.h"

/* Yes for 42, 7.json, ord_7, UUIDs, dates, tokens and mail addresses. No for v1, oauth2, 2fa and eu-west-1.
 */
static bool is_identifier(struct span segment)
{
    if (segment.len >= 32 || memchr(segment.ptr, '@', segment.len) ||
        memmem(segment.ptr, segment.len, "%40", 3))
        return true;
    size_t digits = 0, capitals = 0, hex = 0;
    for (size_t i = 0; i < segment.len; i++) {
        if (segment.ptr[i] == '%') { /* an escape's digits say nothing */
            i += 2;
            continue;
        }
        digits += ascii_digit(segment.ptr[i]);
        capitals += segment.ptr[i] != ascii_lower(segment.ptr[i]);
        hex += ascii_hex(segment.ptr[i]) >= 0;
    }
    if (digits >= 3 || (segment.len >= 8 && hex == segment.len) ||
        (segment.len >= 12 && digits + capitals >= segment.len / 3))
        return true;
    struct span stem = span_cut(&segment, '.');
    const char *underscore = stem.len ? memrchr(stem.ptr, '_', stem.len) : NULL;
    uint64_t number;
    return span_to_u64(underscore ? span_skip(stem, (size_t)(underscore - stem.ptr) + 1) : stem, &number);
}

bool text_add_path(struct buf *out, struct span path, size_t shortest_id)
{
    bool folded = false;
    while (path.len) {
        const size_t before = path.len;
        struct span whole = span_cut(&path, '/');
        const bool slash_follows = whole.len < before;
        const struct span segment = span_cut(&whole, ';');
        const bool is_id = segment.len >= MAX(shortest_id, 1) && is_identifier(segment);
        text_add_printable(out, is_id ? SPAN("{id}") : segment);
        folded |= is_id;
        if (slash_follows)
            buf_add_char(out, '/');
    }
    return folded;
}

static bool is_lower_hex(struct span text, size_t digits)
{
    for (size_t at = 0; at < text.len; at++)
        if (ascii_hex(text.ptr[at]) < 0 || ascii_lower(text.ptr[at]) != text.ptr[at])
            return false;
    return text.len == digits;
}

static bool is_trace_id(struct span text, size_t digits)
{
    return is_lower_hex(text, digits) && span_has_any(text, "123456789abcdef");
}

/* A later version may have more fields after the flags. */
struct span text_trace_id(struct span traceparent)
{
    struct span rest = traceparent;
    const struct span version = span_cut(&rest, '-'), trace_id = span_cut(&rest, '-');
    const struct span parent_id = span_cut(&rest, '-'), flags = span_cut(&rest, '-');
    if (!is_lower_hex(version, 2) || span_equal(version, SPAN("ff")) ||
        (span_equal(version, SPAN("00")) && traceparent.len != TRACEPARENT_BYTES))
        return SPAN("");
    return is_trace_id(trace_id, 32) && is_trace_id(parent_id, 16) && is_lower_hex(flags, 2) ? trace_id
                                                                                             : SPAN("");
}
