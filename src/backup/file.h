/* A backup's file, version 1. It is written and read in one pass, so it can go through a pipe.
 *
 *     file   "WEIRBACK", version, item..., 0, 0, the SHA-256 digest of all before
 *     item   1 + its part's number, length, bytes
 *
 * Numbers take eight bytes, lowest first. Each part's file says what its bytes are. */
#pragma once

#include <stdio.h>

#include "backup/parts.h"
#include "base/digest.h"

/* Start it as {stream, name}. The stream stays the caller's, and the name is for errors. */
struct backup_file {
    FILE *stream;
    const char *name;
    struct digester digester;
};

/* Write a file with the first, any number of the second, which is an item_sink's `put`, and the third. */
bool backup_file_begin(struct backup_file *file, struct error *error);
bool backup_file_put(void *context, const struct item *item, struct error *error);
bool backup_file_end(struct backup_file *file, struct error *error);

/* Whether it starts as a backup of any version does. */
bool backup_file_peek(FILE *stream, bool *has_keys);

/* Passes on every item. They are known to be as they were written only once this has succeeded. */
bool backup_file_read(struct backup_file *file, struct item_sink sink, struct error *error);
