/* Takes one URL's job from page to page, and sees that this ends. */
#pragma once

#include "cli/fetch/pages.h"
#include "client/session.h"

/* All zeroes is one before its first page. */
struct pager {
    struct buf page; /* the body so far */
    bool too_large;
    struct buf followed;     /* a hash of each request */
    struct buf request_body; /* with the latest cursor, if that goes there */
    unsigned empty;          /* pages in a row */
};

void pager_begin_page(struct pager *pager);
void pager_keep(struct pager *pager, const struct paging *paging, struct span piece);

/* For a job that has succeeded. Appends the page's items, if they are wanted. If it should `follow` and there
 * is a next page, makes the job ready for session_start_next_page and returns true. It may fail the job. */
bool pager_turn(struct pager *pager, const struct paging *paging, bool follow, struct job *job,
                struct buf *items, struct error *warning);

void pager_fini(struct pager *pager);
