/* The shared backend: Redis or Valkey. */
#pragma once

#include "store/store.h"

/* A gateway opens it while it is down, and a command does not. Neither opens one of another format. */
struct store *redis_store_open(const struct config *config, enum store_role role, struct error *error);

/* Where the facets of such a store keep their data. */
struct redis_space *redis_store_space(struct store *store);
