/* Copies of pages of one shard, kept while summaries borrow their names. */
#pragma once

#include "usage/page.h"

/* All zeroes is an empty one. */
struct pile {
    struct buf pages; /* of struct history_page; `failed` if any did not fit in memory */
    uint64_t caller;  /* unless 0, it keeps of each page only what tells of this caller */
};

void pile_fini(struct pile *pile);

static inline const struct history_page *pile_pages(const struct pile *pile)
{
    return (const void *)pile->pages.ptr;
}

static inline size_t pile_count(const struct pile *pile)
{
    return pile->pages.len / sizeof(struct history_page);
}

void pile_add(struct pile *pile, const struct history_page *page);

/* Adds stored pages, and then sorts the pile by start. A page that it already has is left as it is. */
bool pile_read(struct pile *pile, struct history *history, struct history_range range, struct error *error);

/* Called with a caller's counts in one page. */
typedef void pile_visitor(void *context, uint64_t start_s, const struct counts *counts);

/* Adds up one caller's records, or for 0 the gateway's, leaving `summary` to be settled. `visit` may be NULL.
 */
void pile_sum(const struct pile *pile, uint64_t caller, struct summary *summary, pile_visitor *visit,
              void *context);
