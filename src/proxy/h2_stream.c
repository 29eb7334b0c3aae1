#include "proxy/h2.h"

/* How long a stream that nobody wants any more may take to end by itself. */
enum { UNWANTED_MS = 2000 };

static void stream_free(struct h2_stream *stream)
{
    struct net *net = stream->proxy->net;
    struct buf *bufs[] = {&stream->heads, &stream->in, &stream->in_trailers, &stream->out,
                          &stream->out_trailers};
    for (size_t i = 0; i < COUNT_OF(bufs); i++)
        if (bufs[i]->ptr)
            net_return(net, bufs[i]);
    deadline_clear(&stream->deadline, net);
    list_remove(&stream->step.link);
    list_remove(&stream->holding.link);
    h2_block_free(&stream->proxy->h2_spares, stream);
}

void h2_stream_wake(struct h2_stream *stream)
{
    task_queue(&stream->step, &stream->proxy->net->tasks);
}

void h2_stream_progress(struct h2_stream *stream)
{
    deadline_set(&stream->deadline, stream->proxy->net, stream->idle_ms);
}

void h2_stream_frame_sent(struct h2_stream *stream, bool last)
{
    stream->head_sent = true;
    stream->end_sent |= last;
    if (last && !stream->exchange && !stream->in_ended)
        deadline_set(&stream->deadline, stream->proxy->net, UNWANTED_MS);
}

void h2_stream_store(struct h2_stream *stream, struct buf *buf, struct span bytes)
{
    net_borrow(stream->proxy->net, buf);
    buf_add(buf, bytes);
}

void h2_stream_measure(const struct h2_stream *stream, struct census_entry *entry)
{
    entry->held[RESOURCE_BUFFERS] +=
        buf_held(&stream->in) + buf_held(&stream->in_trailers) + buf_held(&stream->out);
}

static void hand_on_heads(struct h2_stream *stream)
{
    while (stream->heads_ready) {
        const size_t used =
            stream->role->head(stream, span_take(buf_span(&stream->heads), stream->heads_ready));
        assert(used > 0 && used <= stream->heads_ready);
        stream->heads_ready -= used;
        buf_consume(&stream->heads, used);
    }
    if (!stream->heads.len)
        net_return(stream->proxy->net, &stream->heads);
}

/* Gives the exchange at least one piece of `in`, and returns how many bytes are done with. */
static size_t hand_on_pieces(struct h2_stream *stream)
{
    const uint32_t step = stream->role->is_server ? 0 : stream->exchange->response_step;
    struct span rest = buf_span(&stream->in);
    h2_stream_progress(stream);
    do {
        const struct span piece = step ? span_take(rest, step) : rest;
        rest = span_skip(rest, piece.len);
        stream->role->body(stream->exchange, piece);
    } while (rest.len && stream->exchange && stream->role->wants_body(stream->exchange));
    return stream->exchange ? stream->in.len - rest.len : stream->in.len;
}

/* A stream's window opens only as its input is taken, which is all the back-pressure that it needs.
 */
static void hand_on_body(struct h2_stream *stream)
{
    if (stream->exchange && !stream->role->wants_body(stream->exchange))
        return;
    if (stream->in.len) {
        const size_t taken = stream->exchange ? hand_on_pieces(stream) : stream->in.len;
        if (stream->session && !stream->in_ended) {
            nghttp2_session_consume_stream(stream->session->nghttp2, stream->id, taken);
            h2_session_wake(stream->session);
        }
        if (taken < stream->in.len) {
            buf_consume(&stream->in, taken);
            return;
        }
        net_return(stream->proxy->net, &stream->in);
    }
    if (!stream->exchange || !stream->in_ended || stream->end_told)
        return;
    if (!stream->reads_on || !stream->session) {
        stream->end_told = true;
        stream->role->end(stream, buf_span(&stream->in_trailers));
    } else if (!stream->in_trailers.len && !stream->too_large) {
        exchange_got_early_end(stream->exchange);
    }
}

static void run_step(struct task *task)
{
    struct h2_stream *stream = CONTAINER_OF(task, struct h2_stream, step);
    const bool out_of_memory = stream->heads.failed || stream->in.failed || stream->in_trailers.failed ||
                               stream->out.failed || stream->out_trailers.failed;
    /* An upstream's whole response is still good after its stream has closed; a client's request is not. */
    const bool whole = stream->in_ended && !stream->role->is_server;
    if (!out_of_memory && (stream->session || whole)) {
        hand_on_heads(stream);
        hand_on_body(stream);
    } else if (stream->exchange) {
        stream->role->broken(stream);
        assert(!stream->exchange);
    } else if (stream->session && !stream->reset_here) {
        h2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    }
    if (stream->exchange && stream->was_congested && !stream->out.len) {
        stream->was_congested = false;
        stream->role->drained(stream->exchange);
    }
    if (!stream->session && !stream->exchange)
        stream_free(stream);
}

