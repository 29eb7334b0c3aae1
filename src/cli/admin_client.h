/* Finds a running gateway's admin API and calls it, with libcurl. */
#pragma once

#include <jansson.h>

#include "cli/settings.h"

struct admin_client {
    /* From the command line. */
    struct config_source source;
    const char *url, *ca_path; /* or NULL */

    struct buf base; /* a URL that ends with a slash */
    struct buf token;
    struct buf socket_path; /* empty unless it listens on a Unix socket */
};

/* clang-format off */
#define ADMIN_FLAGS(client) \
    SETTINGS_FLAGS(&(client)->source), \
    {"admin", 0, "ADDRESS", "the admin address (the running gateway's)", .text = &(client)->source.admin}, \
    {"url", 0, "URL", "where the admin address is reached from here, if that differs", .text = &(client)->url}
/* clang-format on */

/* Finds the address and the token; WEIR_ADMIN_TOKEN comes before the configuration's. Returns 0, or prints
 * why not and returns the exit status. */
int admin_client_open(struct admin_client *client);
void admin_client_fini(struct admin_client *client);

/* The answer to a `target` such as "v1/usage?range=1h", for the caller to release, or NULL. Waits up to 5 s.
 */
json_t *admin_client_get(struct admin_client *client, const char *target, struct error *error);

/* Adds `text`, percent-encoded for any part of a URL. */
void url_add_escaped(struct buf *out, const char *text);
