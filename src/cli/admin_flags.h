/* The flags that say where a running gateway's admin address is. */
#pragma once

#include "admin/client.h"
#include "cli/settings.h"

struct admin_flags {
    struct config_source source;
    const char *url;
};

/* clang-format off */
#define ADMIN_FLAGS(flags) \
    SETTINGS_FLAGS(&(flags)->source), \
    {"admin", 0, "ADDRESS", "the admin address (the running gateway's)", .text = &(flags)->source.admin}, \
    {"url", 0, "URL", "where the admin address is reached from here, if that differs", .text = &(flags)->url}
/* clang-format on */

/* Gives `client` the address and the token; WEIR_ADMIN_TOKEN comes before the configuration's. Returns 0, or
 * prints why not and returns the exit status. */
int admin_flags_open(const struct admin_flags *flags, struct admin_client *client);
