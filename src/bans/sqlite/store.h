/* The list of bans in a file of data_dir, which is made when the first is stored. */
#pragma once

#include "bans/store.h"
#include "base/digest.h"

/* The embedded store's list. NULL without memory, or if `serving` and a newer Weir wrote the file. */
struct ban_store *sqlite_bans_new(const char *data_dir, bool serving, struct error *error);

/* A gateway's copy of the list in the shared store that `origin` names. The copy of another store reads as no
 * list, and a swap expects nothing. */
struct ban_store *sqlite_ban_copy_new(const char *data_dir, struct digest origin, struct error *error);

/* Records whether the gateway has stopped in step with the store, and returns what was recorded before. */
bool sqlite_ban_copy_mark(struct ban_store *copy, bool stopped);

/* Deletes the file of a copy. */
void sqlite_ban_copy_discard(struct ban_store *copy);

/* Accepts NULL. */
void sqlite_bans_free(struct ban_store *store);
