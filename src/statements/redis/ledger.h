/* The ledger in a shared store. */
#pragma once

#include "db/redis/keyspace.h"
#include "statements/ledger.h"

struct redis_ledger {
    struct ledger base;
    struct redis_keyspace *keyspace;
};

void redis_ledger_init(struct redis_ledger *ledger, struct redis_keyspace *keyspace);

/* Copies every row under its name and `origin`. They stay apart from the fleet's own, so a second copy
 * replaces the first and counts nothing twice. */
bool redis_ledger_copy(struct redis_keyspace *keyspace, struct ledger *from, uint64_t origin, uint64_t *added,
                       struct error *error);
