/* The keys facet of a shared store. */
#pragma once

#include "base/lock.h"
#include "keys/redis/follower.h"

struct redis_keys {
    struct key_store base;
    struct key_follower follower;
    struct lock lock; /* over the follower, whose copy a scan reads */
};

void redis_keys_init(struct redis_keys *keys, struct redis_keyspace *keyspace);
void redis_keys_fini(struct redis_keys *keys);

/* Adds each key of `from` whose id and secrets are not stored already, and counts those in `*added`. */
bool redis_keys_copy(struct redis_keyspace *keyspace, struct key_store *from, uint64_t *added,
                     struct error *error);
