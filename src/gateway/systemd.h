/* Talking to systemd, or to another service manager that speaks sd_notify(3). Nothing is sent unless one has
 * asked for it by setting NOTIFY_SOCKET. */
#pragma once

#include <stdint.h>

void systemd_report_ready(void);

/* Also asks not to be killed for this long, and for a while more to save. */
void systemd_report_stopping(uint64_t within_ms);

/* Has systemd hold a copy of `fd`, and pass it to the next process of this service. */
void systemd_store(int fd);

/* How many descriptors systemd passed to this process, from SYSTEMD_FIRST_FD on: see sd_listen_fds(3). */
int systemd_passed_count(void);

enum { SYSTEMD_FIRST_FD = 3 };
