/* Keys in a shared store. */
#pragma once

#include "base/lock.h"
#include "db/redis/keyspace.h"
#include "keys/key_store.h"
#include "keys/redis/copy.h"

struct redis_keys {
    struct key_store base;
    struct redis_keyspace *keyspace;
    struct lock lock; /* for what follows */
    struct key_copy copy;
    uint64_t agreed_ns; /* when the store last had all of the copy, on the monotonic clock */
    bool started, in_step;
};

static inline struct redis_keys *redis_keys_of(struct key_store *store)
{
    return CONTAINER_OF(store, struct redis_keys, base);
}

void redis_keys_init(struct redis_keys *keys, struct redis_keyspace *keyspace);
void redis_keys_fini(struct redis_keys *keys);
