/* The usage facet of a shared store. */
#pragma once

#include "db/redis/space.h"
#include "usage/history.h"

struct redis_history {
    struct history facet;
    struct redis_space *space;
};

void redis_history_init(struct redis_history *history, struct redis_space *space);

/* Adds each page of `from` whose address is free, and counts those in `*added`. */
bool redis_history_copy(struct redis_space *space, struct history *from, uint64_t *added,
                        struct error *error);
