/* The character classes of RFC 9110, for the parsers in this folder. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* For each byte of a token, its lower case; 0 for any other. */
extern const char http_token_lower[256];

/* The first byte that a token cannot hold, or `end`. It checks for the end once in eight bytes. */
static inline const char *skip_token(const char *at, const char *end)
{
    for (; end - at >= 8; at += 8)
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            if (!http_token_lower[(uint8_t)at[i]])
                return at + i;
    while (at < end && http_token_lower[(uint8_t)*at])
        at++;
    return at;
}

/* The first byte that is below `least` or is DEL, or `end`. It looks at eight bytes at a time: adding to the
 * low seven bits of each byte carries into its top bit, and never into the next byte. */
static inline const char *skip_from(const char *at, const char *end, uint8_t least)
{
    const uint64_t ones = UINT64_MAX / 255;
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, 8);
        word = le64toh(word);
        const uint64_t low = word & ones * 127;
        const uint64_t below = ~(low + ones * (128U - least)), del = low + ones;
        const uint64_t stops = (below | del) & ~word & ones * 128;
        if (stops)
            return at + __builtin_ctzll(stops) / 8;
    }
    while (at < end && (uint8_t)*at >= least && *at != 0x7f)
        at++;
    return at;
}

/* The first byte that a field value cannot hold, or `end`. */
static inline const char *skip_value(const char *at, const char *end)
{
    at = skip_from(at, end, ' ');
    while (at < end && *at == '\t')
        at = skip_from(at + 1, end, ' ');
    return at;
}
