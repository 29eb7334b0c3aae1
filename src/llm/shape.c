#include "llm/shape.h"

#include "base/json_reader.h"

bool shape_add_hole(struct shape *shape, struct hole hole)
{
    if (shape->hole_count == SHAPE_MAX_HOLES)
        return false;
    shape->holes[shape->hole_count++] = hole;
    return true;
}

/* Stops at the closing quote, or at a control character, which might end the line. */
static size_t string_length(struct span text)
{
    size_t at = 0;
    while ((at += json_plain_length(span_skip(text, at))) < text.len) {
        const uint8_t c = (uint8_t)text.ptr[at];
        if (c >= 0x80)
            at++;
        else if (c == '\\' && at + 1 < text.len && (uint8_t)text.ptr[at + 1] >= ' ')
            at += 2;
        else
            break;
    }
    return at;
}

static size_t hole_length(enum hole_kind kind, struct span text)
{
    if (kind != HOLE_DIGITS)
        return string_length(text);
    size_t at = 0;
    while (at < text.len && ascii_digit(text.ptr[at]))
        at++;
    return at;
}

void shape_keep(struct shape *shape, struct span event, struct event_cut cut)
{
    if (event.len > sizeof shape->text)
        return;
    /* A value that is malformed, or goes on in another line, is not where the parser's offsets say. */
    for (const struct hole *hole = shape->holes; hole < shape->holes + shape->hole_count; hole++) {
        const struct span rest = span_skip(event, hole->from);
        if (hole->len >= rest.len || hole_length(hole->kind, rest) != hole->len ||
            (hole->kind != HOLE_DIGITS && rest.ptr[hole->len] != '"'))
            return;
    }
    put_span(shape->text, event);
    shape->len = event.len;
    shape->cut = cut;
}

struct shape_match shape_match(const struct shape *shape, struct span text)
{
    struct shape_match match = {.cut = shape->cut};
    struct span rest = text;
    size_t compared = 0;
    for (const struct hole *hole = shape->holes; hole < shape->holes + shape->hole_count; hole++) {
        const struct span same = {shape->text + compared, hole->from - compared};
        if (!span_starts(rest, same))
            return match;
        const size_t len = hole_length(hole->kind, span_skip(rest, same.len));
        rest = span_skip(rest, same.len + len);
        compared = hole->from + hole->len;
        if (hole->kind == HOLE_DELTA) {
            match.deltas += len > 0;
            match.delta_bytes += len;
        }
        if (hole->from < shape->cut.from)
            match.cut = (struct event_cut){match.cut.from + len - hole->len, match.cut.to + len - hole->len};
    }
    const struct span end = {shape->text + compared, shape->len - compared};
    if (span_starts(rest, end))
        match.len = text.len - rest.len + end.len;
    return match;
}
