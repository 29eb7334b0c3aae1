/* The keyring's terms, each distinct set held once and until the pool ends. For one thread at a time. */
#pragma once

#include "keys/keyring.h"

/* All zeroes is an empty one. */
struct terms_pool {
    struct terms_cell *cells; /* open-addressed */
    size_t capacity, count;
    struct terms_slab *slab;           /* the newest */
    const struct pooled_terms *latest; /* asked for; neighbouring keys tend to be alike */
};

void terms_pool_fini(struct terms_pool *pool);

/* The terms of a secret of `key` that works until `secret_until_s`, or NULL without memory. */
const struct key_terms *terms_pool_get(struct terms_pool *pool, const struct key *key,
                                       uint64_t secret_until_s);
