/* Letters of any alphabet, by the C library's tables. */
#pragma once

#include <locale.h>

#include "base/buf.h"

/* C.UTF-8, loaded on first use. If that fails it is NULL, which changes no thread's locale, and the next use
 * tries again. */
locale_t unicode_locale(void);

/* The one character for all those that some server takes to be the same: either letter case, the long s and
 * the Kelvin sign as s and k, and the full-width forms of ASCII. */
uint32_t unicode_fold(uint32_t c);

/* Trims white space and control characters from UTF-8, and lowers its letters. `value` may lie in `scratch`.
 */
struct span unicode_fold_text(struct span value, struct buf *scratch);
