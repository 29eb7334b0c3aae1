#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALLEST = 256 };

_Thread_local size_t buf_growth;

void buf_fini(struct buf *buf)
{
    free(buf->ptr);
    *buf = (struct buf){0};
}

bool buf_grow(struct buf *buf, size_t extra)
{
    const size_t cap = MAX(MAX(buf->cap * 2, buf->len + extra + 1), SMALLEST);
    char *grown = !buf->fixed && extra < SIZE_MAX / 4 ? realloc(buf->ptr, cap) : NULL;
    if (!grown) {
        buf->failed = true;
        return false;
    }
    buf_growth += cap - buf->cap;
    buf->ptr = grown;
    buf->cap = cap;
    return true;
}

static const char digit_pairs[] =
    "00010203040506070809101112131415161718192021222324252627282930313233343536373839"
    "40414243444546474849505152535455565758596061626364656667686970717273747576777879"
    "8081828384858687888990919293949596979899";

/* A value of n bits has n * log10(2) digits or one more, and 1233 / 4096 is that logarithm. */
static unsigned count_digits(uint64_t value)
{
    static const uint64_t powers[U64_DIGITS] = {0,    1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                                1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};
    const unsigned fewest = (64 - (unsigned)__builtin_clzll(value | 1)) * 1233 / 4096;
    return fewest + (value >= powers[fewest]);
}

/* Every response has about ten numbers, so this takes two digits at a step. */
char *put_u64(char *out, uint64_t value)
{
    char *end = out + count_digits(value);
    char *digit = end;
    for (; value >= 100; value /= 100)
        memcpy(digit -= 2, digit_pairs + value % 100 * 2, 2);
    if (value >= 10)
        memcpy(out, digit_pairs + value * 2, 2);
    else
        *out = (char)('0' + value);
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
