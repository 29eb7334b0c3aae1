/* The hash for tables. Seed it at random wherever callers choose the bytes. Secrets take digest.h instead. */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/span.h"

/* Random, and the same throughout the process. */
extern uint64_t hash_seed;

static inline uint64_t hash_span(struct span bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes.ptr, bytes.len, seed);
}
