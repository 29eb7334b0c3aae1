/* What a page's body says about a list: its items, and where it goes on. No I/O. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* From --next and --items. */
struct paging {
    struct span next, items; /* paths; or empty */
    struct span parameter;   /* that takes the value at `next`; empty if that is a URL */
    bool in_query;           /* even if the request has a JSON body */
};

/* Either text may be NULL. */
bool paging_parse(struct paging *paging, const char *next, const char *items, struct error *error);

struct page {
    bool empty;
    struct span items; /* an array, or empty */
    struct span next;  /* the value at `paging.next`; empty if the list ends here */
    struct span hint;  /* the name of a member that shows there to be more; or empty */
};

/* `page` views `body`. False if the paths do not fit it. */
bool page_read(struct page *page, const struct paging *paging, struct span body, bool first,
               struct error *error);

/* Appends each item as a line. */
void page_put_items(const struct page *page, struct buf *out);

/* Works out the request that follows the one with this `url` and `body`. `next_body` stays empty unless the
 * cursor goes there. */
void page_put_next(const struct page *page, const struct paging *paging, struct span url, struct span body,
                   struct buf *next_url, struct buf *next_body);
