/* A growing run of bytes; all zeroes is an empty one. When memory runs out it drops what is added and sets
 * `failed`, so a writer adds freely and checks once at the end. */
#pragma once

#include "base/macros.h"
#include "base/span.h"

struct buf {
    char *ptr;
    size_t len;
    size_t cap;
    bool failed;
    bool fixed; /* `ptr` is its maker's storage, so it cannot grow and is not for buf_fini */
};

/* How much this thread's buffers have grown. Whoever watches it also clears it. */
extern _Thread_local size_t buf_growth;

void buf_fini(struct buf *buf);
bool buf_grow(struct buf *buf, size_t extra);

/* Room for `extra` bytes past the end, or NULL. The caller writes there and advances `len`. */
static inline char *buf_reserve(struct buf *buf, size_t extra)
{
    return buf->cap - buf->len > extra || buf_grow(buf, extra) ? buf->ptr + buf->len : NULL;
}

static inline void buf_add(struct buf *buf, struct span bytes)
{
    char *end = bytes.len ? buf_reserve(buf, bytes.len) : NULL;
    if (end) {
        memcpy(end, bytes.ptr, bytes.len);
        buf->len += bytes.len;
    }
}

static inline void buf_add_char(struct buf *buf, char c)
{
    buf_add(buf, (struct span){&c, 1});
}

static inline struct span buf_span(const struct buf *buf)
{
    return (struct span){buf->ptr, buf->len};
}

/* Empties the buffer and keeps its memory. */
static inline void buf_clear(struct buf *buf)
{
    buf->len = 0;
    buf->failed = false;
}

void buf_add_u64(struct buf *buf, uint64_t value);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* Drops the first `count` bytes. */
void buf_consume(struct buf *buf, size_t count);

/* The contents as a C string, good until the next change; "" after a failure. */
const char *buf_text(struct buf *buf);

enum { U64_DIGITS = 20 };

/* Writes `value` in decimal at `out`, which has room for U64_DIGITS, and returns the end. */
char *put_u64(char *out, uint64_t value);

/* Copies `bytes` to `out`, which has room, and returns the end. */
static inline char *put_span(char *out, struct span bytes)
{
    return bytes.len ? mempcpy(out, bytes.ptr, bytes.len) : out;
}
