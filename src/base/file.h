#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends a whole file, or all that a pipe gives, to `out`. One of more than `most` bytes is an error. */
bool file_read(const char *path, size_t most, struct buf *out, struct error *error);

/* Gives the file this text and a newline, for its owner alone. A crash leaves the old ones or the new. */
bool file_replace(const char *path, struct span contents, struct error *error);

/* Raises the limit on open files as far as the process may, and returns it. Not for a library to call. */
uint64_t file_raise_limit(void);
