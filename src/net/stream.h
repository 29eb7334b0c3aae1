/* A connected socket on a loop. Input is offered until it is taken. Output is gathered, and leaves in one
 * write before the loop next waits. An idle stream holds no buffer.
 *
 * No event is called from within the functions here, and none but `closed` after a stream starts to close. */
#pragma once

#include "net/net.h"

struct stream;

struct stream_events {
    /* Returns how many bytes it took. The rest is offered again with the next input, or on stream_resume. */
    size_t (*input)(struct stream *stream, struct span bytes);
    /* No more input will come. `error` is 0 after an orderly end, and then writing still works. Some input
     * may not have been taken yet, so this is called again after each later `input`. */
    void (*ended)(struct stream *stream);
    /* All output has left since stream_congested returned true, or since stream_await_drained. */
    void (*drained)(struct stream *stream);
    /* The timeout passed. */
    void (*expired)(struct stream *stream);
    /* The stream's memory may be freed. */
    void (*closed)(struct stream *stream);
    /* The TLS handshake is done. May be NULL. */
    void (*secured)(struct stream *stream);
};

enum stream_state { STREAM_OPEN, STREAM_FLUSHING, STREAM_LINGERING, STREAM_CLOSED };

/* What each request touches comes first, and close together. */
struct stream {
    struct net *net;
    const struct stream_events *events; /* its owner may swap them */
    struct tls *tls;
    /* While its owner has this set, it gets the bytes from the socket first, and returns those that are for
     * TLS or `input`. To give up, it sets `error` and `ended`. */
    struct span (*preamble)(struct stream *stream, struct span bytes);
    uint64_t sent; /* bytes of output that may have left */
    int fd;
    int error; /* an errno */
    uint32_t idle_ms;
    uint32_t in_most; /* reading stops while `in` holds this much; at first STREAM_WINDOW */
    uint8_t state;    /* enum stream_state */
    uint8_t polling;  /* uv_poll_event */
    bool ended;
    bool blocked; /* the socket has no room for more */
    bool was_congested;
    bool shutting; /* send the end after the output */
    bool lingers;
    bool handshaking;
    bool unwatched, unread; /* see stream_accept */
    bool expects_silence;   /* for its owner to set */
    struct buf in, out;
    struct task flush, offer;
    struct deadline deadline;
    struct buf ciphertext; /* under TLS, what `out` has become */
    uint64_t linger_until_ms;
    union {
        uv_poll_t poll;
        struct deadline watch; /* while `unwatched` */
        uv_idle_t stand_in;    /* if it closes so, since only a handle gets a callback for that */
    };
};

/* Takes over a non-blocking socket. On failure it closes the socket, and no event follows. */
bool stream_open(struct stream *stream, struct net *net, int fd, const struct stream_events *events);

/* As stream_open, for a socket whose first bytes have probably arrived. It is read once before libuv watches
 * it. If `input` then sets `expects_silence`, the watch is put off for up to 50 ms. Watching takes six system
 * calls, which a short connection is thus spared. */
void stream_accept(struct stream *stream, struct net *net, int fd, const struct stream_events *events);

/* As stream_open, and takes over `tls` too; NULL is a failure. Output waits for the handshake. A server's
 * stream whose client does not speak TLS at all goes on without it, with `tls` NULL, so that it can be told.
 */
bool stream_open_tls(struct stream *stream, struct net *net, int fd, const struct stream_events *events,
                     struct tls *tls);

/* Why a stream that ended or expired was still handshaking, as constant text. */
const char *stream_handshake_failure(const struct stream *stream);

static inline bool stream_unsent(const struct stream *stream)
{
    return stream->out.len || stream->ciphertext.len;
}

/* The buffer to append output to. A failed append breaks the stream. */
struct buf *stream_output(struct stream *stream);

/* Appends; a large piece leaves at once, without a copy if the socket has room. */
void stream_write(struct stream *stream, struct span bytes);

/* Whether its writer should wait for `drained`. */
static inline bool stream_congested(struct stream *stream)
{
    const bool congested = stream->out.len >= stream->net->window;
    stream->was_congested |= congested;
    return congested;
}

/* Asks for `drained` once what is queued has left, however little that is. */
static inline void stream_await_drained(struct stream *stream)
{
    stream->was_congested = true;
    stream_output(stream);
}

/* Offers untaken input again, later in this turn of the loop. */
void stream_resume(struct stream *stream);

/* Whether the peer has closed. If `in` is full, the end has not been read, so this asks the kernel. */
bool stream_peer_closed(const struct stream *stream);

/* One timeout at a time: from now, or from the latest byte that moved either way. */
void stream_expire_in(struct stream *stream, uint32_t ms);
void stream_expire_idle(struct stream *stream, uint32_t ms);

/* Sends the end of the output after what is queued, and goes on reading. */
void stream_shutdown(struct stream *stream);

/* Closes once the output has left, or has stalled for `idle_ms`. With `linger` it first discards input for a
 * while, so that a peer that is still sending gets to read the output (RFC 9112 9.6). */
void stream_finish(struct stream *stream, uint32_t idle_ms, bool linger);

/* Closes now, and drops the output. */
void stream_close(struct stream *stream);

/* As stream_close, but with nothing unsent it first tries to end TLS with its alert (RFC 9112 9.8). */
void stream_hang_up(struct stream *stream);

/* Sends what output fits, and resets the connection so that the peer sees an error. */
void stream_reset(struct stream *stream);
