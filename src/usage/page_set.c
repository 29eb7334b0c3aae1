#include "usage/page_set.h"

#include <stdlib.h>

void page_set_fini(struct page_set *set)
{
    for (size_t i = 0; i < page_set_count(set); i++)
        free((char *)page_set_pages(set)[i].bytes.ptr);
    buf_fini(&set->pages);
}

void page_set_add(struct page_set *set, const struct history_page *page)
{
    struct history_page copy = *page;
    struct buf excerpt = {0};
    if (set->caller) {
        page_excerpt(&excerpt, page->bytes, set->caller);
        copy.bytes = buf_span(&excerpt);
    }
    const bool has_room = !excerpt.failed && buf_reserve(&set->pages, sizeof copy);
    copy.bytes.ptr = has_room ? span_dup(copy.bytes) : NULL;
    buf_fini(&excerpt);
    if (copy.bytes.ptr)
        buf_add(&set->pages, (struct span){(const char *)&copy, sizeof copy});
    else
        set->pages.failed = true;
}

struct merge {
    struct page_set *set;
    size_t known; /* how many pages the set had before the store was read */
};

/* The set may have a page of level 0 already: one that was copied from memory, and has been saved since. */
static void add_if_new(void *context, const struct history_page *page)
{
    const struct merge *merge = context;
    for (size_t i = 0; page->level == 0 && i < merge->known;
         /* how many pages the set had before the store was read */ i++)
        if (page_set_pages(merge->set)[i].writer == page->writer)
            return;
    page_set_add(merge->set, page);
}

static int compare_starts(const void *left, const void *right)
{
    const struct history_page *a = left, *b = right;
    return (a->start_s > b->start_s) - (a->start_s < b->start_s);
}

bool page_set_read(struct page_set *set, struct history *history, struct history_range range,
                   struct error *error)
{
    struct merge merge = {set, page_set_count(set)};
    if (range.from_s < range.to_s && !history->read(history, range, add_if_new, &merge, error))
        return false;
    if (page_set_count(set) > 1)
        qsort(set->pages.ptr, page_set_count(set), sizeof(struct history_page), compare_starts);
    if (set->pages.failed)
        return error_set(error, "out of memory while reading usage");
    return true;
}

void page_set_sum(const struct page_set *set, uint64_t caller, struct summary *summary,
                  page_set_visitor *visit, void *context)
{
    uint64_t seconds[PAGE_SECONDS] = {0}; /* over the gateways that wrote pages for the same ten seconds */
    for (size_t i = 0; i < page_set_count(set); i++) {
        const struct history_page *page = &page_set_pages(set)[i];
        if (i > 0 && page[-1].start_s != page->start_s)
            memset(seconds, 0, sizeof seconds);
        struct page_reader reader;
        page_open(&reader, page->bytes);
        for (struct page_entry entry; page_next(&reader, &entry);) {
            if (entry.caller != caller)
                continue;
            struct counts counts = page_entry_counts(&entry);
            for (size_t second = 0; second < PAGE_SECONDS; second++) {
                seconds[second] += reader.seconds[second];
                counts.peak = MAX(counts.peak, seconds[second]);
            }
            page_entry_add_to(&entry, summary);
            summary->counts.peak = MAX(summary->counts.peak, counts.peak);
            if (visit)
                visit(context, page->start_s, &counts);
            break;
        }
    }
}
