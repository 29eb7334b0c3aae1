/* The keyring's attrs, each distinct set held once and until the pool ends. For one thread at a time. */
#pragma once

#include "keys/keyring.h"

/* All zeroes is an empty one. */
struct attrs_pool {
    struct attrs_cell *cells; /* open-addressed */
    size_t capacity, count;
    struct attrs_slab *slab;           /* the newest */
    const struct pooled_attrs *latest; /* asked for; neighbouring keys tend to be alike */
};

void attrs_pool_fini(struct attrs_pool *pool);

/* The attrs of a secret of `key` that works until `secret_until_s`, or NULL without memory. */
const struct key_attrs *attrs_pool_get(struct attrs_pool *pool, const struct key *key,
                                       uint64_t secret_until_s);
