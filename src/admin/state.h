/* The inside of `struct admin`, and the parts of the admin address that admin.c and holder.c call. */
#pragma once

#include "admin/admin.h"
#include "admin/idempotent.h"
#include "base/digest.h"
#include "keys/account_list.h"

struct admin {
    struct admin_host host;
    uint64_t started_ns;
    struct holders *holders;
    struct account_pager account_pager;

    /* For the admin's loop alone. */
    bool has_file_token;
    struct digest file_token;
    struct recent_secrets secrets;
};

/* Sets `*token` and calls `passed`, now or later; or turns the request away. */
void auth_require_token(struct admin *admin, const struct config *config, struct exchange *exchange,
                        const struct admin_token **token, void (*passed)(struct exchange *exchange));

/* Answers /metrics. */
void metrics_serve(struct admin *admin, const struct config *config, struct exchange *exchange);

/* Answers 405 unless the request is a GET or a HEAD, and returns whether it is. */
bool pages_allow_reading(struct exchange *exchange);

/* Answers with the file at `path`, or with 404. */
void pages_serve(struct exchange *exchange, struct span path);
