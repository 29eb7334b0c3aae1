/* Any bytes are safe to check as a backup, and as an item of any part. An item that is written reads back. */
#include <assert.h>
#include <stdlib.h>

#include "backup/file.h"
#include "fuzz.h"

static bool read_file(struct span bytes, struct item_sink sink)
{
    struct backup_file file = {.stream = fmemopen((void *)bytes.ptr, bytes.len, "rb"), .name = "input"};
    const bool ok = backup_file_read(&file, sink, &(struct error){""});
    fclose(file.stream);
    return ok;
}

static bool compare(void *context, const struct item *item, struct error *error)
{
    const struct item *written = context;
    (void)error;
    return item->part == written->part && span_equal(item->bytes, written->bytes);
}

static void write_and_read(struct item *item)
{
    char *bytes = NULL;
    size_t len = 0;
    struct error error;
    struct backup_file file = {.stream = open_memstream(&bytes, &len), .name = "output"};
    const bool written = backup_file_begin(&file, &error) && backup_file_put(&file, item, &error) &&
                         backup_file_end(&file, &error);
    fclose(file.stream);
    const bool read = read_file((struct span){bytes, len}, (struct item_sink){compare, item});
    const bool read_cut = read_file((struct span){bytes, len - 1}, (struct item_sink){compare, item});
    assert(written && read && !read_cut);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const struct span bytes = {(const char *)data, size};
    read_file(bytes, (struct item_sink){load_item, &(struct load){0}});
    struct item item = {.part = data[0] % PART_COUNT, .bytes = span_skip(bytes, 1)};
    load_item(&(struct load){0}, &item, &(struct error){""});
    write_and_read(&item);
    return 0;
}
