/* The folder that holds a gateway's files. */
#pragma once

#include "base/error.h"

/* Creates it, with any missing parents, for its owner alone. An empty one is made so too. */
bool data_dir_prepare(const char *path, struct error *error);

/* Creates a file in it, unless there is one, for the folder's owner alone: root may run a command before the
 * gateway's own user has ever started it. */
bool data_dir_create_file(const char *path, const char *name, struct error *error);

/* Claims it for one gateway, until the descriptor that is returned is closed or the process ends, however
 * that happens. -1 on failure. */
int data_dir_lock(const char *path, struct error *error);

/* Whether another process has claimed it. */
bool data_dir_is_locked(const char *path);
