#include "base/unicode.h"

#include <stdatomic.h>
#include <wchar.h>
#include <wctype.h>

locale_t unicode_locale(void)
{
    static _Atomic(locale_t) kept;
    locale_t loaded = atomic_load(&kept), first = NULL;
    if (loaded)
        return loaded;
    loaded = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    if (!loaded || atomic_compare_exchange_strong(&kept, &first, loaded))
        return loaded;
    freelocale(loaded);
    return first;
}

uint32_t unicode_fold(uint32_t c)
{
    enum { WIDE_FIRST = 0xff01, WIDE_LAST = 0xff5e };
    if (c >= WIDE_FIRST && c <= WIDE_LAST)
        c = c - WIDE_FIRST + '!';
    const locale_t locale = unicode_locale();
    return locale ? towlower_l(towupper_l(c, locale), locale) : c;
}

/* Takes a character from `value` and writes it in lower case, by the thread's locale. A byte that is no
 * character stays as it is. Returns the end of what it wrote. */
static char *lower_next(char *out, struct span *value, bool *blank)
{
    const uint8_t lead = (uint8_t)value->ptr[0];
    wchar_t c = 0;
    const size_t len = lead < 0x80 ? SIZE_MAX : mbrtowc(&c, value->ptr, value->len, &(mbstate_t){0});
    if (len > value->len) {
        *blank = lead <= ' ';
        *value = span_skip(*value, 1);
        *out = ascii_lower((char)lead);
        return out + 1;
    }
    /* The C library leaves out the spaces that do not break a line, which Python and JavaScript trim. */
    *blank = iswspace((wint_t)c) || wcschr(L"\x85\xa0\x2007\x202f\xfeff", c);
    *value = span_skip(*value, len);
    return out + wcrtomb(out, (wchar_t)unicode_fold((uint32_t)c), &(mbstate_t){0});
}

static struct span fold_into(char *out, struct span value)
{
    char *next = out, *end = out;
    while (value.len) {
        bool blank;
        char *after = lower_next(next, &value, &blank);
        if (!blank)
            end = after;
        if (end != out)
            next = after;
    }
    return (struct span){out, (size_t)(end - out)};
}

struct span unicode_fold_text(struct span value, struct buf *scratch)
{
    /* A value that lies in the buffer fits it, so reserving does not move it. */
    scratch->len = 0;
    if (value.len == 0 || !buf_reserve(scratch, value.len))
        return (struct span){0};
    memmove(scratch->ptr, value.ptr, value.len);
    scratch->len = value.len;
    char *out = buf_reserve(scratch, 2 * value.len); /* a lower-case letter can be half as long again */
    if (!out)
        return (struct span){0};
    const locale_t before = uselocale(unicode_locale());
    const struct span folded = fold_into(out, buf_span(scratch));
    uselocale(before);
    return folded;
}
