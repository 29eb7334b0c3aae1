#include "gateway/socket_store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "gateway/systemd.h"
#include "net/listener.h"

struct stored_socket {
    int fd; /* -1 in a free slot */
    const void *owner;
};

#define EACH_SOCKET(each, store)                                                                             \
    for (struct stored_socket * (each) = (struct stored_socket *)(store)->sockets.ptr;                       \
         (each) && (char *)(each) < (store)->sockets.ptr + (store)->sockets.len; (each)++)

/* Takes over `fd`. */
static bool remember(struct socket_store *store, const void *owner, int fd)
{
    const struct stored_socket added = {fd, owner};
    EACH_SOCKET (each, store) {
        if (each->fd < 0) {
            *each = added;
            return true;
        }
    }
    store->sockets.failed = false;
    buf_add(&store->sockets, (struct span){(const char *)&added, sizeof added});
    if (store->sockets.failed)
        close(fd);
    return !store->sockets.failed;
}

/* systemd sets FDSTORE from version 254 on, and our unit file sets it for earlier ones. */
static bool systemd_has_store(void)
{
    uint64_t size;
    return span_to_u64(span_of(getenv("FDSTORE")), &size) && size > 0;
}

void socket_store_init(struct socket_store *store)
{
    const int passed = systemd_passed_count();
    *store = (struct socket_store){.in_use = passed || systemd_has_store()};
    for (int fd = SYSTEMD_FIRST_FD; fd < SYSTEMD_FIRST_FD + passed; fd++) {
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        if (listens && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0)
            remember(store, NULL, fd);
    }
}

void socket_store_fini(struct socket_store *store)
{
    EACH_SOCKET (each, store)
        if (each->fd >= 0)
            close(each->fd);
    buf_fini(&store->sockets);
}

/* This frees the address at once. systemd sees the hang-up, and drops its copy. */
static void retire(struct stored_socket *socket)
{
    shutdown(socket->fd, SHUT_RDWR);
    close(socket->fd);
    socket->fd = -1;
}

void socket_store_retire(struct socket_store *store, const void *owner)
{
    EACH_SOCKET (each, store)
        if (each->fd >= 0 && each->owner == owner)
            retire(each);
}

/* Moves the unclaimed sockets of this endpoint to `fds`, and returns how many they are. */
static size_t claim(struct socket_store *store, const struct endpoint *endpoint, int *fds)
{
    size_t count = 0;
    EACH_SOCKET (each, store) {
        if (each->fd >= 0 && !each->owner && listener_is_at(each->fd, endpoint)) {
            fds[count++] = each->fd;
            each->fd = -1;
        }
    }
    return count;
}

/* An unclaimed socket on 127.0.0.1:80 is in the way of 0.0.0.0:80. Returns whether there was one. */
static bool clear_port(struct socket_store *store, uint16_t port)
{
    bool cleared = false;
    EACH_SOCKET (each, store) {
        if (each->fd >= 0 && !each->owner && listener_port(each->fd) == port) {
            retire(each);
            cleared = true;
        }
    }
    return cleared;
}

static bool bind_afresh(struct socket_store *store, struct endpoint *endpoint, int *fds, size_t count,
                        struct error *error)
{
    if (listener_bind(endpoint, fds, count, error))
        return true;
    const int cause = errno;
    if (cause == EADDRINUSE && clear_port(store, endpoint->port))
        return listener_bind(endpoint, fds, count, error);
    errno = cause;
    return false;
}

int *socket_store_bind(struct socket_store *store, struct endpoint *endpoint, size_t *count,
                       struct error *error)
{
    int *fds = calloc(*count + store->sockets.len / sizeof(struct stored_socket), sizeof *fds);
    if (!fds) {
        error_format(error, "out of memory");
        return NULL;
    }
    const size_t claimed = claim(store, endpoint, fds);
    *count = MAX(*count, claimed);
    if (claimed ? listener_extend(endpoint, fds, claimed, *count, error)
                : bind_afresh(store, endpoint, fds, *count, error))
        return fds;
    free(fds);
    return NULL;
}

void socket_store_add(struct socket_store *store, const void *owner, int fd)
{
    if (!store->in_use)
        return;
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || !remember(store, owner, copy))
        log_warn("a restart will refuse some connections, as a socket cannot be kept: %s", strerror(errno));
    else if (systemd_has_store())
        systemd_store(fd); /* it ignores one that it has already */
}
