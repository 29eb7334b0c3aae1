/* libuv only tells when the socket is ready. Calling recv and send ourselves skips the kernel's file layer,
 * and means that no buffer is ever on loan to libuv. They go through syscall(), since the C library's own are
 * cancellation points, which costs two atomic operations each. */
#include "net/stream.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

enum {
    DIRECT_WRITE_BYTES = 16 << 10,
    MOST_CIPHERTEXT_BYTES = 1 << 20,
    LINGER_IDLE_MS = 2000,
    LINGER_MS = 30000
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void on_watch_due(struct deadline *watch);

/* False if it is still unwatched. */
static bool watch_if_needed(struct stream *stream)
{
    if (stream->error || (stream->expects_silence && !stream->blocked && stream->state != STREAM_LINGERING))
        return false;
    deadline_clear(&stream->watch, stream->net);
    stream->unwatched = net_watch(stream->net, &stream->poll, stream->fd) != 0;
    if (stream->unwatched) {
        deadline_init(&stream->watch, on_watch_due);
        stream->error = ENOMEM;
        stream_output(stream); /* the flush reports it */
    }
    return !stream->unwatched;
}

static void update_polling(struct stream *stream)
{
    if (stream->state == STREAM_CLOSED || (UNLIKELY(stream->unwatched) && !watch_if_needed(stream)))
        return;
    const bool reads = !stream->ended && stream->in.len < stream->in_most;
    const uint8_t wanted = (reads ? UV_READABLE : 0) | (stream->blocked ? UV_WRITABLE : 0);
    if (wanted != stream->polling)
        uv_poll_start(&stream->poll, wanted, on_ready);
    stream->polling = wanted;
}

static void on_watch_due(struct deadline *watch)
{
    struct stream *stream = CONTAINER_OF(watch, struct stream, watch);
    stream->expects_silence = false;
    update_polling(stream);
}

static void note_progress(struct stream *stream)
{
    if (stream->idle_ms)
        deadline_set(&stream->deadline, stream->net, stream->idle_ms);
}

static struct span decrypt(struct stream *stream, struct span received)
{
    if (tls_is_plain(stream->tls, received)) {
        tls_free(stream->tls);
        stream->tls = NULL;
        stream->handshaking = false;
        return received;
    }
    char *plain = stream->net->plain_buffer;
    const size_t len = tls_read(stream->tls, received, plain, &stream->ciphertext);
    const enum tls_state state = tls_state(stream->tls);
    stream->ended |= state == TLS_PEER_CLOSED || state == TLS_FAILED;
    /* A peer that keeps asking for new keys and never reads the answers would have them pile up. */
    if (state == TLS_FAILED || stream->ciphertext.len > MOST_CIPHERTEXT_BYTES) {
        stream->error = EPROTO;
        stream->ended = true;
    } else if (stream->ciphertext.len || stream->handshaking) {
        stream_output(stream);
    }
    return (struct span){plain, len};
}

/* Reads once into the loop's buffers. False if nothing is ready, or if `ended` is now set. */
static bool receive(struct stream *stream, struct span *bytes)
{
    assert(stream->state != STREAM_CLOSED);
    char *buffer = stream->net->read_buffer;
    const ssize_t got = syscall(SYS_recvfrom, stream->fd, buffer, stream->net->read_bytes, 0, NULL, NULL);
    *bytes = (struct span){buffer, (size_t)MAX(got, 0)};
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (got < 0 && !stream->error)
        stream->error = errno;
    stream->ended |= got <= 0;
    if (UNLIKELY(stream->preamble) && got > 0 && stream->state == STREAM_OPEN)
        *bytes = stream->preamble(stream, *bytes);
    if (bytes->len && stream->tls && stream->state == STREAM_OPEN)
        *bytes = decrypt(stream, *bytes);
    return got > 0;
}

static void keep_input(struct stream *stream, struct span bytes)
{
    if (!bytes.len)
        return;
    net_borrow(stream->net, &stream->in);
    buf_add(&stream->in, bytes);
    if (stream->in.failed) {
        stream->error = ENOMEM;
        stream->ended = true;
    }
}

/* Offers what waits, followed by `fresh`. */
static void offer(struct stream *stream, struct span fresh)
{
    assert(stream->state == STREAM_OPEN);
    if (stream->in.len) {
        keep_input(stream, fresh);
        buf_consume(&stream->in, stream->events->input(stream, buf_span(&stream->in)));
    } else if (fresh.len) {
        keep_input(stream, span_skip(fresh, stream->events->input(stream, fresh)));
    }
    if (stream->in.ptr && (!stream->in.len || stream->state != STREAM_OPEN))
        net_return(stream->net, &stream->in);
    if (stream->ended && stream->state == STREAM_OPEN)
        stream->events->ended(stream);
    update_polling(stream);
}

static void discard_input(struct stream *stream)
{
    assert(stream->state == STREAM_FLUSHING || stream->state == STREAM_LINGERING);
    net_return(stream->net, &stream->in);
    const bool got = receive(stream, &(struct span){0});
    if (stream->state == STREAM_LINGERING) {
        const uint64_t now_ms = uv_now(stream->net->loop);
        if (stream->ended || now_ms > stream->linger_until_ms)
            stream_close(stream);
        else if (got)
            note_progress(stream);
    }
    update_polling(stream);
}

static void read_input(struct stream *stream)
{
    if (stream->state != STREAM_OPEN) {
        discard_input(stream);
        return;
    }
    struct span fresh;
    if (receive(stream, &fresh))
        note_progress(stream);
    if (stream->handshaking &&
        (tls_state(stream->tls) == TLS_OPEN || tls_state(stream->tls) == TLS_PEER_CLOSED)) {
        stream->handshaking = false;
        if (stream->events->secured)
            stream->events->secured(stream);
    }
    if (stream->state != STREAM_OPEN)
        return;
    /* A small message is put aside until all of this turn's reads are done. Handling them one after another,
     * with no system call between, keeps our code in the cache. */
    if (fresh.len && fresh.len < NET_SPARE_BYTES) {
        keep_input(stream, fresh);
        stream_resume(stream);
    } else {
        offer(stream, fresh);
    }
}

static void run_offer(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, offer);
    if (UNLIKELY(stream->unread)) {
        stream->unread = false;
        read_input(stream);
    } else if (stream->state == STREAM_OPEN) {
        offer(stream, (struct span){0});
    }
}

