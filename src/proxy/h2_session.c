#include "proxy/h2.h"

enum {
    /* A peer may cut 100 streams a second short, and 500 at once. */
    RESET_COST_MS = 10,
    RESET_CREDIT_MS = 5000,
    /* Frames that wait for a peer which sends and does not read. */
    MOST_QUEUED_FRAMES = 2048,
};

/* Several callbacks in a row are about the same stream. */
struct h2_stream *h2_session_stream(struct h2_session *session, int32_t id)
{
    if (!session->latest || session->latest->id != id)
        session->latest = nghttp2_session_get_stream_user_data(session->nghttp2, id);
    return session->latest;
}

static bool is_well_formed(struct h2_rules *rules, const nghttp2_frame_hd *frame)
{
    const bool ends_stream = frame->flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->type == NGHTTP2_HEADERS && !h2_rules_block_end(rules, ends_stream))
        return false;
    return !ends_stream || h2_rules_stream_end(rules);
}

static int on_frame_received(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    struct h2_session *session = context;
    (void)nghttp2;
    if (frame->hd.type == NGHTTP2_PING && (frame->hd.flags & NGHTTP2_FLAG_ACK) && session->role->echoed)
        session->role->echoed(session);
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    struct h2_stream *stream = h2_session_stream(session, frame->hd.stream_id);
    if (stream && !h2_stream_require(stream, is_well_formed(&stream->rules, &frame->hd)))
        stream = NULL;
    if (frame->hd.type == NGHTTP2_HEADERS)
        h2_head_end(session, stream);
    if (stream) {
        session->on_trial = false;
        stream->in_ended |= frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
        h2_stream_wake(stream);
    }
    return 0;
}

