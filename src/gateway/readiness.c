/* The protocol of sd_notify(3) is one datagram. Linking libsystemd for it would slow every command's start.
 */
#include "gateway/readiness.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/span.h"

/* Returns 0 or an errno value. */
static int send_datagram(struct span name, struct span message)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (name.len >= sizeof address.sun_path)
        return ENAMETOOLONG;
    memcpy(address.sun_path, name.ptr, name.len);
    if (address.sun_path[0] == '@') /* an abstract socket */
        address.sun_path[0] = '\0';

    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    const ssize_t sent = sendto(fd, message.ptr, message.len, MSG_NOSIGNAL, (struct sockaddr *)&address,
                                offsetof(struct sockaddr_un, sun_path) + name.len);
    const int error = sent < 0 ? errno : 0;
    close(fd);
    return error;
}

void readiness_report(void)
{
    const struct span name = span_of(getenv("NOTIFY_SOCKET"));
    const int error = name.len ? send_datagram(name, SPAN("READY=1")) : 0;
    if (error)
        log_warn("cannot report readiness to NOTIFY_SOCKET: %s", strerror(error));
}
