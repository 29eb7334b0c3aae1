/* Listening sockets that outlive the process. systemd holds a copy of each in its file descriptor store, and
 * passes them to the next process. Clients that connect in between wait in the kernel's queue.
 *
 * The configuration alone says where to listen: a socket that was passed in is used if it has a wanted
 * address, and retired otherwise. Without systemd, all of this does nothing. One thread uses it at a time. */
#pragma once

#include "base/buf.h"
#include "http/origin.h"

struct socket_store {
    bool in_use;        /* somebody else holds the sockets too */
    struct buf sockets; /* our own copies, each with the listener that it belongs to */
};

/* Takes over the sockets that were passed in. */
void socket_store_init(struct socket_store *store);
void socket_store_fini(struct socket_store *store);

/* As listener_bind, but begins with the sockets that were passed in for this endpoint. If they are more than
 * `*count` it raises that, since clients may be waiting on each. The caller frees the array. */
int *socket_store_bind(struct socket_store *store, struct endpoint *endpoint, size_t *count,
                       struct error *error);

/* Hands a copy of `fd` to systemd. */
void socket_store_add(struct socket_store *store, const void *owner, int fd);

/* Makes the owner's sockets stop listening, whoever holds them. NULL owns those that were passed in and that
 * nobody has asked for. */
void socket_store_retire(struct socket_store *store, const void *owner);
