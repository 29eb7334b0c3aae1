#include "routes/as_written.h"

#include "config/pattern.h"
#include "config/route_tree.h"

/* "%20" is the only way to write a space, so it is not a respelling. "%6c" for "l" is one. */
static bool literal_as_written(struct span literal, struct span text)
{
    for (size_t at = 0; at < literal.len; at++) {
        if (text.len == 0)
            return false;
        const size_t before = text.len;
        const uint8_t c = (uint8_t)percent_next(&text);
        const bool needless_escape = before - text.len > 1 && c > ' ' && c < 0x7f && c != '%';
        if (c != (uint8_t)literal.ptr[at] || needless_escape)
            return false;
    }
    return text.len == 0;
}

static bool placeholder_as_written(const struct segment *placeholder, struct span text)
{
    struct span value = text;
    if (!segment_has_fixed_part(placeholder) || !segment_fits(placeholder, &value))
        return !segment_has_fixed_part(placeholder) && text.len;
    const size_t before = (size_t)(value.ptr - text.ptr);
    return value.len && literal_as_written(placeholder->prefix, span_take(text, before)) &&
           literal_as_written(placeholder->suffix, span_skip(text, before + value.len));
}

bool path_matches_as_written(const struct pattern *pattern, struct span path)
{
    for (size_t at = 0; at < pattern->segment_count; at++) {
        const struct segment *segment = &pattern->segments[at];
        if (!span_starts(path, SPAN("/")))
            return false;
        if (segment->kind == SEGMENT_REST)
            return true;
        struct span rest = span_skip(path, 1);
        const struct span text = span_cut(&rest, '/');
        if (segment->kind == SEGMENT_LITERAL ? !literal_as_written(segment->text, text)
                                             : !placeholder_as_written(segment, text))
            return false;
        path = span_skip(path, 1 + text.len);
    }
    return span_equal(path, pattern->path.ptr[pattern->path.len - 1] == '/' ? SPAN("/") : SPAN(""));
}
