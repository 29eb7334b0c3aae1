#include "budgets/journal/frame.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "limiter/codec.h"

#define MAGIC SPAN("WEIRBUDG")

enum { CHECKED_SIZE = FRAME_HEADER_SIZE - 8, SEARCH_SIZE = 4096 };

void frame_begin(struct buf *out)
{
    static const char blank[FRAME_HEADER_SIZE];
    buf_clear(out);
    buf_add(out, (struct span){blank, sizeof blank});
}

void frame_end(struct buf *out, uint64_t seed, struct weir_time now)
{
    if (out->failed)
        return;
    const size_t end = out->len;
    const struct span snapshot = span_skip(buf_span(out), FRAME_HEADER_SIZE);
    const uint64_t fields[] = {FRAME_VERSION, seed,         now.steady_ns,
                               now.wall_ns,   snapshot.len, hash_span(snapshot, 0)};

    out->len = 0;
    buf_add(out, MAGIC);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        codec_put_fixed(out, fields[i]);
    codec_put_fixed(out, hash_span(buf_span(out), 0));
    out->len = end;
}

bool frame_reader_init(struct frame_reader *reader, int fd)
{
    struct stat status;
    const bool ok = fd >= 0 && fstat(fd, &status) == 0;
    *reader = (struct frame_reader){.fd = fd, .size = ok ? (uint64_t)status.st_size : 0};
    return ok;
}

static bool read_at(struct frame_reader *reader, char *out, size_t len, uint64_t offset)
{
    for (size_t done = 0; done < len;) {
        const ssize_t got = pread(reader->fd, out + done, len - done, (off_t)(offset + done));
        if (got <= 0) {
            reader->damaged = true;
            return false;
        }
        done += (size_t)got;
    }
    return true;
}

static bool parse_header(struct frame_reader *reader, struct span header, struct frame *frame)
{
    struct reader fields = {.rest = span_skip(header, MAGIC.len)};
    const uint64_t version = codec_get_fixed(&fields);
    frame->seed = codec_get_fixed(&fields);
    frame->written.steady_ns = codec_get_fixed(&fields);
    frame->written.wall_ns = codec_get_fixed(&fields);
    frame->start = reader->offset + FRAME_HEADER_SIZE;
    frame->len = codec_get_fixed(&fields);
    frame->checksum = codec_get_fixed(&fields);

    if (!span_starts(header, MAGIC) ||
        codec_get_fixed(&fields) != hash_span(span_take(header, CHECKED_SIZE), 0))
        return false;
    reader->newer |= version > FRAME_VERSION;
    return version >= 1 && version <= FRAME_VERSION; /* the first only lacks occupants */
}

/* Moves on by at least a byte, towards the next place where a frame could start. */
static void skip_damage(struct frame_reader *reader)
{
    char bytes[SEARCH_SIZE];
    reader->offset++;
    const size_t len = MIN(sizeof bytes, reader->size - reader->offset);
    const char *found =
        read_at(reader, bytes, len, reader->offset) ? memmem(bytes, len, MAGIC.ptr, MAGIC.len) : NULL;

    reader->damaged = true;
    reader->offset += found ? (size_t)(found - bytes) : len - MAGIC.len;
}

bool frame_next(struct frame_reader *reader, struct frame *frame)
{
    char header[FRAME_HEADER_SIZE];

    while (reader->size - reader->offset >= sizeof header) {
        if (!read_at(reader, header, sizeof header, reader->offset) ||
            !parse_header(reader, (struct span){header, sizeof header}, frame)) {
            skip_damage(reader);
            continue;
        }
        if (frame->len > reader->size - frame->start)
            return false;
        reader->offset = frame->start + frame->len;
        return true;
    }
    const struct span tail = {header, MIN(reader->size - reader->offset, MAGIC.len)};
    if (read_at(reader, header, tail.len, reader->offset) && !span_starts(MAGIC, tail))
        reader->damaged = true;
    return false;
}

bool frame_read(struct frame_reader *reader, const struct frame *frame, struct buf *out)
{
    buf_clear(out);
    char *bytes = buf_reserve(out, frame->len);
    if (bytes && read_at(reader, bytes, frame->len, frame->start)) {
        out->len = frame->len;
        if (hash_span(buf_span(out), 0) == frame->checksum)
            return true;
    }
    reader->damaged = true;
    return false;
}
