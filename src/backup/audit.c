/* The audit trail. An entry is its id and its text, and the newest comes first. */
#include "audit/trail.h"
#include "backup/parts.h"
#include "store/store.h"

struct page {
    struct dump *dump;
    size_t count;
    uint64_t last_id;
};

static void dump_row(void *context, struct trail_row row)
{
    struct page *page = context;
    page->count++;
    page->last_id = row.id;
    codec_put(&page->dump->item, row.id);
    codec_put_text(&page->dump->item, row.text);
    dump_count_entry(page->dump);
}

bool dump_audit(struct dump *dump)
{
    struct trail *trail = dump->store->trail;
    struct page page = {.dump = dump, .last_id = TRAIL_NEWEST};
    do {
        page.count = 0;
        if (!trail->read(trail, page.last_id, TRAIL_PAGE, (struct trail_visitor){dump_row, &page},
                         dump->error))
            return false;
    } while (page.count == TRAIL_PAGE && !dump->failed);
    return true;
}

bool load_audit(struct load *load, struct span item)
{
    struct trail *trail = load->store ? load->store->trail : NULL;
    for (struct reader reader = {.rest = item}; reader.rest.len;) {
        struct trail_row rows[TRAIL_PAGE];
        size_t count = 0;
        for (; reader.rest.len && count < TRAIL_PAGE; count++) {
            rows[count].id = codec_get(&reader, INT64_MAX);
            rows[count].text = item_get_text(&reader);
        }
        if (reader.failed)
            return load_damaged(load);
        if (trail && !trail->restore(trail, rows, count, &load->added.of[PART_audit], load->error))
            return false;
    }
    return true;
}
