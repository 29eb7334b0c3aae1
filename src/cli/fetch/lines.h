/* A file of any size, read line by line and as often as needed. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct lines {
    const char *name;
    size_t number;      /* of the latest line, from 1 */
    uint64_t start;     /* the offset of that line */
    bool ended;         /* it had a line end */
    struct error error; /* why lines_next stopped early; or "" */

    int fd;
    size_t most_bytes;
    struct buf window; /* the file's bytes from `offset` on, of which `used` have been returned */
    uint64_t offset;
    size_t used;
};

/* Takes over `fd`, a regular file whose lines may have `most_bytes`. */
void lines_init(struct lines *lines, int fd, const char *name, size_t most_bytes);
void lines_fini(struct lines *lines);

/* Opens `path`, or standard input for "-". What is no regular file is copied to one. -1 and errno on failure.
 */
int lines_open_file(const char *path);

/* The next line, without its LF, CRLF or CR. It is good until the next call. */
bool lines_next(struct lines *lines, struct span *line);
void lines_rewind(struct lines *lines);