/* The connection is broken. What the peer sent before that is still worth reading: it may be its answer. */
static void fail(struct stream *stream)
{
    if (stream->state != STREAM_OPEN) {
        stream_close(stream);
        return;
    }
    net_return(stream->net, &stream->out);
    net_return(stream->net, &stream->ciphertext);
    stream->blocked = false;
    for (struct span last; !stream->ended && receive(stream, &last);)
        keep_input(stream, last);
    stream->ended = true;
    offer(stream, (struct span){0});
}

/* Writes `out` followed by `more`, and returns how many bytes left. */
static size_t write_socket(struct stream *stream, struct buf *out, struct span more)
{
    assert(stream->state != STREAM_CLOSED);
    struct iovec parts[] = {{out->ptr, out->len}, {(void *)more.ptr, more.len}};
    const ssize_t result =
        more.len ? sendmsg(stream->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL)
                 : syscall(SYS_sendto, stream->fd, out->ptr, out->len, MSG_NOSIGNAL, NULL, 0);
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        stream->error = errno;
    const size_t written = (size_t)MAX(result, 0);
    stream->blocked = written < out->len + more.len;
    buf_consume(out, MIN(written, out->len));
    if (written)
        note_progress(stream);
    return written;
}

/* Encrypts more only once the last has left, so that output waits in `out`, where stream_congested sees it.
 */
static void transmit_encrypted(struct stream *stream)
{
    struct buf *out = &stream->out, *ciphertext = &stream->ciphertext;
    for (bool more = true; more && !stream->blocked && !stream->error;) {
        if (!ciphertext->len) {
            net_borrow(stream->net, ciphertext);
            const size_t taken =
                tls_write(stream->tls, span_take(buf_span(out), 2 * (size_t)STREAM_WINDOW), ciphertext);
            buf_consume(out, taken);
            stream->sent += taken;
        }
        if (!out->len && (stream->shutting || stream->state == STREAM_FLUSHING))
            tls_close(stream->tls, ciphertext);
        more = ciphertext->len && out->len;
        if (ciphertext->len)
            write_socket(stream, ciphertext, (struct span){0});
        if (tls_state(stream->tls) == TLS_FAILED)
            stream->error = EPROTO;
    }
    if (!ciphertext->len)
        net_return(stream->net, ciphertext);
}

