/* Responses on disk, a file each, named by a digest of the request. A file appears whole or not at all, so
 * processes may share a folder. A failure to read or write is only a miss, though the latter gets a notice.
 */
#pragma once

#include <stdio.h>
#include <weir/client.h>

#include "base/digest.h"
#include "base/error.h"
#include "client/header_block.h"

#define CACHE_MOST_BYTES (UINT64_C(1) << 30) /* beyond this the longest unused go */
#define CACHE_ENTRY_MOST_BYTES (CACHE_MOST_BYTES / 4)

struct cache {
    char *folder;
    uint64_t written; /* since it was last pruned */
    bool failing;     /* the last entry could not be written */
    void (*notice)(void *context, const char *text);
    void *context;
};

/* Takes `cache_dir` and `on_notice` from the options, and makes the folder if it is missing. */
bool cache_init(struct cache *cache, const struct weir_client_options *options, struct error *error);
void cache_fini(struct cache *cache);

/* Deletes the longest unused files until the rest fit in `most_bytes`. */
void cache_prune(struct cache *cache, uint64_t most_bytes);

void cache_forget(const struct cache *cache, const struct digest *key);

/* After a write to `url`: nothing that was asked for there until now is found again, whatever its key. */
void cache_outdate(struct cache *cache, struct span url);

/* All zeroes is none. */
struct cache_entry {
    FILE *file; /* at the start of the body */
    struct header_block headers;
    uint64_t asked_ns; /* when its request left, in Unix time */
    uint64_t body_len;
};

bool cache_find(const struct cache *cache, const struct digest *key, struct span url,
                struct cache_entry *entry);

void cache_entry_fini(struct cache_entry *entry);

/* An entry being written. All zeroes is none, on which these do nothing. */
struct cache_writer {
    FILE *file;
    struct buf path;
    struct digest key;
    uint64_t asked_ns, head_len, body_len;
    int failure; /* the errno for which it was given up */
};

void cache_writer_begin(const struct cache *cache, const struct digest *key,
                        const struct header_block *headers, uint64_t asked_ns, struct cache_writer *writer);
void cache_writer_add(struct cache_writer *writer, struct span bytes);
void cache_writer_commit(struct cache *cache, struct cache_writer *writer);
void cache_writer_discard(struct cache_writer *writer);