/* The connection's window is given back at once, so that an unread stream holds up no other. */
static int on_data(nghttp2_session *nghttp2, uint8_t flags, int32_t id, const uint8_t *data, size_t len,
                   void *context)
{
    struct h2_stream *stream = h2_session_stream(context, id);
    (void)flags;
    if (stream && h2_stream_require(stream, h2_rules_data(&stream->rules, len))) {
        h2_stream_store(stream, &stream->in, (struct span){(const char *)data, len});
        h2_stream_wake(stream);
    }
    return nghttp2_session_consume_connection(nghttp2, len) == 0 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    (void)nghttp2;
    if (frame->hd.type == NGHTTP2_HEADERS)
        h2_pairs_release(context, frame->headers.nva);
    struct h2_stream *stream = h2_session_stream(context, frame->hd.stream_id);
    if (stream && (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA))
        h2_stream_frame_sent(stream, frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    return 0;
}

static int on_frame_dropped(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error, void *context)
{
    (void)nghttp2, (void)error;
    if (frame->hd.type == NGHTTP2_HEADERS)
        h2_pairs_release(context, frame->headers.nva);
    return 0;
}

static int on_stream_closed(nghttp2_session *nghttp2, int32_t id, uint32_t error, void *context)
{
    struct h2_session *session = context;
    struct h2_stream *stream = h2_session_stream(session, id);
    (void)nghttp2;
    if (!stream)
        return 0;
    if (session->role->is_server && !stream->end_sent && !stream->reset_here)
        session->resets_paid_ms =
            MAX(session->resets_paid_ms, uv_now(session->proxy->net->loop)) + RESET_COST_MS;
    session->resets += error != NGHTTP2_NO_ERROR;
    h2_stream_closed(stream, error);
    return 0;
}

/* Moves frames to the transport while it has room. False after a failure. */
static bool send_frames(struct h2_session *session)
{
    while (!session->memory.failed && !stream_congested(session->transport)) {
        const uint8_t *bytes;
        const ssize_t len = nghttp2_session_mem_send(session->nghttp2, &bytes);
        if (len <= 0)
            return len == 0 && !session->memory.failed;
        buf_add(stream_output(session->transport), (struct span){(const char *)bytes, (size_t)len});
    }
    return !session->memory.failed;
}

void h2_session_send(struct h2_session *session)
{
    if (session->transport->state != STREAM_OPEN)
        return;
    session->broken = !send_frames(session);
    if (session->broken)
        h2_session_end(session, NGHTTP2_INTERNAL_ERROR);
    else if (!nghttp2_session_want_read(session->nghttp2) && !nghttp2_session_want_write(session->nghttp2))
        h2_session_end(session, NGHTTP2_NO_ERROR);
}

static void run_send(struct task *task)
{
    h2_session_send(CONTAINER_OF(task, struct h2_session, send));
}

void h2_session_wake(struct h2_session *session)
{
    task_queue(&session->send, &session->proxy->net->writes);
}

static void cut_streams_off(struct h2_session *session)
{
    LIST_EACH (link, &session->streams) {
        struct h2_stream *stream = CONTAINER_OF(link, struct h2_stream, link);
        nghttp2_session_set_stream_user_data(session->nghttp2, stream->id, NULL);
        stream->cut_off = true;
        h2_stream_closed(stream, NGHTTP2_CANCEL);
    }
}

void h2_session_end(struct h2_session *session, uint32_t code)
{
    h2_head_forget(session);
    cut_streams_off(session);
    if (session->transport->state != STREAM_OPEN)
        return;
    if (!session->broken && nghttp2_session_terminate_session(session->nghttp2, code) == 0)
        send_frames(session);
    stream_finish(session->transport, session->proxy->limits.body_ms, session->role->is_server);
}

size_t h2_session_input(struct h2_session *session, struct span bytes)
{
    session->broken = session->memory.failed ||
                      nghttp2_session_mem_recv(session->nghttp2, (const uint8_t *)bytes.ptr, bytes.len) < 0;
    if (session->broken || session->resets_paid_ms > uv_now(session->proxy->net->loop) + RESET_CREDIT_MS ||
        nghttp2_session_get_outbound_queue_size(session->nghttp2) > MOST_QUEUED_FRAMES)
        h2_session_end(session, NGHTTP2_ENHANCE_YOUR_CALM);
    else
        h2_session_wake(session);
    return bytes.len;
}

static bool open_nghttp2(struct h2_session *session)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    nghttp2_mem allocator = h2_memory_init(&session->memory, &session->proxy->h2_spares);
    bool opened = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0;
    if (opened) {
        h2_head_callbacks(callbacks);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_dropped);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
        nghttp2_option_set_no_auto_window_update(option, 1);
        nghttp2_option_set_no_closed_streams(option, 1);
        nghttp2_option_set_no_http_messaging(option, 1); /* see h2_rules.h */
        /* Our own limits on heads have already been applied. */
        nghttp2_option_set_max_send_header_block_length(option, SIZE_MAX / 2);
        opened = (session->role->is_server ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
                     &session->nghttp2, callbacks, session, option, &allocator) == 0;
    }
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return opened;
}

bool h2_session_init(struct h2_session *session, const struct h2_role *role, struct proxy *proxy,
                     struct stream *transport)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, H2_MOST_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, H2_STREAM_WINDOW},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}, /* last, since a server leaves it out */
    };
    *session = (struct h2_session){.role = role, .proxy = proxy, .transport = transport};
    task_init(&session->send, run_send);
    list_init(&session->streams);
    h2_session_wake(session);
    return open_nghttp2(session) &&
           nghttp2_submit_settings(session->nghttp2, NGHTTP2_FLAG_NONE, settings,
                                   role->is_server ? COUNT_OF(settings) - 1 : COUNT_OF(settings)) == 0 &&
           nghttp2_session_set_local_window_size(session->nghttp2, NGHTTP2_FLAG_NONE, 0,
                                                 H2_MOST_STREAMS * H2_STREAM_WINDOW) == 0;
}

void h2_session_fini(struct h2_session *session)
{
    h2_head_forget(session);
    cut_streams_off(session);
    assert(session->stream_count == 0);
    list_remove(&session->send.link);
    if (!session->memory.failed)
        nghttp2_session_del(session->nghttp2);
    h2_memory_fini(&session->memory);
}