/* Writes what is queued followed by `more`, and returns how much of `more` left. */
static size_t transmit(struct stream *stream, struct span more)
{
    const size_t queued = stream->out.len;
    if (stream->tls)
        transmit_encrypted(stream);
    if (stream->tls || (!queued && !more.len))
        return 0;
    const size_t written = write_socket(stream, &stream->out, more);
    stream->sent += written;
    return written - MIN(written, queued);
}

static void after_output_left(struct stream *stream)
{
    net_return(stream->net, &stream->out);
    if (stream->state == STREAM_FLUSHING && (!stream->lingers || stream->ended)) {
        stream_close(stream);
        return;
    }
    if (stream->state == STREAM_FLUSHING) {
        stream->state = STREAM_LINGERING;
        stream->shutting = true;
        stream->linger_until_ms = uv_now(stream->net->loop) + LINGER_MS;
        stream_expire_idle(stream, LINGER_IDLE_MS);
    }
    if (stream->shutting)
        shutdown(stream->fd, SHUT_WR);
    stream->shutting = false;
    if (stream->was_congested && stream->state == STREAM_OPEN) {
        stream->was_congested = false;
        stream->events->drained(stream);
    }
}

static void flush(struct stream *stream)
{
    if (stream->out.failed)
        stream->error = ENOMEM;
    if (!stream->blocked && !stream->error)
        transmit(stream, (struct span){0});
    if (stream->error)
        fail(stream);
    else if (!stream_unsent(stream))
        after_output_left(stream);
    update_polling(stream);
}

static void run_flush(struct task *task)
{
    flush(CONTAINER_OF(task, struct stream, flush));
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct stream *stream = CONTAINER_OF(poll, struct stream, poll);
    if (status < 0) { /* libuv has stopped polling, and does not say which error it was */
        stream->polling = 0;
        stream->error = ECONNRESET;
        fail(stream);
        return;
    }
    if (events & UV_WRITABLE) {
        stream->blocked = false;
        flush(stream);
    }
    if ((events & UV_READABLE) && stream->state != STREAM_CLOSED && !stream->ended)
        read_input(stream);
}

static void on_deadline(struct deadline *deadline)
{
    struct stream *stream = CONTAINER_OF(deadline, struct stream, deadline);
    if (stream->state == STREAM_OPEN)
        stream->events->expired(stream);
    else if (stream->state == STREAM_FLUSHING)
        stream_reset(stream);
    else
        stream_close(stream);
}

static void init(struct stream *stream, struct net *net, int fd, const struct stream_events *events)
{
    *stream = (struct stream){.net = net, .events = events, .fd = fd, .in_most = STREAM_WINDOW};
    task_init(&stream->flush, run_flush);
    task_init(&stream->offer, run_offer);
    deadline_init(&stream->deadline, on_deadline);
}

bool stream_open(struct stream *stream, struct net *net, int fd, const struct stream_events *events)
{
    init(stream, net, fd, events);
    if (net_watch(net, &stream->poll, fd) != 0) {
        close(fd);
        return false;
    }
    update_polling(stream);
    return true;
}

void stream_accept(struct stream *stream, struct net *net, int fd, const struct stream_events *events)
{
    init(stream, net, fd, events);
    stream->unwatched = stream->unread = true;
    deadline_init(&stream->watch, on_watch_due);
    deadline_set(&stream->watch, net, 0);
    stream_resume(stream);
}

bool stream_open_tls(struct stream *stream, struct net *net, int fd, const struct stream_events *events,
                     struct tls *tls)
{
    if (!tls)
        close(fd);
    if (!tls || !stream_open(stream, net, fd, events)) {
        tls_free(tls);
        return false;
    }
    stream->tls = tls;
    stream->handshaking = true;
    stream_output(stream); /* a client speaks first */
    return true;
}

