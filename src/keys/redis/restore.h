/* Writing back what a shared store has lost. Any number of gateways may do so at once, from copies of any
 * age, and leave the same keys whichever goes first. */
#pragma once

#include "db/redis/keyspace.h"
#include "keys/key_store.h"

/* Adds or merges each of `rows` that is not empty, and sets `*revision` to one that has them. A key cannot
 * come back if another has been given one of its secrets: `refuse` is then shown it as revoked. */
bool redis_keys_restore(struct redis_keyspace *keyspace, const struct span *rows, size_t count,
                        struct key_visitor refuse, uint64_t *revision, struct error *error);

/* Blocks while a gateway is doing that. False if it goes on for too long, or the store does not answer. */
bool redis_keys_await_restoring(struct redis_keyspace *keyspace, struct error *error);
