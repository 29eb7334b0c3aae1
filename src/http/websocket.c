#include "http/websocket.h"

#include <limits.h>
#include <sys/param.h>

enum { RESERVED = 0x70, MASKED = 0x80, MASK_BYTES = 4, LENGTH = 0x7f, LENGTH_IN_2 = 126, LENGTH_IN_8 = 127 };
enum { HEAD_MIN = 2 };

static size_t head_length(uint8_t second)
{
    const uint8_t length = second & LENGTH;
    if (length == LENGTH_IN_8)
        return WEBSOCKET_HEAD_MAX;
    return length == LENGTH_IN_2 ? HEAD_MIN + sizeof(uint16_t) : HEAD_MIN;
}

/* False while the head is incomplete. A mask, which no server should send, counts as payload. */
static bool read_head(struct websocket_reader *reader, struct span *rest, struct span *whole)
{
    uint8_t *head = reader->head;
    while (reader->head_len < HEAD_MIN || reader->head_len < head_length(head[1])) {
        if (rest->len == 0)
            return false;
        head[reader->head_len++] = (uint8_t)rest->ptr[0];
        *rest = span_skip(*rest, 1);
    }
    uint64_t length = reader->head_len == HEAD_MIN ? head[1] & LENGTH : 0;
    for (size_t at = HEAD_MIN; at < reader->head_len; at++)
        length = length << CHAR_BIT | head[at];
    reader->left = MIN(length, INT64_MAX) + (head[1] & MASKED ? MASK_BYTES : 0);
    *whole = (struct span){(const char *)head, reader->head_len};
    reader->head_len = 0;
    return true;
}

bool websocket_next(struct websocket_reader *reader, struct span *rest, struct websocket_part *part)
{
    *part = (struct websocket_part){0};
    if (rest->len == 0 || (reader->left == 0 && !read_head(reader, rest, &part->head)))
        return false;
    part->payload = span_take(*rest, MIN(reader->left, rest->len));
    *rest = span_skip(*rest, part->payload.len);
    reader->left -= part->payload.len;
    part->ends_frame = reader->left == 0;
    part->flags = reader->head[0];
    const bool is_plain_data = !(part->flags & (RESERVED | WEBSOCKET_CONTROL)) && !(reader->head[1] & MASKED);
    const bool is_whole = (part->flags & WEBSOCKET_FINAL) && (part->flags & WEBSOCKET_OPCODE);
    part->is_fragment = is_plain_data && !is_whole;
    return true;
}

struct span websocket_head(uint8_t room[WEBSOCKET_HEAD_MAX], uint8_t flags, uint64_t payload_len)
{
    room[0] = flags;
    room[1] = payload_len > UINT16_MAX ? LENGTH_IN_8 : (uint8_t)MIN(payload_len, LENGTH_IN_2);
    const size_t len = head_length(room[1]);
    for (size_t at = len; at > HEAD_MIN; payload_len >>= CHAR_BIT)
        room[--at] = (uint8_t)payload_len;
    return (struct span){(const char *)room, len};
}
