#include "base/wildcard.h"

/* Each piece between two stars takes its first place, which leaves the most for those after it. */
bool wildcard_matches(struct span pattern, struct span text)
{
    const char *last_star = pattern.len ? memrchr(pattern.ptr, '*', pattern.len) : NULL;
    if (!last_star)
        return span_equal(pattern, text);
    const struct span end = span_skip(pattern, (size_t)(last_star - pattern.ptr) + 1);
    pattern.len -= end.len;
    const struct span start = span_cut(&pattern, '*');
    if (text.len < start.len + end.len || !span_starts(text, start) ||
        !span_equal(span_skip(text, text.len - end.len), end))
        return false;
    text = span_skip(span_take(text, text.len - end.len), start.len);
    while (pattern.len) {
        const struct span piece = span_cut(&pattern, '*');
        if (piece.len == 0)
            continue;
        const char *at = text.len ? memmem(text.ptr, text.len, piece.ptr, piece.len) : NULL;
        if (!at)
            return false;
        text = span_skip(text, (size_t)(at - text.ptr) + piece.len);
    }
    return true;
}
