/* Finds the frames in what a WebSocket's server sends (RFC 6455 5.2), as it arrives in pieces. */
#pragma once

#include "base/span.h"

enum { WEBSOCKET_HEAD_MAX = 10, WEBSOCKET_FINAL = 0x80, WEBSOCKET_CONTROL = 0x08, WEBSOCKET_OPCODE = 0x0f };

/* Starts as zeroes. */
struct websocket_reader {
    uint64_t left; /* of the frame's payload */
    size_t head_len;
    uint8_t head[WEBSOCKET_HEAD_MAX];
};

struct websocket_part {
    struct span head; /* of the frame, in its first part only; good until the next call */
    struct span payload;
    uint8_t flags;    /* the frame's first byte */
    bool is_fragment; /* the frame is one of several of a message, which may be divided in any other way */
    bool ends_frame;
};

/* Takes the next part of a frame from `rest`. False once that is used up. */
bool websocket_next(struct websocket_reader *reader, struct span *rest, struct websocket_part *part);

/* Writes the head of a frame to `room`, and returns it. */
struct span websocket_head(uint8_t room[WEBSOCKET_HEAD_MAX], uint8_t flags, uint64_t payload_len);
