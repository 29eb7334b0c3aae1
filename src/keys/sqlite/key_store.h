/* Keys in data_dir/keys.db. */
#pragma once

#include "keys/key_store.h"

/* With `serving` it opens the file now, and fails if a newer Weir wrote it. */
struct key_store *sqlite_keys_new(const char *data_dir, bool serving, struct error *error);
void sqlite_keys_free(struct key_store *store);
