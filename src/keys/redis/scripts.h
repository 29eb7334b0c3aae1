/* Keys in a shared store. Every script takes these as its KEYS:
 *
 *   PREFIX:{keys}:rows      a hash from a key's serial number, counted from 1, to its row (keys/row.h)
 *   PREFIX:{keys}:names     a hash from each id, and each digest there has ever been, to a serial
 *   PREFIX:{keys}:changes   a sorted set of serials, as "FIRST-LAST", by the revision that last wrote them
 *   PREFIX:{keys}:replaced  a sorted set of the latest revisions that have dropped out of `changes`
 *   PREFIX:{keys}:head      a hash of `count`, `revision`, and an addition's `adder`, `until` and `staged`
 *
 * Only the first `count` rows are keys. An addition of any size stages its rows beyond them, a chunk at a
 * time, and then raises the count. One adder works at a time; if it dies, the next clears away what it
 * staged.
 *
 * A revision is the store's time in microseconds, or one more than the last. Unlike a counter, that does not
 * repeat after the store has lost writes. So a store that *remembers* a revision has all that led up to it.
 * Every store remembers 0. */
#pragma once

#include "db/redis/keyspace.h"
#include "keys/key.h"

/* Lua unpacks fewer than 8,000 values, and each name in a chunk takes two. */
enum { KEY_CHUNK = 500, KEY_CHUNK_NAMES = 3000, KEY_CHANGES_AT_ONCE = 100 };

/* The KEYS of every script. */
struct redis_args key_script_args(const struct redis_keyspace *keyspace);

void key_script_add_row(struct redis_args *args, const struct key *key);

/* The key's spans point into `row`. */
bool key_script_read_row(struct span row, struct key *key, struct error *error);

/* Each .lua file says what it takes and returns. */
extern const char keys_abandon_lua[], keys_add_lua[], keys_changes_lua[], keys_compare_lua[], keys_find_lua[],
    keys_origin_lua[], keys_replace_lua[], keys_restoring_lua[], keys_rows_lua[];

enum key_add_outcome {
    KEY_ADD_DONE = 1,  /* the number is how many rows were added */
    KEY_ADD_TAKEN = 2, /* the number is the position of a key whose secret is stored already */
    KEY_ADD_BUSY = 3,  /* another adder is at work */
    KEY_ADD_AGAIN = 4, /* it has cleared away part of an abandoned addition */
};

enum key_replace_outcome { KEY_REPLACED = 1, KEY_REPLACE_TAKEN = 2, KEY_REPLACE_STALE = 3 };

/* Gives the serial `last`, or the count if that is less, and `count` rows up to it. The caller frees it.
 * Fails unless the store remembers `revision`. */
redisReply *key_script_rows(struct redis_keyspace *keyspace, uint64_t revision, uint64_t last, uint64_t count,
                            struct error *error);

enum key_comparison {
    KEY_SAME = 's',
    KEY_DIFFERENT = 'd',
    KEY_DISPLACED = 'o', /* its id is not stored, and another key has one of its secrets */
    KEY_MISSING = 'm',
};
