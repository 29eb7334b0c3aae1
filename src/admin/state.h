/* The inside of `struct admin`, and the parts of the admin address that admin.c calls. */
#pragma once

#include "admin/admin.h"
#include "base/digest.h"

struct admin {
    struct admin_host host;
    uint64_t started_ns;
    struct holders *holders;

    /* For the admin's loop alone. */
    bool has_file_token;
    struct digest file_token;
};

/* The digest of the token under `config`, for which it reads or makes the file once. */
bool auth_token_digest(struct admin *admin, const struct config *config, struct digest *token,
                       struct error *error);

/* Calls `passed`, now or later, or turns the request away. */
void auth_require_token(struct admin *admin, const struct config *config, struct exchange *exchange,
                        void (*passed)(struct exchange *exchange));

/* Answers /metrics. */
void metrics_serve(struct admin *admin, const struct config *config, struct exchange *exchange);
