/* The list of bans in a shared store: PREFIX:manual-bans, a hash of `version` and `text`. */
#pragma once

#include "bans/store.h"
#include "db/redis/keyspace.h"

struct redis_bans {
    struct ban_store base;
    struct redis_keyspace *keyspace;
};

void redis_bans_init(struct redis_bans *bans, struct redis_keyspace *keyspace);
