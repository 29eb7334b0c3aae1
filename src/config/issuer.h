/* One entry of `jwt`: whose tokens are verified, with which keys, and which claims say who is calling. */
#pragma once

#include "base/span.h"

enum { ISSUERS_MAX = 32, ISSUER_LABEL_MAX = 120 };

enum jwks_place { JWKS_DISCOVERED, JWKS_AT_URL, JWKS_IN_FILE, JWKS_SECRET };

/* Each span is followed by a NUL. */
struct issuer {
    struct span name;  /* a token's `iss` */
    struct span label; /* in the names of its users: without the scheme or a closing slash */
    const struct span *audiences;
    size_t audience_count;

    enum jwks_place place;
    const char *jwks;    /* the URL of the discovery document or the keys, their file, or the secret */
    const char *ca_path; /* NULL for the system's authorities */

    struct span subject, account, tier, scopes; /* names of claims; the middle two may be empty */
};

static inline struct span without_closing_slash(struct span url)
{
    return span_take(url, url.len - (url.len && url.ptr[url.len - 1] == '/'));
}
