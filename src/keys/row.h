/* A key as bytes, in either store. They start with what Redis's scripts read: a byte with the number of
 * digests, the id in 8 bytes, and the digests, the current one first. */
#pragma once

#include "keys/key.h"

void key_row_put(struct buf *out, const struct key *key);

/* The key's spans point into `row`. False if it is damaged. */
bool key_row_get(struct span row, struct key *key);

/* Several rows, each after its length in two bytes. */
void key_rows_add(struct buf *rows, const struct key *key);

/* Takes the next row, which is empty if it is cut short. */
struct span key_rows_cut(struct span *rows);
