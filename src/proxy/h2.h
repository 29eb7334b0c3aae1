/* HTTP/2 on nghttp2: what its downstream side and its upstream side have in common.
 *
 * nghttp2's callbacks only store what arrives, and a task for each stream then hands it on. So nghttp2 is
 * never re-entered, and a stream that is reset as soon as it is opened costs no exchange. Heads are stored as
 * HTTP/1 text and read by the HTTP/1 parser, so that one set of rules judges every protocol. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/hash.h"
#include "proxy/h2_rules.h"
#include "proxy/internal.h"
#include "proxy/protocol.h"

enum { H2_MOST_STREAMS = 128, H2_STREAM_WINDOW = 128 << 10 };

struct h2_stream;
struct h2_session;

/* A stream's hooks are called from its task. */
struct h2_role {
    bool is_server;
    /* Returns how much of `heads` it used. */
    size_t (*head)(struct h2_stream *stream, struct span heads);
    bool (*wants_body)(struct exchange *exchange);
    void (*body)(struct exchange *exchange, struct span piece);
    void (*end)(struct h2_stream *stream, struct span trailers);
    void (*drained)(struct exchange *exchange);
    /* It closed with its exchange still there. The hook must let go of that. */
    void (*broken)(struct h2_stream *stream);
    void (*expired)(struct h2_stream *stream);
    /* The session got its first stream, or lost its last. */
    void (*occupied)(struct h2_session *session);
    /* The peer answered a ping. May be NULL. */
    void (*echoed)(struct h2_session *session);
};

/* All that one nghttp2 session has allocated. See h2_memory.c. */
struct h2_memory {
    struct h2_spares *spares;
    struct list blocks;
    bool failed;
};

nghttp2_mem h2_memory_init(struct h2_memory *memory, struct h2_spares *spares);
void h2_memory_fini(struct h2_memory *memory);

/* As malloc and free, for a struct h2_memory. A failure also ends its session. */
void *h2_allocate(size_t size, void *context);
void h2_release(void *bytes, void *context);

/* As malloc and free, for what may outlive its session. */
void *h2_block_new(struct h2_spares *spares, size_t size);
void h2_block_free(struct h2_spares *spares, void *bytes);

struct h2_session {
    nghttp2_session *nghttp2;
    struct h2_memory memory;
    const struct h2_role *role;
    struct proxy *proxy;
    struct stream *transport;
    struct task send;
    struct list streams;
    struct h2_stream *latest; /* that was looked up, or NULL */
    uint32_t stream_count;
    bool broken;             /* nghttp2 has failed, and may only be freed */
    uint64_t resets_paid_ms; /* each reset by the peer moves this RESET_COST_MS later */
    uint32_t resets;         /* streams that either side has cut short */
    bool on_trial; /* it was sent a head that may make the server close it, and no answer has come */

    /* The block of headers that is arriving. */
    struct buf method, path, authority, cookies;
    size_t head_bytes;
    uint32_t head_fragments;
    bool head_started; /* the first line of a request or of a final response has been written */
};

/* It lasts until it has closed and has no exchange. */
struct h2_stream {
    const struct h2_role *role;
    struct proxy *proxy;
    struct h2_session *session; /* NULL once closed */
    struct exchange *exchange;
    struct list link;
    struct task step;
    struct deadline deadline;
    uint32_t idle_ms;
    int32_t id;
    uint32_t error; /* the code that it closed with */
    struct buf heads, in, in_trailers, out, out_trailers;
    /* A bit for each name that a peer kept out of its compression table, as the next hop must (RFC
     * 7541 6.2.3). Names may share a bit, which costs only some compression. */
    uint64_t never_indexed;
    size_t heads_ready; /* bytes of `heads` that are whole */
    bool has_head;      /* the request's, or the final response's, has arrived */
    bool too_large;     /* a head or the trailers */
    struct h2_rules rules;
    bool malformed; /* so it has been reset, and takes no more input */
    bool in_ended, end_told, out_ended;
    bool waiting; /* nghttp2 waits to hear of more output */
    bool was_congested;
    bool head_sent, end_sent, reset_here;
    bool cut_off;           /* its connection died */
    struct holding holding; /* the downstream side's */
    /* The upstream side's. */
    uint64_t body_bytes; /* handed on */
    uint32_t place;      /* how many streams its connection had with it, as it began */
    uint8_t interims;
    bool reads_on; /* the server may still read the request, so the response ends only with the stream */
};

/* False without memory. `transport` must last until h2_session_fini. */
bool h2_session_init(struct h2_session *session, const struct h2_role *role, struct proxy *proxy,
                     struct stream *transport);
void h2_session_fini(struct h2_session *session);

/* NULL if it has closed. */
struct h2_stream *h2_session_stream(struct h2_session *session, int32_t id);

/* For the `input` event of its stream. */
size_t h2_session_input(struct h2_session *session, struct span bytes);

/* Send what nghttp2 has queued. h2_session_send does it now, so it is not for nghttp2's callbacks.
 * h2_session_wake does it later in this turn of the loop. */
void h2_session_send(struct h2_session *session);
void h2_session_wake(struct h2_session *session);

/* Breaks off every stream, says GOAWAY with `code` and closes. */
void h2_session_end(struct h2_session *session, uint32_t code);

/* The callbacks store a block of headers as it arrives. _end completes it, and _forget drops it. */
void h2_head_callbacks(nghttp2_session_callbacks *callbacks);
void h2_head_end(struct h2_session *session, struct h2_stream *stream);
void h2_head_forget(struct h2_session *session);

/* A name's bit in `never_indexed`. */
static inline uint64_t h2_name_bit(struct span name)
{
    return UINT64_C(1) << hash_span(name, 0) % 64;
}

/* Name-value pairs for nghttp2 from lines, in which a name may start with a colon; none without memory. The
 * array is good until the next call. Its text is released when nghttp2 is done with the frame, or by the
 * caller if nghttp2 does not take it. */
struct h2_pairs {
    nghttp2_nv *at;
    size_t count;
};
struct h2_pairs h2_pairs_of(const struct h2_stream *stream, struct buf *lines);
void h2_pairs_release(struct h2_session *session, const nghttp2_nv *pairs);

/* NULL without memory. */
struct h2_stream *h2_stream_new(struct h2_session *session, uint32_t idle_ms);
void h2_stream_closed(struct h2_stream *stream, uint32_t error);
/* Resets the stream unless it is `well_formed`. Returns whether it still takes input. */
bool h2_stream_require(struct h2_stream *stream, bool well_formed);
void h2_stream_wake(struct h2_stream *stream);
void h2_stream_progress(struct h2_stream *stream);
void h2_stream_frame_sent(struct h2_stream *stream, bool last);
void h2_stream_store(struct h2_stream *stream, struct buf *buf, struct span bytes);

void h2_stream_measure(const struct h2_stream *stream, struct census_entry *entry);

/* What nghttp2 reads its output through. */
extern const nghttp2_data_provider h2_stream_provider;
void h2_stream_send(struct h2_stream *stream, struct span piece);
void h2_stream_send_end(struct h2_stream *stream, struct span trailers);
bool h2_stream_congested(struct h2_stream *stream);

/* Whether its input is known to hold a head and nothing else. */
static inline bool h2_stream_bodiless(const struct h2_stream *stream)
{
    return stream->in_ended && !stream->in.len && !stream->in_trailers.len;
}

/* Both forget the exchange. The second also resets the stream. */
void h2_stream_let_go(struct h2_stream *stream);
void h2_stream_reset(struct h2_stream *stream, uint32_t code);
