/* The shared backend: Redis or Valkey. */
#pragma once

#include "store/store.h"

/* A gateway opens it while it is down, and a command does not. Neither opens one of another format. */
struct store *store_open_shared(const struct config *config, enum store_role role, struct error *error);

/* Where the facets of such a store keep their data. */
struct redis_keyspace *store_keyspace(struct store *store);
