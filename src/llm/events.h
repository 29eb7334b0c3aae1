/* Follows server-sent events (WHATWG HTML, 9.2.6) that arrive in pieces, and can edit them on their way. */
#pragma once

#include "base/buf.h"

/* A longer event passes as it is. */
enum { EVENT_HELD_MAX = 256 << 10 };

/* Offsets in an event. */
struct event_cut {
    uint64_t from, to;
};

#define EVENT_CUT_ALL ((struct event_cut){0, UINT64_MAX})

struct event_stream;

struct event_hooks {
    /* Part of a `data` line's value, which begins at `offset` in its event. */
    void (*data)(struct event_stream *stream, struct span part, uint64_t offset);
    /* The event is complete. Returns the bytes to leave out of it. */
    struct event_cut (*end)(struct event_stream *stream);
};

/* Starts as zeroes and `hooks`. */
struct event_stream {
    const struct event_hooks *hooks;
    uint64_t offset;  /* in the event */
    uint8_t matched;  /* bytes of "data:" at the start of this line */
    bool is_other;    /* this line is no data */
    bool after_cr;    /* so an LF ends no other line */
    bool was_dropped; /* the event that has just ended */
    struct buf held;  /* the event so far, while editing */
};

/* Reads no further than the end of an event, and returns how many bytes that was. Unless `edited` is NULL,
 * the event is added to it as soon as it is complete. */
size_t event_stream_add(struct event_stream *stream, struct span piece, struct buf *edited);

/* Whether the next byte begins an event. A whole event may then go past the stream. */
static inline bool event_stream_is_between(const struct event_stream *stream)
{
    return stream->offset == 0 && !stream->after_cr;
}

/* Appends an event without the bytes of `cut`. */
static inline void event_put(struct buf *edited, struct span event, struct event_cut cut)
{
    buf_add(edited, span_take(event, cut.from));
    buf_add(edited, span_skip(event, MIN(cut.to, event.len)));
}

/* Ends an event that the stream left open. */
void event_stream_end(struct event_stream *stream, struct buf *edited);

void event_stream_fini(struct event_stream *stream);
