#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALLEST = 256 };

void buf_fini(struct buf *buf)
{
    free(buf->ptr);
    *buf = (struct buf){0};
}

bool buf_grow(struct buf *buf, size_t extra)
{
    const size_t cap = MAX(MAX(buf->cap * 2, buf->len + extra + 1), SMALLEST);
    char *grown = extra < SIZE_MAX / 4 ? realloc(buf->ptr, cap) : NULL;
    if (!grown) {
        buf->failed = true;
        return false;
    }
    buf->ptr = grown;
    buf->cap = cap;
    return true;
}

char *put_u64(char *out, uint64_t value)
{
    char *end = out + 1;
    for (uint64_t rest = value; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > out; value /= 10)
        *--digit = (char)('0' + value % 10);
    return end;
}

void buf_add_u64(struct buf *buf, uint64_t value)
{
    char *end = buf_reserve(buf, U64_DIGITS);
    if (end)
        buf->len = (size_t)(put_u64(end, value) - buf->ptr);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    const int len = vasprintf(&text, format, args);
    va_end(args);
    if (len < 0) {
        buf->failed = true;
        return;
    }
    buf_add(buf, (struct span){text, (size_t)len});
    free(text);
}

void buf_consume(struct buf *buf, size_t count)
{
    buf->len -= count;
    if (buf->len && count)
        memmove(buf->ptr, buf->ptr + count, buf->len);
}

const char *buf_text(struct buf *buf)
{
    if (!buf_reserve(buf, 0) || buf->failed)
        return "";
    buf->ptr[buf->len] = '\0';
    return buf->ptr;
}
