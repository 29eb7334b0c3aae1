/* How a proxy that asks /forward-auth describes its client's request. */
#pragma once

#include "config/config.h"
#include "http/message.h"

#define FORWARD_AUTH_PATH "/forward-auth"

/* Turns `head` from the proxy's question into the client's request. Returns NULL, or what is wrong with the
 * question. If that is the lack of a header, `*missing` is set to its name. */
const char *description_read(struct http_head *head, enum forward_auth style, const char **missing);
