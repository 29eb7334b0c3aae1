#include "net/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "net/address.h"

enum { BACKLOG = 8192, ACCEPTS_PER_TURN = 64, PAUSE_MS = 100 };

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/* Closes `fd` and returns -1, leaving errno as it is. */
static int give_up(int fd)
{
    const int error = errno;
    close(fd);
    errno = error;
    return -1;
}

/* Returns a bound socket, or -1 with errno set. */
static int bind_socket(const struct endpoint *endpoint, const struct address *address, bool shared)
{
    const int fd = address_socket(address);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->storage.ss_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, endpoint->ipv6_alone);
    if (shared)
        set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    return bind(fd, address_raw(address), address->len) == 0 ? fd : give_up(fd);
}

static int listen_at(const struct endpoint *endpoint, const struct address *address, bool shared)
{
    const int fd = bind_socket(endpoint, address, shared);
    return fd < 0 || listen(fd, BACKLOG) == 0 ? fd : give_up(fd);
}

static struct address address_of(int fd)
{
    struct address address = {.len = sizeof address.storage};
    getsockname(fd, (struct sockaddr *)&address.storage, &address.len);
    return address;
}

uint16_t listener_port(int fd)
{
    const struct address address = address_of(fd);
    if (address.storage.ss_family == AF_UNIX)
        return 0;
    return ntohs(((const struct sockaddr_in *)&address.storage)->sin_port); /* also where IPv6 has it */
}

/* A socket file that nobody listens on was left by a process that was killed. */
static void remove_stale_socket(const struct endpoint *endpoint, const struct address *address)
{
    struct stat file;
    const int fd = lstat(endpoint->host, &file) == 0 && S_ISSOCK(file.st_mode) ? address_socket(address) : -1;
    if (fd < 0)
        return;
    if (connect(fd, address_raw(address), address->len) != 0 && errno == ECONNREFUSED)
        unlink(endpoint->host);
    close(fd);
}

/* With SO_REUSEPORT, binding succeeds even if another program has the port in the same way. So a socket
 * without it tries the port first. That also tells which port the system chooses for 0. */
static bool probe_port(struct endpoint *endpoint, struct address *address)
{
    const int probe = bind_socket(endpoint, address, false);
    if (probe < 0)
        return false;
    *address = address_of(probe);
    endpoint->port = listener_port(probe);
    close(probe);
    return true;
}

static const char *bind_cause(int error)
{
    if (error == EADDRINUSE)
        return "the address is already in use; stop what listens there, or choose another";
    if (error == EACCES)
        return "permission denied; a port below 1024 needs CAP_NET_BIND_SERVICE, and a socket file a folder "
               "that you may write to";
    return error == EADDRNOTAVAIL ? "this machine has no such address" : strerror(error);
}

static bool bind_failed(const struct endpoint *endpoint, int code, const char *cause, struct error *error)
{
    char text[ENDPOINT_TEXT_SIZE];
    error_format(error, "cannot listen on %s: %s", endpoint_format(endpoint, text),
                 cause ? cause : bind_cause(code));
    errno = code;
    return false;
}

bool listener_bind(struct endpoint *endpoint, int *fds, size_t count, struct error *error)
{
    struct address address;
    const char *cause;
    if (!address_resolve(endpoint, false, &address, 1, &cause))
        return bind_failed(endpoint, EADDRNOTAVAIL, cause, error);
    if (endpoint->is_unix)
        remove_stale_socket(endpoint, &address);
    else if (!probe_port(endpoint, &address))
        return bind_failed(endpoint, errno, NULL, error);

    fds[0] = listen_at(endpoint, &address, count > 1 && !endpoint->is_unix);
    if (fds[0] < 0)
        return bind_failed(endpoint, errno, NULL, error);
    return listener_extend(endpoint, fds, 1, count, error);
}

bool listener_extend(const struct endpoint *endpoint, int *fds, size_t have, size_t count,
                     struct error *error)
{
    const struct address address = address_of(fds[0]);
    if (have < count && !endpoint->is_unix)
        set_option(fds[0], SOL_SOCKET, SO_REUSEPORT, 1); /* a gateway with one worker did not set it */
    for (; have < count; have++) {
        fds[have] = endpoint->is_unix ? -1 : listen_at(endpoint, &address, true);
        /* Loops share a socket that can have no fellows: a Unix one, or one that another user made. */
        if (fds[have] >= 0 || (fds[have] = fcntl(fds[0], F_DUPFD_CLOEXEC, 0)) >= 0)
            continue;
        const int code = errno;
        while (have > 0)
            close(fds[--have]);
        return bind_failed(endpoint, code, NULL, error);
    }
    return true;
}

bool listener_is_at(int fd, const struct endpoint *endpoint)
{
    const struct address bound = address_of(fd);
    struct address wanted;
    if (!address_resolve(endpoint, false, &wanted, 1, &(const char *){NULL}) ||
        memcmp(&bound.storage, &wanted.storage, wanted.len) != 0)
        return false;
    if (endpoint->is_unix)
        return access(endpoint->host, F_OK) == 0;
    int ipv6_alone = 0;
    getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &ipv6_alone, &(socklen_t){sizeof ipv6_alone});
    return strcmp(endpoint->host, "::") != 0 || (ipv6_alone != 0) == endpoint->ipv6_alone;
}

void listener_unbind(const struct endpoint *endpoint)
{
    if (endpoint->is_unix)
        unlink(endpoint->host);
}

/* Returns the errno that stopped it, or 0 after `most`. */
static int accept_some(struct listener *listener, int most)
{
    while (most-- && !listener->stopped) {
        struct sockaddr_storage peer = {0};
        const int fd = accept4(listener->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer},
                               SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            listener->accepted(listener, fd, &peer);
        else if (errno != ECONNABORTED)
            return errno;
    }
    return 0;
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct listener *listener = CONTAINER_OF(poll, struct listener, poll);
    const int error = status < 0 ? -status : accept_some(listener, ACCEPTS_PER_TURN);
    (void)events;
    if (error == 0 || error == EAGAIN) {
        listener->starved = false;
        return;
    }
    /* The connection is still waiting, so polling on would spin. */
    if (!listener->starved)
        log_warn("cannot accept connections: %s; they wait until that passes", strerror(error));
    listener->starved = true;
    uv_poll_stop(poll);
    deadline_set(&listener->pause, listener->net, PAUSE_MS);
}

void listener_stop(struct listener *listener)
{
    listener->stopped = true;
    uv_poll_stop(&listener->poll);
}

void listener_start(struct listener *listener)
{
    listener->stopped = false;
    uv_poll_start(&listener->poll, UV_READABLE, on_readable);
}

static void resume(struct deadline *pause)
{
    listener_start(CONTAINER_OF(pause, struct listener, pause));
}

bool listener_open(struct listener *listener, struct net *net, int fd, struct error *error)
{
    const int status = net_watch(net, &listener->poll, fd);
    if (status != 0) {
        close(fd);
        return error_set(error, "cannot watch a listening socket: %s", uv_strerror(status));
    }
    listener->net = net;
    listener->fd = fd;
    listener->starved = false;
    deadline_init(&listener->pause, resume);
    resume(&listener->pause);
    return true;
}

static void on_closed(uv_handle_t *poll)
{
    struct listener *listener = CONTAINER_OF(poll, struct listener, poll);
    listener->closed(listener);
}

void listener_close(struct listener *listener)
{
    accept_some(listener, BACKLOG);
    deadline_clear(&listener->pause, listener->net);
    uv_close((uv_handle_t *)&listener->poll, on_closed);
    close(listener->fd);
}
