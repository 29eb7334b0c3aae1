/* bench_h2c_origin PORT BODY_BYTES: an API on HTTP/2 that answers every request with the same 200. A request
 * that has a body is taken for a gRPC call, and gets a message and a status. */
#include <nghttp2/nghttp2.h>
#include <unistd.h>

#include "tool.h"

#define PAIR(name, value)                                                                                    \
    {                                                                                                        \
        (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1, 0                        \
    }

enum { MOST_BODY_BYTES = 16000, MESSAGE_PREFIX_BYTES = 5 };

struct client {
    int fd;
    nghttp2_session *session;
};

static size_t body_len;

static ssize_t read_body(nghttp2_session *session, int32_t id, uint8_t *room, size_t len, uint32_t *flags,
                         nghttp2_data_source *is_call, void *client)
{
    static const nghttp2_nv status = PAIR("grpc-status", "0");
    (void)client;
    if (len < body_len) /* until the peer's window has room for all of it */
        return NGHTTP2_ERR_PAUSE;
    memset(room, '7', body_len);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (is_call->fd) {
        room[0] = 0;
        memcpy(room + 1, &(uint32_t){htonl(body_len - MESSAGE_PREFIX_BYTES)}, sizeof(uint32_t));
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_submit_trailer(session, id, &status, 1);
    }
    return (ssize_t)body_len;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *client)
{
    const bool is_call = frame->hd.type == NGHTTP2_DATA;
    const nghttp2_nv json = PAIR("content-type", "application/json");
    const nghttp2_nv grpc = PAIR("content-type", "application/grpc");
    const nghttp2_nv head[] = {PAIR(":status", "200"), is_call ? grpc : json};
    (void)client;
    if ((!is_call && frame->hd.type != NGHTTP2_HEADERS) || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    return nghttp2_submit_response(session, frame->hd.stream_id, head, 2,
                                   &(nghttp2_data_provider){{.fd = is_call}, read_body});
}

static void accept_client(int listener, int poller, const nghttp2_session_callbacks *callbacks)
{
    const nghttp2_settings_entry streams = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 128};
    struct client *client = must_allocate(1, sizeof *client);
    client->fd = must(accept(listener, NULL, NULL), "accept");
    must(nghttp2_session_server_new(&client->session, callbacks, client), "nghttp2_session_server_new");
    must(nghttp2_submit_settings(client->session, NGHTTP2_FLAG_NONE, &streams, 1), "nghttp2_submit_settings");
    must(epoll_ctl(poller, EPOLL_CTL_ADD, client->fd, &(struct epoll_event){EPOLLIN, {.ptr = client}}),
         "epoll_ctl");
}

/* Reads once, and answers in one write if that fits. False if the client is gone. */
static bool serve(struct client *client)
{
    static uint8_t bytes[READ_BYTES];
    const ssize_t got = recv(client->fd, bytes, sizeof bytes, 0);
    if (got <= 0 || nghttp2_session_mem_recv(client->session, bytes, got) < 0)
        return false;
    size_t len = 0;
    const uint8_t *frame;
    for (ssize_t more; (more = nghttp2_session_mem_send(client->session, &frame)) > 0; len += more) {
        if (len + more > sizeof bytes) {
            send(client->fd, bytes, len, MSG_NOSIGNAL);
            len = 0;
        }
        memcpy(bytes + len, frame, more);
    }
    return !len || send(client->fd, bytes, len, MSG_NOSIGNAL) >= 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: bench_h2c_origin PORT BODY_BYTES");
    body_len = number_argument(argv[2], MESSAGE_PREFIX_BYTES, MOST_BODY_BYTES);
    nghttp2_session_callbacks *callbacks;
    must(nghttp2_session_callbacks_new(&callbacks), "nghttp2_session_callbacks_new");
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);

    const int poller = must(epoll_create1(0), "epoll_create1"), listener = listen_on(argv[1], poller);
    for (;;) {
        struct epoll_event events[EVENTS_AT_ONCE];
        const int count = epoll_wait(poller, events, EVENTS_AT_ONCE, -1);
        for (int i = 0; i < count; i++) {
            struct client *client = events[i].data.ptr;
            if (!client) {
                accept_client(listener, poller, callbacks);
            } else if (!serve(client)) {
                close(client->fd);
                nghttp2_session_del(client->session);
                free(client);
            }
        }
    }
}
