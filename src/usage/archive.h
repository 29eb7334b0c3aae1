/* Stored usage, at four levels of detail. Gateways write level 0; each level above is the sum of the one
 * below, computed once its step has passed, and is kept for longer. No page is deleted before it has been
 * summed, and summing twice does no harm, so a gateway may be stopped at any moment and several may share a
 * store.
 *
 * Every call blocks. */
#pragma once

#include "usage/page_set.h"

enum { ARCHIVE_GRACE_S = 30 }; /* after a step, for every gateway to save its last page of it */

struct level {
    uint64_t step_s, keep_s;
};

extern const struct level LEVELS[HISTORY_LEVELS];

/* All that happened before `summed_s[level]` is in pages of that level, unless it has expired. */
struct watermarks {
    uint64_t summed_s[HISTORY_LEVELS];
};

bool archive_watermarks(struct history *history, uint64_t now_s, struct watermarks *marks,
                        struct error *error);

/* Reads what covers a range once: pages of its level, and finer ones where those are not yet summed. */
bool archive_read(struct history *history, const struct watermarks *marks, struct history_range range,
                  struct page_set *set, struct error *error);

/* Stores a page for each shard that has bytes, at the address of `like` in level 0. If their step has been
 * summed already, by a clock that was ahead, they are also stored in each level that has such a sum. */
bool archive_add(struct history *history, struct history_page like, const struct buf pages[HISTORY_SHARDS],
                 struct error *error);

/* Sums what is due and deletes what has expired, by the earlier of `now_s` and the store's own clock. Each
 * level is kept for its `extra_s` more. */
bool archive_roll_up(struct history *history, uint64_t now_s, const uint64_t extra_s[HISTORY_LEVELS],
                     struct error *error);
