/* However frames are split, their parts make them up again, and a head that is written reads the same. The
 * first byte says how long the pieces are. */
#include "fuzz.h"

#include <assert.h>

#include "base/buf.h"
#include "http/websocket.h"

static void check_head(uint64_t len)
{
    uint8_t room[WEBSOCKET_HEAD_MAX];
    struct websocket_reader reader = {0};
    struct websocket_part part;
    struct span head = websocket_head(room, 1, len);
    const bool is_read = websocket_next(&reader, &head, &part);
    assert(is_read && head.len == 0 && reader.left == len && part.is_fragment);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const struct span sent = {(const char *)data + 1, size - 1};
    const size_t step = data[0] + 1U;
    struct websocket_reader reader = {0};
    struct buf again = {0};
    for (struct span rest = sent; rest.len; rest = span_skip(rest, MIN(step, rest.len))) {
        struct websocket_part part;
        for (struct span piece = span_take(rest, step); websocket_next(&reader, &piece, &part);) {
            buf_add(&again, part.head);
            buf_add(&again, part.payload);
            check_head(MIN(reader.left, INT64_MAX));
        }
    }
    buf_add(&again, (struct span){(const char *)reader.head, reader.head_len});
    assert(again.ptr && span_equal(buf_span(&again), sent));
    buf_fini(&again);
    return 0;
}
