/* Follows the keys of a shared store, and keeps a copy of each. When the store turns out to have lost what
 * was read from it, the copy is written back, so that every gateway comes to agree and no key is lost. */
#pragma once

#include "db/redis/keyspace.h"
#include "keys/key_store.h"
#include "keys/redis/copy.h"

/* Start it as {keyspace}. For one thread at a time. */
struct key_follower {
    struct redis_keyspace *keyspace;
    struct key_copy copy;
    uint64_t agreed_ns; /* when the store last had all of it, on the monotonic clock */
    bool started, in_step;
    bool resumed; /* it has visited the keys that were saved in the data folder */
};

void key_follower_fini(struct key_follower *follower);

/* As `changes` in struct key_store, for one caller. */
bool key_follower_catch_up(struct key_follower *follower, uint64_t *revision, struct key_visitor visitor,
                           struct error *error);
