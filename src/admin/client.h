/* Calls a running gateway's admin API, with libcurl, which must be loaded. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"

struct listen_address;

struct admin_client {
    struct buf base; /* a URL that ends with a slash */
    struct buf token;
    struct buf socket_path; /* empty unless it listens on a Unix socket */
    const char *ca_path;    /* or NULL */
};

/* Sets `socket_path`, and `base` but for its slash. */
void admin_client_set_address(struct admin_client *client, const struct listen_address *address);
void admin_client_fini(struct admin_client *client);

/* The answer to a `target` such as "v1/usage?range=1h", for the caller to release, or NULL. Waits up to 5 s.
 */
json_t *admin_client_get(struct admin_client *client, const char *target, struct error *error);

/* Adds `text`, percent-encoded for any part of a URL. */
void url_add_escaped(struct buf *out, const char *text);
