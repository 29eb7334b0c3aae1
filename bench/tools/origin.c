/* bench_origin PORT BODY_BYTES [JSON]: an API that answers every request with the same 200.
 * Its body is a number of that length, or the JSON and then spaces. */
#include <stdio.h>
#include <unistd.h>

#include "tool.h"

enum { MOST_BODY_BYTES = 1 << 30, MOST_CLIENTS = 25000, HEAD_ROOM = 128 };

static struct stream clients[MOST_CLIENTS]; /* by descriptor */
static char *reply;
static size_t reply_len;

static void prepare_reply(size_t body_len, const char *json)
{
    reply = must_allocate(HEAD_ROOM + body_len, 1);
    const int head_len = snprintf(
        reply, HEAD_ROOM, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n",
        body_len);
    memset(reply + head_len, json ? ' ' : '7', body_len);
    if (json)
        memcpy(reply + head_len, json, strnlen(json, body_len));
    reply_len = head_len + body_len;
}

static void accept_client(int listener, int poller)
{
    const int fd = must(accept(listener, NULL, NULL), "accept");
    if (fd >= MOST_CLIENTS)
        errx(1, "more than %d connections", MOST_CLIENTS);
    clients[fd] = (struct stream){.fd = fd, .poller = poller};
    stream_watch(&clients[fd], EPOLL_CTL_ADD);
}

static void serve(struct stream *client, uint32_t events)
{
    const enum progress progress = events & ~EPOLLOUT ? stream_receive(client) : MESSAGE_PARTIAL;
    const bool has_reply = progress == MESSAGE_WHOLE || client->awaits_room;
    if (progress == PEER_GONE || (has_reply && !stream_send(client, reply, reply_len))) {
        close(client->fd);
        free(client->head);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        errx(2, "usage: bench_origin PORT BODY_BYTES [JSON]");
    prepare_reply(number_argument(argv[2], 0, MOST_BODY_BYTES), argv[3]);

    const int poller = must(epoll_create1(0), "epoll_create1"), listener = listen_on(argv[1], poller);
    for (;;) {
        struct epoll_event events[EVENTS_AT_ONCE];
        const int count = epoll_wait(poller, events, EVENTS_AT_ONCE, -1);
        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr)
                serve(events[i].data.ptr, events[i].events);
            else
                accept_client(listener, poller);
        }
    }
}
