/* A message head that owns its text. All zeroes is an empty one. */
#pragma once

#include <weir/client.h>

#include "http/message.h"

enum { HEADER_BLOCK_MOST_BYTES = 256 << 10 };

struct header_block {
    struct buf text; /* lines of fields; a response's come between its status line and an empty line */
    struct http_head head;
};

/* Makes `head` view `text`, after each change to it. Lines that are no field are passed over. False without
 * memory. */
bool header_block_index(struct header_block *headers);

/* Replaces `to` with this text, indexed. */
bool header_block_assign(struct header_block *to, struct span text);

/* The status line, with its line end. */
struct span header_block_status_line(const struct header_block *headers);

void header_block_fini(struct header_block *headers);
