/* A long list on standard output, a page at a time: in constant memory, and holding nothing of the store
 * while a pager waits. Columns are as wide as the pages so far have needed. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum { LISTING_COLUMNS_MOST = 7, LISTING_TEXT_MOST = 200 };

/* Set the first four, and zero the rest. */
struct listing {
    bool json; /* an array, with an item on each line */
    const struct span *headings;
    size_t columns;
    unsigned chosen; /* a bit for each column that holds whatever people wrote */

    size_t count, printed; /* items */
    size_t widths[LISTING_COLUMNS_MOST];
    struct buf cells, lines;
};

static inline bool listing_page_is_full(const struct listing *listing)
{
    return listing->count - listing->printed == 4096;
}

/* Each adds an item. With `json`, the caller writes it to the buffer that is returned. */
void listing_add_row(struct listing *listing, const struct span *texts);
struct buf *listing_add_json(struct listing *listing);

bool listing_print_page(struct listing *listing, struct error *error);

/* Call one of these after the last page. The second also says where it found no `what`, which is a plural. */
struct config;
void listing_print_end(const struct listing *listing);
void listing_print_end_of_store(const struct listing *listing, const char *what, const struct config *config);

void listing_fini(struct listing *listing);
