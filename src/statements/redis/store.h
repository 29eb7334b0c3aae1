/* The statements in a shared store. */
#pragma once

#include "db/redis/keyspace.h"
#include "statements/store.h"

struct redis_statements {
    struct statement_store base;
    struct redis_keyspace *keyspace;
};

void redis_statements_init(struct redis_statements *store, struct redis_keyspace *keyspace);

/* Copies every row under its name and `origin`. They stay apart from the fleet's own, so a second copy
 * replaces the first and counts nothing twice. */
bool redis_statements_copy(struct redis_keyspace *keyspace, struct statement_store *from, uint64_t origin,
                           uint64_t *added, struct error *error);
