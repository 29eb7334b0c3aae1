#include "llm/events.h"

#include <assert.h>

#define DATA "data:"

/* An open stream keeps no more than this between events. */
enum { IDLE_ROOM = 2048 };

/* A line's end is looked for so far ahead, since a stream may have no LF at all. */
enum { LOOK_AHEAD = 1024 };

static void pass_held(struct event_stream *stream, struct event_cut cut, struct buf *edited)
{
    const struct span held = buf_span(&stream->held);
    assert(held.ptr || !held.len);
    edited->failed |= stream->held.failed;
    event_put(edited, held, cut);
    if (stream->held.cap > IDLE_ROOM)
        buf_fini(&stream->held);
    buf_clear(&stream->held);
}

static void take(struct event_stream *stream, struct span bytes, struct buf *edited)
{
    stream->offset += bytes.len;
    if (!edited)
        return;
    buf_add(&stream->held, bytes);
    if (stream->offset > EVENT_HELD_MAX)
        pass_held(stream, (struct event_cut){0}, edited);
}

void event_stream_end(struct event_stream *stream, struct buf *edited)
{
    struct event_cut cut = stream->hooks->end(stream);
    if (stream->offset > EVENT_HELD_MAX)
        cut = (struct event_cut){0};
    stream->was_dropped = cut.to == EVENT_CUT_ALL.to;
    stream->offset = 0;
    if (edited)
        pass_held(stream, cut, edited);
}

static void read_line(struct event_stream *stream, struct span part)
{
    size_t at = 0;
    for (; at < part.len && !stream->is_other && stream->matched < strlen(DATA); at++) {
        if (part.ptr[at] == DATA[stream->matched])
            stream->matched++;
        else
            stream->is_other = true;
    }
    if (stream->matched == strlen(DATA))
        stream->hooks->data(stream, span_skip(part, at), stream->offset + at);
}

static void end_line(struct event_stream *stream, struct buf *edited)
{
    const bool is_blank = !stream->matched && !stream->is_other;
    /* A comment before an event keeps the connection alive, so it must not wait for that event. */
    const bool is_comment = span_starts(buf_span(&stream->held), SPAN(":"));
    if (is_blank || is_comment)
        event_stream_end(stream, edited);
    stream->matched = 0;
    stream->is_other = false;
}

/* The LF of a CR LF goes where the CR went. */
static void take_line_feed(struct event_stream *stream, struct buf *edited)
{
    if (stream->offset)
        take(stream, SPAN("\n"), edited);
    else if (edited && !stream->was_dropped)
        buf_add_char(edited, '\n');
}

static size_t length_before(struct span text, char c)
{
    const char *found = memchr(text.ptr, c, text.len);
    return found ? (size_t)(found - text.ptr) : text.len;
}

/* Returns the bytes used: up to the end of a line at most. */
static size_t add_line(struct event_stream *stream, struct span text, struct buf *edited)
{
    struct span part = span_take(text, LOOK_AHEAD);
    part.len = length_before(part, '\n');
    part.len = length_before(part, '\r');
    const bool is_ended = part.len < MIN(text.len, LOOK_AHEAD);
    read_line(stream, part);
    take(stream, span_take(text, part.len + is_ended), edited);
    stream->after_cr = is_ended && text.ptr[part.len] == '\r';
    if (is_ended)
        end_line(stream, edited);
    return part.len + is_ended;
}

size_t event_stream_add(struct event_stream *stream, struct span piece, struct buf *edited)
{
    size_t used = 0;
    while (used < piece.len) {
        if (stream->after_cr && piece.ptr[used] == '\n') {
            stream->after_cr = false;
            take_line_feed(stream, edited);
            used++;
        } else if (used && stream->offset == 0) {
            break;
        } else {
            used += add_line(stream, span_skip(piece, used), edited);
        }
    }
    return used;
}

void event_stream_fini(struct event_stream *stream)
{
    buf_fini(&stream->held);
}
