/* Connections to an endpoint. Its name is resolved off the loop, and again every few seconds while in use. */
#pragma once

#include "http/origin.h"
#include "net/net.h"

struct dialer;
struct dial;

/* Gets a connected socket, or -1 and an errno with its cause in words. */
typedef void dial_done(void *context, int fd, int error, const char *cause);

/* NULL without memory. */
struct dialer *dialer_new(struct net *net, const struct endpoint *endpoint);

/* Its dials must be done or cancelled. */
void dialer_free(struct dialer *dialer);

/* Changes when the name loses an address, to retire pooled connections. Calling it refreshes the name. */
uint32_t dialer_epoch(struct dialer *dialer);

/* Changes the epoch for a reason of the caller's. */
void dialer_next_epoch(struct dialer *dialer);

/* Tries each address in turn. `done` is called later, never from here, and ends the dial. NULL without
 * memory. */
struct dial *dial_start(struct dialer *dialer, uint32_t timeout_ms, dial_done *done, void *context);

/* `done` will not be called. */
void dial_cancel(struct dial *dial);
