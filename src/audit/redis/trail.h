/* The audit trail in a shared store, as two sorted sets. The 1 in their names is the format's version.
 *
 *     PREFIX:{audit}:1:entries    "ID TEXT", scored by the id
 *     PREFIX:{audit}:1:unlogged   the id, scored by itself while the entry is unfinished, and then by 0 */
#pragma once

#include "audit/trail.h"
#include "db/redis/keyspace.h"

struct redis_trail {
    struct trail base;
    struct redis_keyspace *keyspace;
};

void redis_trail_init(struct redis_trail *trail, struct redis_keyspace *keyspace);
