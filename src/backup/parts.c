#include "backup/parts.h"

#include <assert.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

static const struct {
    bool (*dump)(struct dump *dump);
    bool (*load)(struct load *load, struct span item);
    const char *files;
} TABLE[] = {
#define X(name, json_name, label, files) {dump_##name, load_##name, files},
    PARTS(X)
#undef X
};

bool dump_end_item(struct dump *dump)
{
    const struct item item = {dump->part, buf_span(&dump->item), dump->entries};
    if (dump->item.failed && !dump->failed)
        dump->failed = !error_set(dump->error, "out of memory");
    if (item.bytes.len && !dump->failed)
        dump->failed = !dump->sink.put(dump->sink.context, &item, dump->error);
    dump->counts.of[dump->part] += dump->entries;
    dump->entries = 0;
    buf_clear(&dump->item);
    return !dump->failed;
}

bool dump_count_entry(struct dump *dump)
{
    dump->entries++;
    if (dump->item.len >= ITEM_BYTES)
        return dump_end_item(dump);
    return !dump->failed;
}

bool dump_all(struct dump *dump)
{
    bool ok = true;
    for (dump->part = 0; ok && dump->part < PART_COUNT; dump->part++)
        ok = TABLE[dump->part].dump(dump) && dump_end_item(dump);
    buf_fini(&dump->item);
    return ok;
}

bool load_item(void *context, const struct item *item, struct error *error)
{
    struct load *load = context;
    assert(item->part < PART_COUNT);
    load->error = error;
    return TABLE[item->part].load(load, item->bytes);
}

bool load_damaged(const struct load *load)
{
    return error_set(load->error, "the backup is damaged; use another");
}

bool is_part_file(const char *name)
{
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    for (enum part part = 0; part < PART_COUNT; part++) {
        for (struct span rest = span_of(TABLE[part].files); rest.len;) {
            const struct span file = span_cut(&rest, ' ');
            for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
                char pattern[NAME_MAX];
                snprintf(pattern, sizeof pattern, "%.*s%s", SPAN_ARG(file), suffixes[i]);
                if (fnmatch(pattern, name, 0) == 0)
                    return true;
            }
        }
    }
    return false;
}
