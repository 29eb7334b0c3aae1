/* A journal file is a run of frames, each one snapshot behind a header of eight-byte fields:
 *
 *     "WEIRBUDG", version, seed, steady time, wall time, length, checksum of the snapshot, checksum of these
 *
 * Every frame stands alone, so damage costs only the frames that it touches. */
#pragma once

#include <weir/limiter.h>

#include "base/buf.h"

enum { FRAME_VERSION = 2, FRAME_HEADER_SIZE = 64 };

struct frame {
    uint64_t seed;
    struct weir_time written;
    uint64_t start, len; /* of the snapshot, in the file */
    uint64_t checksum;
};

/* Empties `out` and leaves room for a header. The snapshot is added next. */
void frame_begin(struct buf *out);
void frame_end(struct buf *out, uint64_t seed, struct weir_time now);

/* The size at which a file that is `size` long after a whole copy is worth compacting. */
static inline uint64_t frames_compact_at(uint64_t size)
{
    return MAX(4 * size, size + (16 << 20));
}

struct frame_reader {
    int fd;
    uint64_t size;
    uint64_t offset;
    bool damaged; /* something was skipped or could not be read */
    bool newer;   /* a later version wrote some of it */
};

/* `fd` stays the caller's. If it is -1 or unusable, this is false with errno set, and finds no frame. */
bool frame_reader_init(struct frame_reader *reader, int fd);

/* Finds the next whole frame with a sound header. One that the file's end cuts short is what a killed process
 * leaves, and is no damage. */
bool frame_next(struct frame_reader *reader, struct frame *frame);

/* Reads a frame's snapshot into `out`. False if it is damaged. */
bool frame_read(struct frame_reader *reader, const struct frame *frame, struct buf *out);