static void on_expired(struct deadline *deadline)
{
    struct h2_stream *stream = CONTAINER_OF(deadline, struct h2_stream, deadline);
    struct h2_session *session = stream->session;
    if (stream->exchange)
        stream->role->expired(stream);
    else if (session && session->role->is_server && !stream->has_head) /* that blocks all other frames */
        h2_session_end(session, NGHTTP2_ENHANCE_YOUR_CALM);
    else if (session && stream->reset_here && session->transport->blocked) /* the reset is unread too */
        stream_reset(session->transport);
    else /* RFC 9113 8.1 lets a server end a request that it has answered */
        h2_stream_reset(stream, stream->end_sent ? NGHTTP2_NO_ERROR : NGHTTP2_CANCEL);
}

struct h2_stream *h2_stream_new(struct h2_session *session, uint32_t idle_ms)
{
    struct h2_stream *stream = h2_block_new(&session->proxy->h2_spares, sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct h2_stream){
        .role = session->role, .proxy = session->proxy, .session = session, .idle_ms = idle_ms};
    list_init(&stream->holding.link);
    task_init(&stream->step, run_step);
    deadline_init(&stream->deadline, on_expired);
    h2_stream_progress(stream);
    list_append(&session->streams, &stream->link);
    if (session->stream_count++ == 0)
        session->role->occupied(session);
    return stream;
}

bool h2_stream_require(struct h2_stream *stream, bool well_formed)
{
    if (!well_formed && !stream->malformed) {
        stream->malformed = true;
        nghttp2_submit_rst_stream(stream->session->nghttp2, NGHTTP2_FLAG_NONE, stream->id,
                                  NGHTTP2_PROTOCOL_ERROR);
    }
    return !stream->malformed;
}

void h2_stream_closed(struct h2_stream *stream, uint32_t error)
{
    struct h2_session *session = stream->session;
    assert(session && session->stream_count > 0);
    session->latest = NULL;
    stream->session = NULL;
    stream->error = error;
    list_remove(&stream->link);
    h2_stream_wake(stream);
    if (--session->stream_count == 0 && session->transport->state == STREAM_OPEN)
        session->role->occupied(session);
}

static ssize_t read_output(nghttp2_session *nghttp2, int32_t id, uint8_t *room, size_t len, uint32_t *flags,
                           nghttp2_data_source *source, void *context)
{
    struct h2_stream *stream = h2_session_stream(context, id);
    (void)source;
    if (!stream || stream->out.failed || stream->out_trailers.failed)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    stream->waiting = !stream->out.len && !stream->out_ended;
    if (stream->waiting)
        return NGHTTP2_ERR_DEFERRED;
    const struct span piece = span_take(buf_span(&stream->out), len);
    put_span((char *)room, piece);
    buf_consume(&stream->out, piece.len);
    h2_stream_progress(stream);
    if (stream->out.len)
        return (ssize_t)piece.len;

    net_return(stream->proxy->net, &stream->out);
    if (stream->was_congested)
        h2_stream_wake(stream);
    if (stream->out_ended)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (stream->out_trailers.len) {
        const struct h2_pairs pairs = h2_pairs_of(stream, &stream->out_trailers);
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (!pairs.count || nghttp2_submit_trailer(nghttp2, id, pairs.at, pairs.count) != 0) {
            h2_pairs_release(context, pairs.at);
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        }
    }
    return (ssize_t)piece.len;
}

const nghttp2_data_provider h2_stream_provider = {.read_callback = read_output};

static void announce_output(struct h2_stream *stream)
{
    if (stream->waiting)
        nghttp2_session_resume_data(stream->session->nghttp2, stream->id);
    stream->waiting = false;
    h2_session_wake(stream->session);
}

void h2_stream_send(struct h2_stream *stream, struct span piece)
{
    if (!stream->session || stream->out_ended)
        return;
    if (!stream->out.len)
        h2_stream_progress(stream);
    h2_stream_store(stream, &stream->out, piece);
    announce_output(stream);
}

void h2_stream_send_end(struct h2_stream *stream, struct span trailers)
{
    if (!stream->session || stream->out_ended)
        return;
    stream->out_ended = true;
    if (trailers.len)
        h2_stream_store(stream, &stream->out_trailers, trailers);
    announce_output(stream);
}

bool h2_stream_congested(struct h2_stream *stream)
{
    const bool congested = stream->out.len >= stream->proxy->net->window;
    stream->was_congested |= congested;
    return congested;
}

void h2_stream_let_go(struct h2_stream *stream)
{
    stream->exchange = NULL;
    if (!stream->session || stream->in.len)
        h2_stream_wake(stream);
}

void h2_stream_reset(struct h2_stream *stream, uint32_t code)
{
    h2_stream_let_go(stream);
    if (!stream->session || stream->reset_here)
        return;
    stream->reset_here = true;
    h2_stream_progress(stream);
    nghttp2_submit_rst_stream(stream->session->nghttp2, NGHTTP2_FLAG_NONE, stream->id, code);
    h2_session_wake(stream->session);
}
