/* Looks for one text in many others, without regard to letter case in any alphabet. */
#pragma once

#include "base/span.h"

enum { FINDER_TEXT_MOST = 256 }; /* bytes */

struct finder {
    size_t len;
    uint32_t folded[FINDER_TEXT_MOST];
    /* Each of the first 64 folded characters has a bit, which is set for every byte that can end a spelling
     * of it. A text whose bytes do not give `all_bits` need not be folded. */
    uint64_t bits[256], all_bits;
    uint16_t folds[0x800]; /* of the characters of one and two bytes */
};

/* Both texts are UTF-8, and only their first FINDER_TEXT_MOST bytes count. */
void finder_init(struct finder *finder, struct span part);
bool finder_finds(const struct finder *finder, struct span text);
