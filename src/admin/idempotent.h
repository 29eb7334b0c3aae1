/* Runs a change that has an Idempotency-Key once, with a record like those of the gateway's own requests.
 *
 * A new secret is cut from the reply that is stored. It stays in this process's memory for a while, so a
 * repeat that comes here soon gets it too. Everything here is for the admin's loop alone. */
#pragma once

#include "admin/api_request.h"
#include "replies/records.h"

enum { RECENT_SECRETS = 1024 };

/* All zeroes is an empty one. */
struct recent_secrets {
    size_t count; /* ever added */
    struct recent_secret {
        struct digest record_id;
        uint64_t until_ns;
        char text[SECRET_SIZE];
    } at[RECENT_SECRETS];
};

struct idempotent_request {
    struct api_request request;
    struct recent_secrets *secrets;
    struct exchange *exchange;
    struct record_query record;
};

/* In place of api_request_start, for a `request` that is ready for that. */
void idempotent_request_start(struct idempotent_request *once, struct recent_secrets *secrets,
                              struct exchange *exchange);
