/* Keys that were issued elsewhere, read from CSV: a header row that names the column `key` and any of `tier`,
 * `account`, `name`, `expires` and `scopes`, then a row a key. Commas, semicolons or tabs separate the
 * columns.
 *
 * Columns come in any order, and columns and tiers in any letter case. What exports add is ignored: a title
 * above the header, empty rows, an unnamed first column of row numbers, and blanks around values. A short
 * row, an unknown tier or a masked account is an error, and so is a key that is empty, masked, repeated or
 * already stored.
 *
 * An error gives NAME:LINE and never quotes a value, since any column might hold the keys by mistake. */
#pragma once

#include "keys/key_store.h"

enum { KEY_IMPORT_ROWS_MOST = 20000000, KEY_IMPORT_SECRET_MOST = 4096 };

struct key_import;

/* Checks every row, and stores nothing. `name` is the file's; it and `config` must outlast the result.
 * Unless `skip_unknown`, an unknown column is refused: "revoked" or a misspelt "tier" must not go unnoticed.
 */
struct key_import *key_import_read(const char *name, struct span csv, const struct config *config,
                                   bool skip_unknown, struct error *error);
void key_import_free(struct key_import *import);

/* The keys, in the order of the file. */
struct key_batch key_import_batch(struct key_import *import);

/* Stores all of the keys or none. */
enum key_result key_import_store(struct key_import *import, struct key_store *store, struct error *error);
