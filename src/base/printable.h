/* Any bytes as text that is safe to store and show. */
#pragma once

#include "base/buf.h"

/* Adds `bytes` as valid UTF-8. Other bytes, and characters that steer a terminal or reorder text, become %XX.
 */
void text_add_printable(struct buf *out, struct span bytes);

/* The same at `end`, which has room for three times the bytes. Returns the new end. */
char *put_printable(char *end, struct span bytes);

/* Adds `bytes` as one word of visible ASCII. Other bytes, and %, become %xx. */
void text_add_escaped(struct buf *out, struct span bytes);

bool text_is_utf8(struct span text);

/* As span_take, but it ends before a UTF-8 character that would not fit whole. */
struct span text_take(struct span text, size_t most);
