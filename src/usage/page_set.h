/* Copies of pages of one shard, kept while summaries borrow their names. */
#pragma once

#include "usage/page.h"

/* All zeroes is an empty one. */
struct page_set {
    struct buf pages; /* of struct history_page; `failed` if any did not fit in memory */
    uint64_t caller;  /* unless it is 0, each page is cut down to this caller's entry */
};

void page_set_fini(struct page_set *set);

static inline const struct history_page *page_set_pages(const struct page_set *set)
{
    return (const void *)set->pages.ptr;
}

static inline size_t page_set_count(const struct page_set *set)
{
    return set->pages.len / sizeof(struct history_page);
}

void page_set_add(struct page_set *set, const struct history_page *page);

/* Adds stored pages, and then sorts the set by start. A page that it already has is left as it is. */
bool page_set_read(struct page_set *set, struct history *history, struct history_range range,
                   struct error *error);

/* Called with a caller's counts in one page. */
typedef void page_set_visitor(void *context, uint64_t start_s, const struct counts *counts);

/* Adds up one caller's entries, or for 0 the gateway's, leaving `summary` to be merged. `visit` may be NULL.
 */
void page_set_sum(const struct page_set *set, uint64_t caller, struct summary *summary,
                  page_set_visitor *visit, void *context);
