/* Usage. An entry is the fields of struct history_page, in their order. */
#include "backup/parts.h"
#include "store/store.h"
#include "usage/redis/history.h"

enum { PAGES_AT_ONCE = 1000 };

static void dump_page(void *context, const struct history_page *page)
{
    struct dump *dump = context;
    codec_put(&dump->item, page->level);
    codec_put(&dump->item, page->shard);
    codec_put(&dump->item, page->start_s);
    codec_put(&dump->item, page->writer);
    codec_put_text(&dump->item, page->bytes);
    /* The levels above 0 have a page for each step that has passed, even where nothing happened. A store
     * that has only those is empty. */
    if (page->level == 0 || page->shard > 0)
        dump_count_entry(dump);
    else
        dump->counts.of[PART_usage]++;
}

/* A page in shard 0 says that those of the other shards are there. So it is written last, and a step that
 * gets one while the others are being read is left out. */
static bool dump_level(struct dump *dump, unsigned level)
{
    struct history *history = dump->store->history;
    struct history_range range = {.level = level, .to_s = INT64_MAX};
    uint64_t latest_s = 0;
    bool ok = history->latest(history, range, &latest_s, dump->error);
    range.to_s = latest_s + 1;
    for (range.shard = HISTORY_SHARDS; ok && latest_s && range.shard-- > 0;)
        ok = history->read(history, range, dump_page, dump, dump->error) && !dump->failed;
    return ok;
}

bool dump_usage(struct dump *dump)
{
    for (unsigned level = HISTORY_LEVELS; level-- > 0;)
        if (!dump_level(dump, level))
            return false;
    return true;
}

static void read_page(struct reader *reader, struct history_page *page)
{
    page->level = (unsigned)codec_get(reader, HISTORY_LEVELS - 1);
    page->shard = (unsigned)codec_get(reader, HISTORY_SHARDS - 1);
    page->start_s = codec_get(reader, INT64_MAX);
    page->writer = codec_get(reader, INT64_MAX);
    page->bytes = item_get_text(reader);
}

static bool add_pages(struct load *load, const struct history_page *pages, size_t count)
{
    struct store *store = load->store;
    uint64_t *added = &load->added.of[PART_usage];
    if (store->keyspace)
        return redis_history_add(store->keyspace, pages, count, added, load->error);
    *added += count;
    return store->history->put(store->history, pages, count, load->error);
}

bool load_usage(struct load *load, struct span item)
{
    for (struct reader reader = {.rest = item}; reader.rest.len;) {
        struct history_page pages[PAGES_AT_ONCE];
        size_t count = 0;
        while (reader.rest.len && count < PAGES_AT_ONCE)
            read_page(&reader, &pages[count++]);
        if (reader.failed)
            return load_damaged(load);
        if (load->store && !add_pages(load, pages, count))
            return false;
    }
    return true;
}
