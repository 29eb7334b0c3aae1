/* Turns what callers sent into text that is safe to store and show. */
#pragma once

#include "base/printable.h"

/* Adds a path as printable text, without ;parameters, and with {id} for each segment that looks like an
 * identifier and has at least `shortest_id` bytes. Returns whether there was one. */
bool text_add_path(struct buf *out, struct span path, size_t shortest_id);

enum { TRACEPARENT_BYTES = 55 }; /* VERSION-TRACE_ID-PARENT_ID-FLAGS */

/* The trace id in a traceparent header; empty if that is not valid by W3C Trace Context 3.2. */
struct span text_trace_id(struct span traceparent);
