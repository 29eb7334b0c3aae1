#include "audit/trail.h"

#include <assert.h>

#include "base/buf.h"

struct page {
    struct trail_row rows[TRAIL_PAGE];
    size_t count;
    struct buf texts; /* end to end */
};

static void keep_row(void *context, struct trail_row row)
{
    struct page *page = context;
    assert(page->count < TRAIL_PAGE);
    page->rows[page->count++] = row;
    buf_add(&page->texts, row.text);
}

static bool restore_page(struct page *page, struct trail *to, uint64_t *added, struct error *error)
{
    if (page->texts.failed)
        return error_set(error, "out of memory");
    struct span rest = buf_span(&page->texts);
    for (size_t i = 0; i < page->count; i++) {
        page->rows[i].text.ptr = rest.ptr;
        rest = span_skip(rest, page->rows[i].text.len);
    }
    return page->count == 0 || to->restore(to, page->rows, page->count, added, error);
}

bool trail_copy(struct trail *from, struct trail *to, uint64_t *added, struct error *error)
{
    struct page page = {0};
    bool ok;
    do {
        const uint64_t before_id = page.count ? page.rows[page.count - 1].id : TRAIL_NEWEST;
        page.count = 0;
        buf_clear(&page.texts);
        ok = from->read(from, before_id, TRAIL_PAGE, (struct trail_visitor){keep_row, &page}, error) &&
             restore_page(&page, to, added, error);
    } while (ok && page.count == TRAIL_PAGE);
    buf_fini(&page.texts);
    return ok;
}
