/* What the benchmark's programs share. They speak to loopback only, and end at the first surprise. */
#pragma once

#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

enum { EVENTS_AT_ONCE = 256, READ_BYTES = 256 * 1024 };

static inline int must(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static inline void *must_allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        err(1, "calloc");
    return memory;
}

static inline unsigned long number_argument(const char *text, unsigned long least, unsigned long most)
{
    char *end;
    const unsigned long value = strtoul(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        errx(2, "\"%s\" is not a number from %lu to %lu", text, least, most);
    return value;
}

static inline struct sockaddr_in loopback_address(const char *port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons(number_argument(port, 1, UINT16_MAX)),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static inline int tcp_socket(void)
{
    const int fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "TCP_NODELAY");
    return fd;
}

/* Returns a listening socket, whose events have a NULL pointer. */
static inline int listen_on(const char *port, int poller)
{
    const struct sockaddr_in address = loopback_address(port);
    const int listener = tcp_socket();
    must(bind(listener, (const struct sockaddr *)&address, sizeof address), "bind");
    must(listen(listener, SOMAXCONN), "listen");
    must(epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){.events = EPOLLIN}), "epoll_ctl");
    return listener;
}

/* A connection that carries one HTTP/1.1 message at a time each way. */
struct stream {
    int fd, poller;
    size_t sent;
    bool awaits_room;
    char *head; /* the start of a head that came in pieces */
    size_t head_len, body_left;
    int status;
    bool closes; /* the last message said so */
};

static inline void stream_watch(struct stream *stream, int operation)
{
    struct epoll_event event = {EPOLLIN | (stream->awaits_room ? EPOLLOUT : 0), {.ptr = stream}};
    must(epoll_ctl(stream->poller, operation, stream->fd, &event), "epoll_ctl");
}

/* Sends what fits of the message, and is called again while `awaits_room`. False if the peer is gone. */
static inline bool stream_send(struct stream *stream, const char *message, size_t len)
{
    const ssize_t n =
        send(stream->fd, message + stream->sent, len - stream->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (n < 0 && errno != EAGAIN)
        return false;
    stream->sent = (stream->sent + (n > 0 ? n : 0)) % len;
    if (stream->awaits_room != (n < 0 || stream->sent > 0)) {
        stream->awaits_room = !stream->awaits_room;
        stream_watch(stream, EPOLL_CTL_MOD);
    }
    return true;
}

/* Notes the status, the body's length and "Connection: close" from a whole head, which ends with a NUL. */
static inline void stream_parse_head(struct stream *stream, const char *head)
{
    static const char version[] = "HTTP/1.1 ", length[] = "content-length:", closes[] = "connection: close";
    const bool is_response = strncmp(head, version, strlen(version)) == 0;
    stream->status = is_response ? (int)strtol(head + strlen(version), NULL, 10) : 0;
    for (const char *line = strchr(head, '\n'); line; line = strchr(line + 1, '\n')) {
        if ((line[1] | ' ') != 'c')
            continue;
        if (strncasecmp(line + 1, length, strlen(length)) == 0)
            stream->body_left = strtoul(line + 1 + strlen(length), NULL, 10);
        else
            stream->closes |= strncasecmp(line + 1, closes, strlen(closes)) == 0;
    }
}

enum progress { MESSAGE_PARTIAL, MESSAGE_WHOLE, PEER_GONE };

/* Reads once, and discards the body. */
static inline enum progress stream_receive(struct stream *stream)
{
    static char bytes[READ_BYTES];
    const ssize_t n = recv(stream->fd, bytes + stream->head_len, READ_BYTES - stream->head_len, MSG_DONTWAIT);
    if (n <= 0)
        return n < 0 && errno == EAGAIN ? MESSAGE_PARTIAL : PEER_GONE;
    size_t len = n + stream->head_len;
    if (stream->head) {
        memcpy(bytes, stream->head, stream->head_len);
        free(stream->head);
        stream->head = NULL;
        stream->head_len = 0;
    }
    if (stream->body_left == 0) {
        char *end = memmem(bytes, len, "\r\n\r\n", 4);
        if (!end) {
            stream->head = memcpy(must_allocate(len, 1), bytes, len);
            stream->head_len = len;
            return MESSAGE_PARTIAL;
        }
        *end = '\0';
        stream_parse_head(stream, bytes);
        len -= end + 4 - bytes;
    }
    if (len > stream->body_left)
        errx(1, "a message is longer than its Content-Length says, or has none");
    stream->body_left -= len;
    return stream->body_left ? MESSAGE_PARTIAL : MESSAGE_WHOLE;
}
