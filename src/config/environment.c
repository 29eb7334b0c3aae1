#include <stdlib.h>

#include "config/names.h"
#include "config/reader.h"

/* `inside` is what stands between the braces. */
static bool add_variable(struct buf *out, struct span inside, struct error *error)
{
    struct span fallback = inside;
    struct span name = span_cut(&fallback, ':');
    bool has_fallback = span_starts(fallback, SPAN("-"));
    if (!name_is_valid(name) || (name.len < inside.len && !has_fallback) ||
        memchr(inside.ptr, '{', inside.len))
        return error_set(error, "this is not a variable; write ${NAME}, ${NAME:-default}, or $${ for ${");

    char terminated[CONFIG_NAME_MAX + 1];
    *put_span(terminated, name) = '\0';
    const char *value = getenv(terminated);
    if (!value && !has_fallback)
        return error_set(error, "the environment has no %s; set it, or write ${%s:-default}", terminated,
                         terminated);
    buf_add(out, has_fallback && (!value || !*value) ? span_skip(fallback, 1) : span_of(value));
    return out->len <= DOCUMENT_MAX_VALUE_BYTES ||
           error_set(error, "%s makes this over %d bytes; shorten it", terminated, DOCUMENT_MAX_VALUE_BYTES);
}

/* Taken as it stands, $ADMIN_TOKEN would be a token that anyone could guess. */
static bool is_bare_variable(struct span text)
{
    for (size_t i = 1; i < text.len; i++)
        if (!(text.ptr[i] >= 'A' && text.ptr[i] <= 'Z') && text.ptr[i] != '_' && !ascii_digit(text.ptr[i]))
            return false;
    return text.len > 1 && text.ptr[0] == '$';
}

bool environment_expand(struct buf *out, struct span text, struct error *error)
{
    if (is_bare_variable(text))
        return error_set(error, "a variable needs braces; write ${NAME}");
    while (text.len) {
        if (span_starts(text, SPAN("$${"))) {
            buf_add(out, SPAN("${"));
            text = span_skip(text, 3);
        } else if (span_starts(text, SPAN("${"))) {
            if (!memchr(text.ptr, '}', text.len))
                return error_set(error, "${ is not closed; write ${NAME}, or $${ for ${ itself");
            text = span_skip(text, 2);
            if (!add_variable(out, span_cut(&text, '}'), error))
                return false;
        } else {
            buf_add_char(out, text.ptr[0]);
            text = span_skip(text, 1);
        }
    }
    return !out->failed || error_set(error, "there is not enough memory for this value; shorten it");
}
