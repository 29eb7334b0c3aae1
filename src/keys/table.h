/* The keyring's tables: keys by secret and by id, and accounts' records among them.  One thread writes while
 * any number read. */
#pragma once

#include <stdatomic.h>

#include "keys/attrs_pool.h"

/* 95 bits of a digest. Among the most keys there can be, a guess matches one in 2^69. */
struct digest_prefix {
    uint64_t head; /* never 0 */
    uint32_t tail;
};

struct key_write {
    struct digest_prefix prefix;
    bool current; /* and not a former secret */
    struct issued_key key;
};

enum { KEY_WRITES_HELD = 16 };

/* All zeroes is an empty one. */
struct key_table {
    /* The writer's. Each write is held back while the memory that it needs is fetched. */
    size_t secret_count;
    struct attrs_pool attrs;
    struct key_write held[KEY_WRITES_HELD];
    size_t writes_begun, writes_done;

    _Atomic(struct key_arrays *) arrays;
    _Atomic uint32_t count, account_count; /* of keys, and of records */
};

void key_table_fini(struct key_table *table);

/* Makes room for `extra` more secrets in one step. False without memory. */
bool key_table_reserve(struct key_table *table, size_t extra);

/* Adds a key, or replaces the one with its id, by the next key_table_flush at the latest. False without
 * memory, or past KEYRING_MOST. */
bool key_table_put(struct key_table *table, const struct key *key);
void key_table_flush(struct key_table *table);

bool key_table_find(const struct key_table *table, const struct digest *digest, struct issued_key *key);
bool key_table_find_id(const struct key_table *table, uint64_t id, struct issued_key *key);

/* NULL if it has no record. Next to free while no account has one. */
const struct key_attrs *key_table_find_account(const struct key_table *table, struct span name);

/* Whether every account, and every secret that works at `now_s` is in one of the configuration's tiers. */
bool key_table_fits(const struct key_table *table, const struct config *config, uint64_t now_s);
