#include "base/span.h"

#include <stdlib.h>

int ascii_hex(char c)
{
    if (ascii_digit(c))
        return c - '0';
    c = ascii_lower(c);
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

bool span_iequal(struct span a, struct span b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (a.ptr[i] != b.ptr[i] && ascii_lower(a.ptr[i]) != ascii_lower(b.ptr[i]))
            return false;
    return true;
}

bool span_istarts(struct span s, struct span prefix)
{
    return span_iequal(span_take(s, prefix.len), prefix);
}

bool span_contains(struct span s, const char *part)
{
    return s.len && memmem(s.ptr, s.len, part, strlen(part));
}

bool span_has_any(struct span s, const char *characters)
{
    /* Each call searches the longer of the two. */
    const struct span set = {characters, strlen(characters) + 1};
    const struct span shorter = s.len < set.len ? s : set, longer = s.len < set.len ? set : s;
    for (size_t i = 0; i < shorter.len; i++)
        if (memchr(longer.ptr, shorter.ptr[i], longer.len))
            return true;
    return false;
}

bool span_icontains(struct span s, struct span part)
{
    for (; s.len >= part.len; s = span_skip(s, 1))
        if (ascii_lower(s.ptr[0]) == ascii_lower(part.ptr[0]) && span_istarts(s, part))
            return true;
    return false;
}

struct span span_cut(struct span *rest, char separator)
{
    const char *found = rest->len ? memchr(rest->ptr, separator, rest->len) : NULL;
    const struct span piece = {rest->ptr, found ? (size_t)(found - rest->ptr) : rest->len};
    *rest = span_skip(*rest, piece.len);
    if (rest->len) /* it begins with the separator */
        *rest = span_skip(*rest, 1);
    return piece;
}

bool span_to_u64(struct span s, uint64_t *value)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < s.len; i++)
        if (!ascii_digit(s.ptr[i]) || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, s.ptr[i] - '0', &sum))
            return false;
    *value = sum;
    return s.len > 0;
}

char *span_dup(struct span s)
{
    char *copy = calloc(1, s.len + 1);
    if (copy && s.len)
        memcpy(copy, s.ptr, s.len);
    return copy;
}
