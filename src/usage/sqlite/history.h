/* Usage in data_dir/usage.db. */
#pragma once

#include "usage/history.h"

/* With `serving` it opens the file now, and fails if a newer Weir wrote it. */
struct history *sqlite_history_new(const char *data_dir, bool serving, struct error *error);
void sqlite_history_free(struct history *history);
