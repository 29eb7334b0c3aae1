/* Each message is one datagram. Linking libsystemd for that would slow every command's start. */
#include "gateway/systemd.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/span.h"

enum { SAVING_MS = 10000, SEND_TIMEOUT_S = 5 };

/* Sends `passed` along, unless it is -1. Returns 0 or an errno value. */
static int send_datagram(struct span name, struct span text, int passed)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (name.len >= sizeof address.sun_path)
        return ENAMETOOLONG;
    memcpy(address.sun_path, name.ptr, name.len);
    if (address.sun_path[0] == '@') /* an abstract socket */
        address.sun_path[0] = '\0';

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof passed)] = {0};
    struct msghdr message = {.msg_name = &address,
                             .msg_namelen = offsetof(struct sockaddr_un, sun_path) + name.len,
                             .msg_iov = &(struct iovec){(char *)text.ptr, text.len},
                             .msg_iovlen = 1};
    if (passed >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        *header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof passed), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &passed, sizeof passed);
    }
    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){SEND_TIMEOUT_S, 0}, sizeof(struct timeval));
    const int error = sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
    close(fd);
    return error;
}

static void notify(const char *text, int passed, const char *action)
{
    const struct span name = span_of(getenv("NOTIFY_SOCKET"));
    const int error = name.len ? send_datagram(name, span_of(text), passed) : 0;
    if (error)
        log_warn("cannot %s to NOTIFY_SOCKET: %s", action, strerror(error));
}

void systemd_report_ready(void)
{
    notify("READY=1", -1, "report readiness");
}

void systemd_report_stopping(uint64_t within_ms)
{
    char text[64];
    snprintf(text, sizeof text, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRIu64, (within_ms + SAVING_MS) * 1000);
    notify(text, -1, "report the shutdown");
}

void systemd_store(int fd)
{
    notify("FDSTORE=1", fd, "hand a listening socket");
}

int systemd_passed_count(void)
{
    uint64_t pid, count;
    if (!span_to_u64(span_of(getenv("LISTEN_PID")), &pid) || pid != (uint64_t)getpid() ||
        !span_to_u64(span_of(getenv("LISTEN_FDS")), &count) || count > USHRT_MAX)
        return 0;
    return (int)count;
}
