#include "cli/fetch/pager.h"

#include "base/hash.h"

enum { MOST_PAGES = 100000, MOST_PAGE_BYTES = 64 << 20, MOST_SURVEYED_BYTES = 8 << 20 };
/* A filter can leave a page empty in the middle of a list, as Slack's and Google's do. */
enum { MOST_EMPTY_PAGES = 3 };

static bool needs_body(const struct paging *paging)
{
    return paging->next.len || paging->items.len;
}

void pager_begin_page(struct pager *pager)
{
    buf_clear(&pager->page);
    pager->too_large = false;
}

void pager_keep(struct pager *pager, const struct paging *paging, struct span piece)
{
    pager->too_large |=
        pager->page.len + piece.len > (needs_body(paging) ? MOST_PAGE_BYTES : MOST_SURVEYED_BYTES);
    if (!pager->too_large)
        buf_add(&pager->page, piece);
}

static bool read_page(struct pager *pager, const struct paging *paging, struct job *job, struct page *page)
{
    *page = (struct page){0};
    if (pager->too_large || pager->page.failed)
        return !needs_body(paging) || error_set(&job->error, "--next and --items take pages of up to 64 MiB");
    if (job->request.headers.head.method == METHOD_HEAD)
        return true;
    return page_read(page, paging, buf_span(&pager->page), !pager->followed.len, &job->error);
}

static uint64_t hash_request(const struct pager *pager, const struct url *url)
{
    return hash_span(buf_span(&url->text), hash_span(buf_span(&pager->request_body), 0));
}

static void aim_by_body(struct pager *pager, const struct paging *paging, const struct page *page,
                        struct job *job)
{
    struct buf body = {0};
    buf_clear(&job->next_page);
    if (page->next.len)
        page_put_next(page, paging, buf_span(&job->request.url.text), job->request.body, &job->next_page,
                      &body);
    job->next_page.failed |= body.failed;
    if (!body.len)
        return;
    buf_fini(&pager->request_body);
    pager->request_body = body;
    job->request.body = buf_span(&body);
}

/* A bad URL passes, to fail the job that follows it. */
static bool comes_to_an_end(struct pager *pager, struct job *job, uint64_t here)
{
    struct url url;
    struct error ignored;
    url_init(&url, &job->request.url, buf_span(&job->next_page), &ignored);
    const uint64_t next = hash_request(pager, &url);
    url_fini(&url);
    buf_add(&pager->followed, (struct span){(const char *)&here, sizeof here});
    const size_t count = pager->followed.len / sizeof here;
    if (pager->followed.failed || job->next_page.failed || count >= MOST_PAGES)
        return error_set(&job->error, "stopped after %zu pages", count);
    if (memmem(pager->followed.ptr, pager->followed.len, &next, sizeof next))
        return error_set(&job->error, "its link to the next page leads back to an earlier one");
    return true;
}

static void warn_of_more(const struct paging *paging, const struct page *page, struct error *warning)
{
    error_format(warning,
                 "warning: the body's \"%.*s\" shows that there are more pages, which were not fetched; %s",
                 SPAN_ARG(page->hint),
                 paging->next.len ? "it has nothing at the path of --next"
                                  : "say where the next one is, as in --next 'cursor=.next_cursor'");
}

bool pager_turn(struct pager *pager, const struct paging *paging, bool follow, struct job *job,
                struct buf *items, struct error *warning)
{
    struct page page;
    if (!read_page(pager, paging, job, &page)) {
        job->code = CURLE_TOO_MANY_REDIRECTS;
        return false;
    }
    page_put_items(&page, items);
    if (items->failed) {
        error_format(&job->error, "out of memory");
        job->code = CURLE_OUT_OF_MEMORY;
    }
    if (!follow || job->code)
        return false;
    const uint64_t here = hash_request(pager, &job->request.url);
    if (paging->next.len)
        aim_by_body(pager, paging, &page, job);
    pager->empty = page.empty ? pager->empty + 1 : 0;
    if (!job->next_page.len && !job->next_page.failed) {
        /* An API that has paged by Link so far has said what there is. */
        if (page.hint.len && (paging->next.len || !pager->followed.len))
            warn_of_more(paging, &page, warning);
        return false;
    }
    if (pager->empty == MOST_EMPTY_PAGES) { /* a later page may yet have items */
        job->code = CURLE_TOO_MANY_REDIRECTS;
        return error_set(&job->error, "stopped after %d empty pages in a row, so items may be missing",
                         MOST_EMPTY_PAGES);
    }
    if (comes_to_an_end(pager, job, here))
        return true;
    if (!page.empty) /* some lists end with an empty page that names itself */
        job->code = CURLE_TOO_MANY_REDIRECTS;
    return false;
}

void pager_fini(struct pager *pager)
{
    buf_fini(&pager->page);
    buf_fini(&pager->followed);
    buf_fini(&pager->request_body);
}
