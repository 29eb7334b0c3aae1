/* The named tokens of the admin API, and what each may do. */
#pragma once

#include "base/digest.h"

/* The name of the token that `admin_token` or data_dir/admin.token gives. */
#define MAIN_TOKEN_NAME "admin_token"

/* Each may do all that those before it may. */
enum admin_role { ROLE_READ = 1, ROLE_KEYS, ROLE_ADMIN };

static inline const char *admin_role_name(enum admin_role role)
{
    static const char *const NAMES[] = {[ROLE_READ] = "read", [ROLE_KEYS] = "keys", [ROLE_ADMIN] = "admin"};
    return NAMES[role];
}

struct admin_token {
    struct span name; /* followed by a NUL */
    enum admin_role role;
    struct digest digest; /* only in a configuration that is loaded to serve */
};
