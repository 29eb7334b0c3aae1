/* The secrets that a request presents. Only their digests and needles are kept. */
#pragma once

#include "policy/caller.h"
#include "policy/needle.h"

/* The different credentials in the places that `key_from` names, in that order, and then the issued keys
 * and our issuers' tokens among a WebSocket's subprotocols. */
struct credentials {
    size_t count;
    bool too_many;                         /* there were more than are kept */
    bool no_memory;                        /* so some may have been missed or misread */
    bool generated[CALLER_MAX_PRINCIPALS]; /* it has the form of a secret that Weir makes */
    struct needle needles[CALLER_MAX_PRINCIPALS];
    struct digest digests[CALLER_MAX_PRINCIPALS];
};

struct credential_rules {
    const struct digest *except; /* a credential that is not the caller's, or NULL */
    /* Whether a secret is an issued key's, even a revoked one's. It is asked only about wrapped values. */
    bool (*is_issued)(const void *context, const struct digest *secret);
    const void *context;
    bool others_have_budgets; /* as under `auth: upstream` */
    /* Is shown each credential that is kept, unless it is NULL. False without memory. */
    bool (*show)(void *viewer, struct span secret, const struct digest *digest);
    void *viewer;
};

void credentials_find(struct credentials *found, const struct config *config, const struct http_head *request,
                      const struct credential_rules *rules, struct buf scratch[2]);

/* The position of the credential that one subprotocol carries, or -1. */
int credentials_in_subprotocol(const struct credentials *credentials, struct span entry);

/* What follows "Bearer" in the value of an Authorization field, or nothing. */
struct span bearer_token(struct span authorization);

/* Takes the next value of that name, unquoted, from the value of a Cookie field. */
bool cookie_next(struct span *cookies, struct span name, struct span *value);
