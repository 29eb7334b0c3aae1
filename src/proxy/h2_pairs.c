/* Lines of fields to the name-value pairs that nghttp2 sends. The lines are copied once, and nghttp2 is told
 * to copy no name or value. */
#include <endian.h>

#include "proxy/h2.h"

/* Every so many streams, even a value that changes each time goes into the compression table. The others
 * then refer to its name there. */
enum { NAME_REFRESH_STREAMS = 256 };

/* Copies a name in lower case, and returns its length. It takes eight bytes at a time, so that many must
 * follow the colon. Adding to seven bits of a byte carries into its top bit, and never into the next byte. */
static size_t copy_name(char *to, const char *from)
{
    const uint64_t ones = UINT64_MAX / 255, tops = ones * 128;
    for (size_t at = 0;; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, from + at, sizeof word);
        word = le64toh(word);
        const uint64_t low = word & ~tops;
        const uint64_t colons = ~((low ^ ones * ':') + ones * 127) & tops;
        const uint64_t capitals = (low + ones * (128 - 'A')) & ~(low + ones * (127 - 'Z')) & tops;
        const uint64_t before_colon = (colons - 1) & ~colons;
        word = htole64(word | (capitals & before_colon) >> 2);
        memcpy(to + at, &word, sizeof word);
        if (colons)
            return at + (size_t)__builtin_ctzll(colons) / 8;
    }
}

/* Values that differ in each response would only push useful ones out of the compression table. */
static bool changes_each_time(struct span name)
{
    return span_equal(name, SPAN("x-ratelimit-remaining")) || span_equal(name, SPAN("ratelimit"));
}

static bool may_index(const struct h2_stream *stream, struct span name)
{
    if (stream->never_indexed && (stream->never_indexed & h2_name_bit(name)))
        return false;
    return !changes_each_time(name) || stream->id / 2 % NAME_REFRESH_STREAMS == 0;
}

/* The pair views `copy`. It is measured in the original `line`, since reading what has just been written
 * stalls the processor. */
static nghttp2_nv pair_of(struct span line, char *copy)
{
    const size_t pseudo = line.ptr[0] == ':';
    const size_t name_len = MIN(pseudo + copy_name(copy + pseudo, line.ptr + pseudo), line.len);
    line.len -= line.len > name_len && line.ptr[line.len - 1] == '\r';
    const struct span value = span_trim(span_skip(line, MIN(name_len + 1, line.len)));
    return (nghttp2_nv){(uint8_t *)copy, (uint8_t *)copy + (value.ptr - line.ptr), name_len, value.len,
                        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

__attribute__((flatten)) struct h2_pairs h2_pairs_of(const struct h2_stream *stream, struct buf *lines)
{
    const struct span padding = SPAN("::::::::::");
    struct buf *pairs = &stream->proxy->pairs;
    char *end = buf_reserve(lines, padding.len);
    char *copy = lines->failed ? NULL : h2_allocate(lines->len + padding.len, &stream->session->memory);
    if (!copy)
        return (struct h2_pairs){0};
    assert(lines->len > 0);
    put_span(end, padding);
    put_span(copy, buf_span(lines));
    buf_clear(pairs);
    for (struct span rest = buf_span(lines); rest.len;) {
        nghttp2_nv *pair = (void *)buf_reserve(pairs, sizeof *pair);
        if (!pair) {
            h2_release(copy, &stream->session->memory);
            return (struct h2_pairs){0};
        }
        pairs->len += sizeof *pair;
        const struct span line = span_cut(&rest, '\n');
        *pair = pair_of(line, copy + (line.ptr - lines->ptr));
        if (!may_index(stream, (struct span){(const char *)pair->name, pair->namelen}))
            pair->flags |= NGHTTP2_NV_FLAG_NO_INDEX;
    }
    return (struct h2_pairs){(nghttp2_nv *)(void *)pairs->ptr, pairs->len / sizeof(nghttp2_nv)};
}

void h2_pairs_release(struct h2_session *session, const nghttp2_nv *pairs)
{
    if (pairs)
        h2_release(pairs[0].name, &session->memory);
}
