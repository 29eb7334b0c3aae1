/* Any bytes as text that is safe to store and show. */
#pragma once

#include "base/buf.h"

/* Adds `bytes` as valid UTF-8. Other bytes, and characters that steer a terminal or reorder text, become %XX.
 */
void text_add_printable(struct buf *out, struct span bytes);

/* Adds printable text between quotes, fit for JSON and for a Prometheus label. */
void text_add_quoted(struct buf *out, struct span printable);

/* The same at `end`, with room for three times the bytes, or for twice and the quotes. They return the new
 * end. */
char *put_printable(char *end, struct span bytes);
char *put_quoted(char *end, struct span printable);

/* As span_take, but it ends before a UTF-8 character that would not fit whole. */
struct span text_take(struct span text, size_t most);
