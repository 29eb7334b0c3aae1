/* The layout of keys.db. Keys have positions, from 0 in the order of their adding, and lie KEY_BLOCK_KEYS to
 * a row: SQLite takes longer to hand over a row than a gateway takes to learn a key.
 *
 * All of these work within a transaction, and fail it over a key that makes no sense. */
#pragma once

#include "db/sqlite/sql.h"
#include "keys/key_store.h"

enum { KEY_BLOCK_KEYS = 256 };

extern const struct sql_schema key_blocks_schema;

/* It and the keys read from it last until the query that gave it is next used, whatever is written meanwhile.
 */
struct key_block {
    uint64_t first; /* the position of its first key */
    size_t count;
    struct span rows[KEY_BLOCK_KEYS];
};

/* Visits the first `left` keys, backwards. Returns how many of them were not accepted. */
uint64_t key_blocks_visit_back(struct sql *sql, uint64_t left, struct key_visitor visitor);

/* Goes on past a damaged key, which must not shut out all that were added after it. */
bool key_blocks_visit_since(struct sql *sql, uint64_t revision, struct key_visitor visitor);

/* Every write raises it. 0 while there are no keys. */
uint64_t key_blocks_revision(struct sql *sql);

uint64_t key_blocks_count(struct sql *sql);

struct key_location {
    struct key_block block;
    size_t index;
};

bool key_blocks_find(struct sql *sql, uint64_t id, struct key_location *location, struct key *key);
void key_blocks_replace(struct sql *sql, const struct key_location *location, const struct key *key);
void key_blocks_append(struct sql *sql, const struct key_batch *batch);
