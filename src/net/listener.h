/* Listening sockets. */
#pragma once

#include <sys/socket.h>

#include "http/origin.h"
#include "net/net.h"

/* Opens `count` sockets on one endpoint, one for each loop; the kernel spreads connections over them. Fails
 * with EADDRINUSE in errno if anyone else listens there. A port of 0 is replaced with the one that the system
 * chose. */
bool listener_bind(struct endpoint *endpoint, int *fds, size_t count, struct error *error);

/* Adds to the `have` sockets that already listen on the endpoint, until `fds` holds `count`. A failure closes
 * them all. */
bool listener_extend(const struct endpoint *endpoint, int *fds, size_t have, size_t count,
                     struct error *error);

/* Whether clients of the endpoint reach this listening socket, as they would one from listener_bind. */
bool listener_is_at(int fd, const struct endpoint *endpoint);

/* 0 for a Unix socket. */
uint16_t listener_port(int fd);

/* Removes what listener_bind left in the file system. */
void listener_unbind(const struct endpoint *endpoint);

struct listener {
    uv_poll_t poll;
    struct net *net;
    int fd;
    bool starved; /* of descriptors or memory */
    bool stopped;
    struct deadline pause;
    /* Its owner sets these two. `accepted` owns the socket; after `closed` the memory may be freed. */
    void (*accepted)(struct listener *listener, int fd, const struct sockaddr_storage *peer);
    void (*closed)(struct listener *listener);
};

/* Takes over `fd`. On failure it closes it, and no callback follows. */
bool listener_open(struct listener *listener, struct net *net, int fd, struct error *error);

/* Connections wait in the kernel from one to the other. `accepted` may stop its listener. */
void listener_stop(struct listener *listener);
void listener_start(struct listener *listener);

/* Accepts those that are already waiting, and closes. */
void listener_close(struct listener *listener);
