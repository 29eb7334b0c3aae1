#include "backup/file.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>

#define MAGIC UINT64_C(0x4b43414252494557) /* "WEIRBACK" */

enum { VERSION = 1, READ_STEP = 1 << 16 };

/* The file, each item and the end all start with two numbers. */
struct pair {
    uint64_t first, second;
};

static bool write_bytes(struct backup_file *file, struct span bytes, struct error *error)
{
    digester_add(&file->digester, bytes);
    if (fwrite(bytes.ptr, 1, bytes.len, file->stream) == bytes.len && fflush(file->stream) == 0)
        return true;
    return error_set(error, "cannot write %s: %s", file->name, strerror(errno));
}

static bool write_pair(struct backup_file *file, uint64_t first, uint64_t second, struct error *error)
{
    const struct pair pair = {htole64(first), htole64(second)};
    return write_bytes(file, (struct span){(const char *)&pair, sizeof pair}, error);
}

bool backup_file_begin(struct backup_file *file, struct error *error)
{
    digester_init(&file->digester);
    return write_pair(file, MAGIC, VERSION, error);
}

bool backup_file_put(void *context, const struct item *item, struct error *error)
{
    return write_pair(context, 1 + item->part, item->bytes.len, error) &&
           write_bytes(context, item->bytes, error);
}

bool backup_file_end(struct backup_file *file, struct error *error)
{
    if (!write_pair(file, 0, 0, error))
        return false;
    const struct digest digest = digester_end(&file->digester);
    digester_init(&file->digester);
    return write_bytes(file, digest_span(&digest), error);
}

static bool read_bytes(struct backup_file *file, void *out, size_t len, struct error *error)
{
    if (fread(out, 1, len, file->stream) == len) {
        digester_add(&file->digester, (struct span){out, len});
        return true;
    }
    if (ferror(file->stream))
        return error_set(error, "cannot read %s: %s", file->name, strerror(errno));
    return error_set(error, "%s is truncated or damaged: it ends too soon; use another backup", file->name);
}

static bool read_pair(struct backup_file *file, struct pair *pair, struct error *error)
{
    const bool ok = read_bytes(file, pair, sizeof *pair, error);
    *pair = (struct pair){le64toh(pair->first), le64toh(pair->second)};
    return ok;
}

bool backup_file_peek(FILE *stream, bool *has_keys)
{
    struct pair pairs[2] = {0};
    const size_t count = fread(pairs, sizeof *pairs, COUNT_OF(pairs), stream);
    *has_keys = le64toh(pairs[1].first) == 1 + PART_keys;
    return count && le64toh(pairs[0].first) == MAGIC;
}

static bool read_start(struct backup_file *file, struct error *error)
{
    struct pair start = {0};
    digester_init(&file->digester);
    const bool is_whole = read_pair(file, &start, error);
    if (start.first != MAGIC && !ferror(file->stream))
        return error_set(error, "%s is not a backup made by weir backup, or has been compressed since",
                         file->name);
    if (is_whole && start.second > VERSION)
        return error_set(error,
                         "%s has format %" PRIu64 ", and this version of Weir reads up to format %d; "
                         "restore it with the newer version that wrote it",
                         file->name, start.second, VERSION);
    return is_whole;
}

/* In steps, so that a damaged length takes no more memory than the file has bytes. */
static bool read_item(struct backup_file *file, uint64_t len, struct buf *bytes, struct error *error)
{
    for (buf_clear(bytes); bytes->len < len;) {
        const size_t step = MIN(len - bytes->len, READ_STEP);
        char *room = buf_reserve(bytes, step);
        if (!room)
            return error_set(error, "out of memory");
        if (!read_bytes(file, room, step, error))
            return false;
        bytes->len += step;
    }
    return true;
}

static bool damaged(const struct backup_file *file, const char *how, struct error *error)
{
    return error_set(error, "%s is damaged: %s; use another backup", file->name, how);
}

static bool read_items(struct backup_file *file, struct item_sink sink, struct buf *bytes,
                       struct error *error)
{
    for (struct pair head = {0}; read_pair(file, &head, error);) {
        if (head.first == 0)
            return true;
        if (head.first > PART_COUNT)
            return damaged(file, "it has an unknown kind of data", error);
        if (!read_item(file, head.second, bytes, error))
            return false;
        const struct item item = {.part = (enum part)(head.first - 1), .bytes = buf_span(bytes)};
        if (!sink.put(sink.context, &item, error))
            return false;
    }
    return false;
}

static bool read_end(struct backup_file *file, struct error *error)
{
    const struct digest expected = digester_end(&file->digester);
    struct digest found;
    digester_init(&file->digester);
    if (!read_bytes(file, &found, sizeof found, error))
        return false;
    if (!digest_equal(&found, &expected))
        return damaged(file, "its checksum is wrong", error);
    return fgetc(file->stream) == EOF || damaged(file, "other bytes follow its end", error);
}

bool backup_file_read(struct backup_file *file, struct item_sink sink, struct error *error)
{
    struct buf bytes = {0};
    const bool ok = read_start(file, error) && read_items(file, sink, &bytes, error) && read_end(file, error);
    buf_fini(&bytes);
    return ok;
}
