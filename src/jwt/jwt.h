/* A JSON Web Token that names one of the configuration's issuers, and what its claims say (RFC 7519). Nothing
 * here knows of signatures. */
#pragma once

#include <stdatomic.h>

#include "base/digest.h"
#include "base/list.h"
#include "config/config.h"

enum {
    JWT_MAX_BYTES = 16 << 10,
    JWT_MAX_CLAIM_BYTES = 128 << 10, /* with the name repeated for each item of a list */
    JWT_LEEWAY_S = 60,
};

/* A user's subject is this and SUBJECT@ISSUER. */
#define USER_PREFIX "user:"

/* The ISSUER in a user's subject. */
static inline struct span user_issuer(struct span subject)
{
    return span_skip(subject,
                     (size_t)((const char *)memrchr(subject.ptr, '@', subject.len) - subject.ptr) + 1);
}

/* X(constant, status, what the client is told) */
#define JWT_FAULTS(X)                                                                                        \
    X(JWT_MALFORMED, 401, "This token is malformed. Check that all of it was sent, and nothing else.")       \
    X(JWT_TOO_LARGE, 401, "This token is over 16 KiB, or has too many claims. Ask for a smaller one.")       \
    X(JWT_ISSUER_SLASH, 401, "This token's issuer differs from the one that this API accepts by a slash.")   \
    X(JWT_WRONG_ISSUER, 401, "This token does not name the issuer that this API accepts.")                   \
    X(JWT_WRONG_AUDIENCE, 401, "This token is for another audience. Ask for one for this API.")              \
    X(JWT_EXPIRED, 401, "This token has expired. Ask for a new one.")                                        \
    X(JWT_EARLY, 401, "This token is not valid yet.")                                                        \
    X(JWT_NO_SUBJECT, 401, "This token does not have exactly one subject.")                                  \
    X(JWT_BAD_ACCOUNT, 401, "This token names several accounts, or one that is not a short line of text.")   \
    X(JWT_UNSUPPORTED, 401, "This token is malformed, or its header has a wrong algorithm for its key.")     \
    X(JWT_BAD_SIGNATURE, 401, "This token's signature is wrong.")                                            \
    X(JWT_UNKNOWN_KEY, 401, "This token is not signed with any of its issuer's keys. Ask for a new one.")    \
    X(JWT_WITHDRAWN_KEY, 401, "This token's key has been withdrawn. Ask for a new token.")                   \
    X(JWT_NO_KEYS, 503, "The gateway cannot get the keys of this token's issuer. Try again shortly.")        \
    X(JWT_OVERLOADED, 503, "The gateway cannot check this token at the moment. Try again shortly.")

#define X(constant, status, detail) constant,
enum jwt_state {
    JWT_UNCHECKED,
    JWT_GOOD,
    JWT_FOREIGN, /* it neither names our issuer nor is signed by it, so it is some other credential */
    JWT_FAULTS(X)
};
#undef X

/* A good one never changes, and threads share it. Any other is one request's. */
struct jwt {
    struct digest digest; /* of its text */
    struct jwt *next;     /* in the cache's bucket */
    atomic_uint holds;
    enum jwt_state state;
    const struct issuer *issuer;
    uint32_t epoch; /* of the keys that it was checked with */
    uint32_t size;  /* of its memory */

    /* Of a good one. */
    uint64_t refused_from_s;
    const struct tier *tier;                      /* NULL if it names none that the configuration has */
    struct span subject, account, scopes, claims; /* as in a principal */
    struct list link;                             /* in the cache's order of age */

    /* Of any other. */
    struct span text;
    bool names_another; /* and not `issuer`, which may have signed it all the same */

    char bytes[];
};

/* The issuer that `text` claims to be from, or NULL if it is no JWT or another's. It is lenient, so that no
 * respelling of an issuer's token passes for some other credential. */
const struct issuer *jwt_issuer(const struct config *config, struct span text, struct buf *scratch);

/* As jwt_issuer, but strict: for finding a token among the parts of a longer value. */
bool jwt_is_of_issuer(const struct config *config, struct span text, bool *no_memory);

/* Whether `text` has the form of a token, and the issuer's audience among its claims. */
bool jwt_has_audience(struct span text, const struct issuer *issuer);

/* A copy of `text`, unchecked and with one hold. NULL without memory. */
struct jwt *jwt_new(const struct issuer *issuer, struct span text, const struct digest *digest);
void jwt_release(struct jwt *jwt);

/* Judges the claims of an unchecked token. If they are JWT_GOOD, `*good` is a new token that has them. */
enum jwt_state jwt_read(const struct jwt *jwt, const struct config *config, uint64_t wall_s,
                        struct jwt **good);

/* What to answer for a fault. */
unsigned jwt_fault_status(enum jwt_state fault);
const char *jwt_fault_detail(enum jwt_state fault);

/* Takes the next value of the claim `name` from `claims`, which starts as a copy of a token's. A list has a
 * value for each item, and a number or a boolean is its JSON text. Names are exact, with a dot for each level
 * of nesting: "realm_access.roles", "https://example.com/plan". */
bool claim_next(struct span *claims, struct span name, struct span *value);
