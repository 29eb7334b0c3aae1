/* Any bytes may be read as a page, and what is read can be written and read again unchanged. */
#include <assert.h>

#include "fuzz.h"
#include "usage/page_set.h"

static void sum_page(struct page_set *set, struct span bytes, struct summary *summary)
{
    page_set_add(set, &(struct history_page){.bytes = bytes});
    page_set_sum(set, 0, summary, NULL, NULL);
    summary_merge(summary, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct page_set set = {0}, second_pile = {0};
    struct summary first = {0}, second = {0};
    struct buf page = {0};
    struct page_writer writer;
    sum_page(&set, (struct span){(const char *)data, size}, &first);
    page_begin(&writer, &page, NULL);
    page_add(&writer, 0, &first);
    sum_page(&second_pile, buf_span(&page), &second);

    assert(memcmp(&first.counts, &second.counts, sizeof first.counts) == 0);
    for (size_t kind = 0; kind < TOP_KINDS; kind++)
        assert(top_count(&first.tops[kind]) == top_count(&second.tops[kind]));
    summary_fini(&first);
    summary_fini(&second);
    page_set_fini(&set);
    page_set_fini(&second_pile);
    buf_fini(&page);
    return 0;
}
