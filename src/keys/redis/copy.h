/* A gateway's copy of the keys of a shared store: in memory, and in a file of its data folder, from which it
 * starts again. Rows hold digests and no secrets. For one thread at a time.
 *
 * The file is only a copy. One that is damaged, or that can no longer be kept up to date, is removed, since
 * it might show a revoked key as working. */
#pragma once

#include "base/buf.h"
#include "base/digest.h"
#include "base/error.h"

#define KEY_COPY_FILE "fleet-keys.db"

struct config;

/* All zeroes is an empty one with no file. */
struct key_copy {
    struct buf rows; /* a struct span for each serial from 1, with bytes of its own */

    struct sql *sql;
    char *folder;
    struct digest store; /* of its address and prefix */
    struct buf changed;  /* a byte for each block of rows, set while the file lacks a change to it */
    uint64_t revision;   /* in the file, if `saved` */
    bool saved, unsynced;
    uint64_t retry_ns; /* after a failure to save; else 0 */
};

/* Gives it a file. False without memory, or if a newer Weir wrote the file. */
bool key_copy_open(struct key_copy *copy, const struct config *config, struct error *error);
void key_copy_fini(struct key_copy *copy);

static inline struct span *key_copy_rows(const struct key_copy *copy)
{
    return (struct span *)(void *)copy->rows.ptr;
}

static inline size_t key_copy_count(const struct key_copy *copy)
{
    return copy->rows.len / sizeof(struct span);
}

/* Serials before this one that have no row yet get an empty one. False without memory. */
bool key_copy_set(struct key_copy *copy, uint64_t serial, struct span row);

/* Frees what was a copy's `rows`. */
void key_copy_free_rows(struct buf *rows);

struct key_copy_origin {
    uint64_t age_ns; /* since the file was last written */
    bool stopped;    /* see key_copy_note_stop */
};

/* Fills an empty copy, and sets its `revision`. False if the file has no copy of this store. */
bool key_copy_load(struct key_copy *copy, struct key_copy_origin *origin);

/* Has the file hold the rows, which include all changes up to `revision`. That survives a killed process, and
 * a power cut after key_copy_sync. Both are cheap when there is nothing to do, and log their failures. */
void key_copy_save(struct key_copy *copy, uint64_t revision);
void key_copy_sync(struct key_copy *copy);

/* Removes the file, until the next save. */
void key_copy_discard(struct key_copy *copy);

/* Records that the gateway was stopped while the store had all of these keys. */
void key_copy_note_stop(struct key_copy *copy);
