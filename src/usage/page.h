/* Summaries as bytes. Shard 0 has the whole gateway's, and callers are spread over the other shards. Numbers
 * are LEB128 unless a size is given.
 *     page     version (1 byte), N, N counts of requests in successive seconds, entry...
 *     entry    caller (8 bytes, little-endian; 0 for the gateway), length (4 bytes), counts,
 *              a bit for each list that follows, list...
 *     counts   admitted, refused, rejected, units, peak
 *     list     error, N, item...
 *     item     name, flags, [counts, unless the entry's], [error], [time, measure]
 *     name     length * 2 and the bytes; or, where the page already has them, length * 2 + 1 and their offset
 *
 * Lists are in the order of enum top_kind, and a reader skips those at the end that it does not know. So a
 * new list needs no new version, and gateways of different releases can share a store.
 */
#pragma once

#include "usage/history.h"
#include "usage/summary.h"

enum {
    PAGE_SECONDS = 10,             /* in a page of level 0 */
    PAGE_LIST_BYTES = 32 << 10,    /* after this many bytes of lists, callers get their counts alone */
    PAGE_REFUSAL_BYTES = 16 << 10, /* but this many more list the budgets that refused them, or nearly did */
    PAGE_CALLERS_WITHOUT_KEY = 1024, /* after this many of those, only keys are added */
};

static inline unsigned page_shard(uint64_t caller)
{
    return caller ? 1 + (unsigned)((caller >> 32) % (HISTORY_SHARDS - 1)) : 0;
}

struct page_writer {
    struct buf *out;
    size_t list_bytes, callers_without_key;
    uint32_t offsets[256]; /* of names already written, by hash */
};

/* Starts a page in the empty `out`. `seconds` has PAGE_SECONDS counts, or is NULL. */
void page_begin(struct page_writer *writer, struct buf *out, const uint64_t *seconds);

/* Add the busiest callers first. */
void page_add(struct page_writer *writer, uint64_t caller, const struct summary *summary);

struct page_reader {
    struct span page, rest;
    uint64_t seconds[PAGE_SECONDS];
};

struct page_entry {
    uint64_t caller;
    struct span page, body;
};

/* A page of another version has no entries, and a damaged one ends early. */
void page_open(struct page_reader *reader, struct span page);
bool page_next(struct page_reader *reader, struct page_entry *entry);

/* Appends a shorter page that has the same entry for `caller`, or nothing if the page has none. */
void page_excerpt(struct buf *out, struct span page, uint64_t caller);

struct counts page_entry_counts(const struct page_entry *entry);

/* Adds an entry to `summary`, which is then to be merged, and borrows names from the page. */
void page_entry_add_to(const struct page_entry *entry, struct summary *summary);
