/* Where bodies go: standard output, or a file that takes its name only once it is complete. What was fetched
 * has been paid for, so an incomplete file is kept under another name, and what the destination cannot take
 * goes to a rescue file in $TMPDIR. */
#pragma once

#include <limits.h>

#include "base/buf.h"

/* EINTR is a failure: only a request to stop causes it. */
bool write_all(int fd, struct span bytes);

/* A file in $TMPDIR that goes when it is closed; or -1. */
int open_nameless(void);

struct output {
    const char *path; /* NULL for standard output */
    uint64_t size;    /* of all that was written, wherever it went */
    int failure;      /* the errno with which the destination failed; or 0 */

    /* Once it is closed: the files that hold an incomplete output and what followed a failure; or "". */
    char temp_path[PATH_MAX];
    char rescue[PATH_MAX];

    char *target; /* the name that the temporary file will take; NULL when writing in place, as to a pipe */
    int fd, rescue_fd;
    uint64_t rescued; /* the last bytes of `size` */
};

/* Sets `failure` if it cannot. Either way, call output_close. */
void output_open(struct output *output, const char *path);

/* The same for a file that grows in place, under its own name. */
void output_append(struct output *output, const char *path);

/* False, with the cause in errno, if not even the rescue file took them. */
bool output_write(struct output *output, struct span bytes);

/* Goes back to an earlier size. Only files of our own can, so `size` tells how far it got. */
void output_rewind(struct output *output, uint64_t size);

/* Unless it is `complete` and had no failure, whatever had the name before stays as it was. */
void output_close(struct output *output, bool complete);

/* Output that waits for its turn: in memory while it is small, then in a file without a name. All zeroes is
 * an empty one. Functions that fail leave the cause in errno. */
struct spool {
    struct buf memory;
    bool has_file;
    int fd;
    uint64_t size;
};

bool spool_write(struct spool *spool, struct span bytes);
bool spool_rewind(struct spool *spool, uint64_t size);
bool spool_drain(struct spool *spool, struct output *output);
void spool_fini(struct spool *spool);
