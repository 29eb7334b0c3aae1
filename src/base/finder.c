#include "base/finder.h"

#include "base/macros.h"
#include "base/unicode.h"

enum { SHARP_S = 0xdf, LAST_WITH_CASE = 0x1ffff };

/* Returns the end of what it wrote. */
static uint32_t *put_folded(const struct finder *finder, uint32_t *out, uint32_t c)
{
    c = c < COUNT_OF(finder->folds) ? finder->folds[c] : unicode_fold(c);
    if (c == SHARP_S) /* whose upper case is SS */
        *out++ = c = 's';
    *out++ = c;
    return out;
}

/* Returns how many characters it wrote, which is no more than the text has bytes. mbrtowc would take most of
 * a search's time. */
static size_t fold(const struct finder *finder, uint32_t *out, struct span text)
{
    uint32_t *end = out;
    for (size_t at = 0; at < text.len;) {
        const uint8_t lead = (uint8_t)text.ptr[at++];
        if (lead < 0x80) {
            *end++ = finder->folds[lead];
            continue;
        }
        uint32_t c = lead & (lead < 0xe0 ? 0x1fU : 0x0fU);
        for (; lead >= 0xc0 && at < text.len && (text.ptr[at] & 0xc0) == 0x80; at++)
            c = c << 6 | (text.ptr[at] & 0x3fU);
        end = put_folded(finder, end, c);
    }
    return (size_t)(end - out);
}

static void note_spelling(struct finder *finder, uint32_t spelling, uint32_t folded)
{
    const uint8_t last_byte = (uint8_t)(spelling < 0x80 ? spelling : 0x80 | (spelling & 0x3f));
    for (size_t i = 0; i < MIN(finder->len, 64); i++)
        if (finder->folded[i] == folded)
            finder->bits[last_byte] |= UINT64_C(1) << i;
}

void finder_init(struct finder *finder, struct span part)
{
    *finder = (struct finder){0};
    for (uint32_t c = 0; c < COUNT_OF(finder->folds); c++)
        finder->folds[c] = (uint16_t)unicode_fold(c);
    finder->len = fold(finder, finder->folded, span_take(part, FINDER_TEXT_MOST));
    for (size_t i = 0; i < MIN(finder->len, 64); i++) {
        finder->all_bits |= UINT64_C(1) << i;
        note_spelling(finder, finder->folded[i], finder->folded[i]);
    }
    for (uint32_t c = 0; c <= LAST_WITH_CASE; c++) {
        uint32_t folded[2];
        put_folded(finder, folded, c);
        if (folded[0] != c)
            note_spelling(finder, c, folded[0]);
    }
}

static inline uint64_t bits_of_four(const struct finder *finder, const uint8_t *at)
{
    return finder->bits[at[0]] | finder->bits[at[1]] | finder->bits[at[2]] | finder->bits[at[3]];
}

/* The last four bytes may overlap those before them, which changes nothing. */
static bool may_hold(const struct finder *finder, struct span text)
{
    const uint8_t *bytes = (const uint8_t *)text.ptr;
    if (text.len < 4)
        return true;
    uint64_t bits = bits_of_four(finder, bytes + text.len - 4);
    for (size_t at = 0; at + 4 < text.len; at += 4)
        bits |= bits_of_four(finder, bytes + at);
    return bits == finder->all_bits;
}

static bool holds(const struct finder *finder, struct span text)
{
    uint32_t folded[FINDER_TEXT_MOST];
    const size_t len = fold(finder, folded, span_take(text, FINDER_TEXT_MOST));
    for (size_t at = 0; at + finder->len <= len; at++) {
        size_t same = 0;
        while (same < finder->len && folded[at + same] == finder->folded[same])
            same++;
        if (same == finder->len)
            return true;
    }
    return false;
}

bool finder_finds(const struct finder *finder, struct span text)
{
    return text.len >= finder->len && may_hold(finder, text) && holds(finder, text);
}
