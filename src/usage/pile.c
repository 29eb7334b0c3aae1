#include "usage/pile.h"

#include <stdlib.h>

void pile_fini(struct pile *pile)
{
    for (size_t i = 0; i < pile_count(pile); i++)
        free((char *)pile_pages(pile)[i].bytes.ptr);
    buf_fini(&pile->pages);
}

void pile_add(struct pile *pile, const struct history_page *page)
{
    struct history_page copy = *page;
    struct buf excerpt = {0};
    if (pile->caller) {
        page_excerpt(&excerpt, page->bytes, pile->caller);
        copy.bytes = buf_span(&excerpt);
    }
    copy.bytes.ptr = !excerpt.failed && buf_reserve(&pile->pages, sizeof copy) ? span_dup(copy.bytes) : NULL;
    buf_fini(&excerpt);
    if (copy.bytes.ptr)
        buf_add(&pile->pages, (struct span){(const char *)&copy, sizeof copy});
    else
        pile->pages.failed = true;
}

struct reading {
    struct pile *pile;
    size_t had;
};

/* A page of level 0 may be saved between being copied from memory and the store being read. */
static void add_unless_had(void *context, const struct history_page *page)
{
    const struct reading *reading = context;
    for (size_t i = 0; page->level == 0 && i < reading->had; i++)
        if (pile_pages(reading->pile)[i].writer == page->writer)
            return;
    pile_add(reading->pile, page);
}

static int compare_starts(const void *left, const void *right)
{
    const struct history_page *a = left, *b = right;
    return (a->start_s > b->start_s) - (a->start_s < b->start_s);
}

bool pile_read(struct pile *pile, struct history *history, struct history_range range, struct error *error)
{
    struct reading reading = {pile, pile_count(pile)};
    if (range.from_s < range.to_s && !history->read(history, range, add_unless_had, &reading, error))
        return false;
    if (pile_count(pile) > 1)
        qsort(pile->pages.ptr, pile_count(pile), sizeof(struct history_page), compare_starts);
    return !pile->pages.failed || error_set(error, "out of memory while reading usage");
}

void pile_sum(const struct pile *pile, uint64_t caller, struct summary *summary, pile_visitor *visit,
              void *context)
{
    uint64_t seconds[PAGE_SECONDS] = {0}; /* over the gateways that wrote pages for the same ten seconds */
    for (size_t i = 0; i < pile_count(pile); i++) {
        const struct history_page *page = &pile_pages(pile)[i];
        if (i > 0 && page[-1].start_s != page->start_s)
            memset(seconds, 0, sizeof seconds);
        struct page_reader reader;
        page_open(&reader, page->bytes);
        for (struct page_record record; page_next(&reader, &record);) {
            if (record.caller != caller)
                continue;
            struct counts counts = page_record_counts(&record);
            for (size_t second = 0; second < PAGE_SECONDS; second++) {
                seconds[second] += reader.seconds[second];
                counts.peak = MAX(counts.peak, seconds[second]);
            }
            page_record_add_to(&record, summary);
            summary->counts.peak = MAX(summary->counts.peak, counts.peak);
            if (visit)
                visit(context, page->start_s, &counts);
            break;
        }
    }
}
