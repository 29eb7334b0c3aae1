/* Usage in a shared store. */
#pragma once

#include "db/redis/keyspace.h"
#include "usage/history.h"

struct redis_history {
    struct history base;
    struct redis_keyspace *keyspace;
};

void redis_history_init(struct redis_history *history, struct redis_keyspace *keyspace);

/* Adds each page whose address is free, and counts those in `*added`. */
bool redis_history_add(struct redis_keyspace *keyspace, const struct history_page *pages, size_t count,
                       uint64_t *added, struct error *error);