const char *stream_handshake_failure(const struct stream *stream)
{
    return stream->ended ? tls_failure(stream->tls) : "the TLS handshake timed out";
}

struct buf *stream_output(struct stream *stream)
{
    net_borrow(stream->net, &stream->out);
    if (stream->state != STREAM_CLOSED)
        task_queue(&stream->flush, &stream->net->writes);
    return &stream->out;
}

void stream_write(struct stream *stream, struct span bytes)
{
    struct buf *out = stream_output(stream);
    if (bytes.len >= DIRECT_WRITE_BYTES && stream->state == STREAM_OPEN && !stream->tls && !stream->blocked &&
        !stream->error && !out->failed)
        bytes = span_skip(bytes, transmit(stream, bytes));
    buf_add(out, bytes);
}

void stream_resume(struct stream *stream)
{
    if (stream->state == STREAM_OPEN)
        task_queue(&stream->offer, &stream->net->tasks);
}

bool stream_peer_closed(const struct stream *stream)
{
    if (stream->ended || stream->in.len < stream->in_most)
        return stream->ended;
    return poll(&(struct pollfd){.fd = stream->fd, .events = POLLRDHUP}, 1, 0) > 0;
}

void stream_expire_in(struct stream *stream, uint32_t ms)
{
    stream->idle_ms = 0;
    if (stream->state != STREAM_CLOSED)
        deadline_set(&stream->deadline, stream->net, ms);
}

void stream_expire_idle(struct stream *stream, uint32_t ms)
{
    stream_expire_in(stream, ms);
    stream->idle_ms = ms;
}

void stream_shutdown(struct stream *stream)
{
    stream->shutting = true;
    stream_output(stream);
}

void stream_finish(struct stream *stream, uint32_t idle_ms, bool linger)
{
    if (stream->state != STREAM_OPEN)
        return;
    if (stream->handshaking) {
        stream_close(stream);
        return;
    }
    stream->state = STREAM_FLUSHING;
    /* Nobody has been looking whether the peer kept silent. */
    stream->lingers = linger || (stream->unwatched && recv(stream->fd, &(char){0}, 1, MSG_PEEK) > 0);
    stream->in_most = UINT32_MAX;
    stream_expire_idle(stream, idle_ms);
    stream_output(stream);
}

static void on_closed(uv_handle_t *handle)
{
    struct stream *stream = CONTAINER_OF(handle, struct stream, poll);
    assert(list_empty(&stream->flush.link) && list_empty(&stream->offer.link));
    assert(list_empty(&stream->deadline.link));
    if (stream->error == ENOMEM)
        log_out_of_memory();
    net_return(stream->net, &stream->in);
    net_return(stream->net, &stream->out);
    net_return(stream->net, &stream->ciphertext);
    tls_free(stream->tls);
    stream->events->closed(stream);
}

void stream_close(struct stream *stream)
{
    if (stream->state == STREAM_CLOSED)
        return;
    stream->state = STREAM_CLOSED;
    list_remove(&stream->flush.link);
    list_remove(&stream->offer.link);
    deadline_clear(&stream->deadline, stream->net);
    if (stream->unwatched) {
        deadline_clear(&stream->watch, stream->net);
        uv_idle_init(stream->net->loop, &stream->stand_in);
    }
    uv_close((uv_handle_t *)&stream->poll, on_closed);
    close(stream->fd); /* libuv allows this as soon as uv_close has been called */
}

void stream_hang_up(struct stream *stream)
{
    if (stream->tls && stream->state == STREAM_OPEN && !stream->handshaking && !stream_unsent(stream)) {
        stream->shutting = true;
        transmit_encrypted(stream);
    }
    stream_close(stream);
}

void stream_reset(struct stream *stream)
{
    if (stream->state == STREAM_CLOSED)
        return;
    if (stream->ciphertext.len) /* it may be an alert that says why */
        write_socket(stream, &stream->ciphertext, (struct span){0});
    if (stream->out.len && !stream->out.failed)
        transmit(stream, (struct span){0});
    setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    stream_close(stream);
}
