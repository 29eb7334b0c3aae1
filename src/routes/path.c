#include "routes/path.h"

#include "base/macros.h"

static void note_escape(struct path_traits *traits, struct span rest)
{
    const uint8_t c = (uint8_t)percent_next(&rest);
    if (c == '.') {
        traits->quirks |= PATH_DOTS | PATH_ENCODED_DOTS;
        traits->has_dot = traits->needs_decoding = true;
    } else if (c == '/') {
        traits->quirks |= PATH_ENCODED_SLASH;
    } else if (c == '\\') {
        traits->quirks |= PATH_ENCODED_SLASH | PATH_BACKSLASH;
    } else if (c <= ' ' || c == '%' || c == '?' || c == '#' || c == ';' || c == 0x85 || c == 0xa0 ||
               c == 0xbf) {
        traits->needs_decoding = true; /* the last three end the blanks that path_decode trims */
    }
}

/* A dot inside a name, as in app.js, cannot begin a dot segment. A dot after an escape can, since that may be
 * %2F or %5C. */
static bool may_begin_segment(struct span raw, size_t at)
{
    if (at == 0 || raw.ptr[at - 1] == '/' || raw.ptr[at - 1] == '\\')
        return true;
    return at >= 3 && raw.ptr[at - 3] == '%';
}

struct path_traits path_traits(struct span raw)
{
    static const bool notable[256] = {['%'] = true, ['.'] = true,  ['\\'] = true, [';'] = true,
                                      ['#'] = true, [0x85] = true, [0xa0] = true, [0xbf] = true};
    struct path_traits traits = {0};
    for (size_t at = 0; at < raw.len; at++) {
        const char c = raw.ptr[at];
        if (!UNLIKELY(notable[(uint8_t)c]))
            continue;
        if (c == '%') {
            note_escape(&traits, span_skip(raw, at));
        } else if (c == '.') {
            traits.quirks |= may_begin_segment(raw, at) ? PATH_DOTS : 0;
            traits.has_dot = true;
            traits.needs_decoding |= at + 1 == raw.len || raw.ptr[at + 1] == '/';
        } else if ((uint8_t)c >= 0x80) {
            traits.needs_decoding = true;
        } else if (c == ';') {
            traits.quirks |= PATH_PARAMETERS;
        } else if (c == '#') {
            traits.quirks |= PATH_FRAGMENT;
        } else {
            traits.quirks |= PATH_BACKSLASH;
        }
    }
    if (traits.quirks & PATH_DOTS)
        traits.quirks |= PATH_MERGED;
    return traits;
}

/* The length of the separator that `head` ends with, or 0. */
static size_t separator_ending(struct span head, unsigned quirks)
{
    char last = head.ptr[head.len - 1];
    size_t len = 1;
    if ((quirks & PATH_ENCODED_SLASH) && last != '/' && head.len >= 3 && head.ptr[head.len - 3] == '%') {
        struct span escape = span_skip(head, head.len - 3);
        const char decoded = percent_next(&escape);
        if (escape.len == 0) {
            last = decoded;
            len = 3;
        }
    }
    return last == '/' || (last == '\\' && (quirks & PATH_BACKSLASH)) ? len : 0;
}

static struct span cut_last_segment(struct span *rest, unsigned quirks)
{
    size_t start = rest->len;
    size_t separator = 0;
    while (start > 0 && (separator = separator_ending(span_take(*rest, start), quirks)) == 0)
        start--;
    struct span segment = span_skip(*rest, start);
    rest->len = start - separator;
    return quirks & PATH_PARAMETERS ? span_cut(&segment, ';') : segment;
}

/* 1 for ".", 2 for "..", otherwise 0. */
static size_t dots_in(struct span segment, unsigned quirks)
{
    size_t dots = 0;
    while (segment.len) {
        if (segment.ptr[0] == '%' && !(quirks & PATH_ENCODED_DOTS))
            return 0;
        if (percent_next(&segment) != '.' || ++dots > 2)
            return 0;
    }
    return dots;
}

/* Read from the right, a ".." is only a count of segments to skip, so a path of any depth needs no stack. The
 * ring ends up holding those read last, which are the path's first. */
void path_read(struct path *path, struct span raw, unsigned quirks)
{
    size_t to_skip = 0;
    path->count = path->first = 0;
    if (quirks & PATH_FRAGMENT) {
        struct span fragment = raw;
        raw = span_cut(&fragment, '#');
    }
    while (raw.len) {
        const struct span segment = cut_last_segment(&raw, quirks);
        const size_t dots = quirks & PATH_DOTS ? dots_in(segment, quirks) : 0;
        if (dots) {
            to_skip += dots - 1;
        } else if (to_skip) {
            if (segment.len || !(quirks & PATH_MERGED)) /* with slashes merged, there is no empty segment */
                to_skip--;
        } else if (segment.len) {
            path->first = (path->first + PATH_MAX_SEGMENTS - 1) % PATH_MAX_SEGMENTS;
            path->ring[path->first] = segment;
            path->count++;
        }
    }
}

/* Splits a segment at its last dot, plain or escaped. False if it has none. */
static bool split_suffix(struct span segment, struct span *stem, struct span *suffix)
{
    for (size_t at = segment.len; at-- > 0;) {
        struct span rest = span_skip(segment, at);
        if ((rest.ptr[0] == '.' || rest.ptr[0] == '%') && percent_next(&rest) == '.') {
            *stem = span_take(segment, at);
            *suffix = rest;
            return true;
        }
    }
    return false;
}

static bool is_script(struct span segment)
{
    static const struct span TYPES[] = {SPAN_INIT("php"),  SPAN_INIT("cgi"),  SPAN_INIT("fcgi"),
                                        SPAN_INIT("aspx"), SPAN_INIT("ashx"), SPAN_INIT("cfm")};
    struct span stem, suffix;
    if (!split_suffix(segment, &stem, &suffix))
        return false;
    char type[sizeof "fcgi"];
    size_t len = 0;
    while (suffix.len && len < sizeof type)
        type[len++] = percent_next(&suffix);
    for (size_t at = 0; at < COUNT_OF(TYPES); at++)
        if (len == TYPES[at].len && span_iequal((struct span){type, len}, TYPES[at]))
            return true;
    return false;
}

size_t path_find_script(const struct path *path)
{
    for (size_t at = 0; at < MIN(path->count, PATH_MAX_SEGMENTS); at++)
        if (is_script(path_segment(path, at)))
            return at;
    return path->count;
}

void path_remove(struct path *path, size_t from, size_t count)
{
    for (size_t at = from; count && at + count < MIN(path->count, PATH_MAX_SEGMENTS); at++)
        path->ring[(path->first + at) % PATH_MAX_SEGMENTS] = path_segment(path, at + count);
    path->count -= count;
}

bool path_drop_suffix(struct path *path)
{
    if (path->count == 0 || path->count > PATH_MAX_SEGMENTS)
        return false;
    struct span *last = &path->ring[(path->first + path->count - 1) % PATH_MAX_SEGMENTS];
    struct span suffix;
    if (!split_suffix(*last, last, &suffix))
        return false;
    if (last->len == 0)
        path->count--;
    return true;
}
