/* The secrets that a request presents. Only their digests and traces leave this file. */
#pragma once

#include "policy/caller.h"
#include "policy/trace.h"

/* The different credentials in the places that `key_from` names, in that order. */
struct credentials {
    size_t count;
    bool too_many;                      /* there were more than are kept */
    bool generated[CALLER_MAX_PARTIES]; /* it has the form of a secret that Weir makes */
    struct trace traces[CALLER_MAX_PARTIES];
    struct digest digests[CALLER_MAX_PARTIES];
};

/* `except`, if not NULL, is a credential that is not the caller's. */
void credentials_find(struct credentials *found, const struct config *config, const struct http_head *request,
                      const struct digest *except, struct buf *scratch);

/* What follows "Bearer" in the value of an Authorization field, or nothing. */
struct span bearer_token(struct span authorization);

/* Takes the next value of that name, unquoted, from the value of a Cookie field. */
bool cookie_next(struct span *cookies, struct span name, struct span *value);
