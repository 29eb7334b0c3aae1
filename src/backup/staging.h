/* Changes an embedded store's files all at once. The new ones are made in a folder inside data_dir. That is
 * renamed to STORE_RESTORE_FOLDER while they take the place of the old, and no store opens until it is gone.
 * The caller holds data_dir's lock. */
#pragma once

#include <limits.h>

#include "base/buf.h"
#include "base/error.h"

struct staging {
    const char *data_dir;
    char path[PATH_MAX]; /* where the caller makes the new files */
};

/* Whether data_dir has any part's files. */
bool staging_finds_files(const char *data_dir);

/* Also removes what an interrupted one left in its own folder. */
bool staging_begin(struct staging *staging, const char *data_dir, struct error *error);

/* Moves any old files to a new folder, whose path it puts in `replaced`. */
bool staging_commit(struct staging *staging, struct buf *replaced, struct error *error);
void staging_cancel(struct staging *staging);

/* Appends a path in data_dir, named after the present time, for data that a restore replaces. */
void staging_name_replaced(const char *data_dir, struct buf *path);
