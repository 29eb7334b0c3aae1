/* The outbox. An entry is the fields of struct outbox_entry, in their order. */
#include "backup/parts.h"
#include "store/store.h"
#include "webhooks/outbox.h"

#define LATEST_MS (UINT64_C(1) << 53) /* as far as Lua counts exactly */

static bool dump_entry(void *context, const struct outbox_entry *entry)
{
    struct dump *dump = context;
    codec_put_text(&dump->item, entry->id);
    codec_put_text(&dump->item, entry->body);
    codec_put(&dump->item, MIN(entry->keep_ms, LATEST_MS));
    codec_put(&dump->item, entry->stored_ms);
    codec_put(&dump->item, entry->tries);
    return dump_count_entry(dump);
}

bool dump_webhooks(struct dump *dump)
{
    struct outbox *outbox = dump->store->outbox;
    return outbox->each(outbox, dump_entry, dump, dump->error);
}

static void read_entry(struct reader *reader, struct outbox_entry *entry)
{
    entry->id = item_get_text(reader);
    entry->body = item_get_text(reader);
    entry->keep_ms = codec_get(reader, LATEST_MS);
    entry->stored_ms = codec_get(reader, LATEST_MS);
    entry->tries = codec_get(reader, UINT32_MAX);
    reader->failed |= entry->id.len > EVENT_ID_LEN;
}

bool load_webhooks(struct load *load, struct span item)
{
    struct outbox *outbox = load->store ? load->store->outbox : NULL;
    for (struct reader reader = {.rest = item}; reader.rest.len;) {
        struct outbox_entry entries[OUTBOX_BATCH];
        size_t count = 0;
        while (reader.rest.len && count < OUTBOX_BATCH)
            read_entry(&reader, &entries[count++]);
        if (reader.failed)
            return load_damaged(load);
        if (outbox && !outbox->restore(outbox, entries, count, &load->added.of[PART_webhooks], load->error))
            return false;
    }
    return true;
}
