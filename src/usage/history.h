/* Where usage is stored: pages of bytes that only usage/ understands.
 *
 * A page's address is (level, shard, start, writer). Every gateway adds pages under `writer` numbers of its
 * own, and a reader sums all that it finds, so any gateway shows the whole fleet. Nothing is read, changed
 * and written back: pages of the levels above 0 are sums that any gateway may compute and put, all alike.
 *
 * Every call blocks, and is safe from any thread. */
#pragma once

#include "base/error.h"
#include "base/span.h"

enum { HISTORY_LEVELS = 4, HISTORY_SHARDS = 129 };

struct history_page {
    unsigned level, shard;
    uint64_t start_s; /* Unix time */
    uint64_t writer;  /* below 2^63 */
    struct span bytes;
};

/* The pages of one level and shard that start from `from_s` and before `to_s`. */
struct history_range {
    unsigned level, shard;
    uint64_t from_s, to_s;
};

/* `page` lasts until it returns. It does not call the store. */
typedef void history_visitor(void *context, const struct history_page *page);

struct history {
    /* Stores pages, replacing any at the same address. A reader that finds the last of them finds them all.
     */
    bool (*put)(struct history *history, const struct history_page *pages, size_t count, struct error *error);

    /* Visits pages in any order. */
    bool (*read)(struct history *history, struct history_range range, history_visitor *visit, void *context,
                 struct error *error);

    /* Sets `*start_s` to the latest start in the range, or to 0 if it has no page. */
    bool (*latest)(struct history *history, struct history_range range, uint64_t *start_s,
                   struct error *error);

    /* Deletes a level's pages, of every shard, that start before `before_s`. */
    bool (*prune)(struct history *history, unsigned level, uint64_t before_s, struct error *error);

    /* Reads the store's own clock, as Unix time. NULL in a store that has none. */
    bool (*now)(struct history *history, uint64_t *now_s, struct error *error);
};
