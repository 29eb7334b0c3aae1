#include "base/unicode.h"

#include <stdatomic.h>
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
