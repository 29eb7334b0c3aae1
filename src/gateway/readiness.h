/* Telling a service manager that start-up has succeeded. */
#pragma once

/* Does nothing unless one has asked to be told, by setting NOTIFY_SOCKET. */
void readiness_report(void);
