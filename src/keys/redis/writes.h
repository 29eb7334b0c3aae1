/* What the files of this folder offer each other. */
#pragma once

#include "keys/redis/key_store.h"
#include "keys/redis/scripts.h"

/* As `add` in struct key_store. */
enum key_result redis_keys_add(struct redis_keyspace *keyspace, const struct key_batch *batch, size_t *taken,
                               struct error *error);

/* Keys that have been stored elsewhere, on their way here. Start it as {keyspace, error}, and end with
 * key_transfer_end. Those whose id or secrets are stored already are passed over. */
struct key_transfer {
    struct redis_keyspace *keyspace;
    struct error *error;
    uint64_t added;
    bool failed;
    struct buf rows;
    size_t ends[KEY_CHUNK + 1]; /* of each row, after a 0 */
    size_t count, names;
};

/* Both are false once it has failed. The first serves as a visitor, with the transfer for its context. */
bool key_transfer_add(void *context, const struct key *key);
bool key_transfer_end(struct key_transfer *transfer);

/* As `get` and `identify` in struct key_store. */
enum key_result redis_keys_get(struct key_store *store, uint64_t id, struct key_visitor visitor,
                               struct error *error);
enum key_result redis_keys_identify(struct key_store *store, const struct digest *digest, uint64_t *id,
                                    struct error *error);

/* As `update` in struct key_store. A key that the editor leaves as it was is not written; any other is
 * counted in `*writes`. */
enum key_result redis_keys_update(struct redis_keyspace *keyspace, uint64_t id, struct key_editor editor,
                                  uint64_t *writes, struct error *error);

/* As `changes` in struct key_store. */
bool redis_keys_changes(struct key_store *store, uint64_t *revision, struct key_visitor visitor,
                        struct error *error);

/* Writes back each key of the copy, and sets `*revision` to one that has them. A key cannot come back if
 * another has been given one of its secrets: `refuse` is then shown it as revoked. */
bool redis_keys_restore(struct redis_keys *keys, struct key_visitor refuse, uint64_t *revision,
                        struct error *error);

/* Blocks while a gateway is doing that. False if it goes on for too long, or the store does not answer. */
bool redis_keys_await_restoring(struct redis_keyspace *keyspace, struct error *error);
