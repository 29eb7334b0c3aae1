/* A set of keys that verify signatures (RFC 7517). This is the one file that uses cjose. A set never changes,
 * so any thread may use it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum { JWKS_MAX_BYTES = 1 << 20, JWKS_MAX_KEYS = 100 };

struct jwks;

/* Leaves out the keys that it cannot use, and fails if that is all of them. Shared secrets are among those,
 * unless `may_hold_secrets`. The result has one hold. */
struct jwks *jwks_parse(struct span text, bool may_hold_secrets, struct error *error);
struct jwks *jwks_read(const char *path, bool may_hold_secrets, struct error *error);
struct jwks *jwks_of_secret(struct span secret, struct error *error);

struct jwks *jwks_hold(struct jwks *jwks);
void jwks_release(struct jwks *jwks); /* accepts NULL */

size_t jwks_count(const struct jwks *jwks);

/* Whether `jwks` has every key of `other`, under the same id and for the same algorithms. */
bool jwks_includes(const struct jwks *jwks, const struct jwks *other);

/* The set as text for jwks_parse, with only what verifying needs. The caller frees it. */
char *jwks_format(const struct jwks *jwks);

enum signature {
    SIGNATURE_GOOD,
    SIGNATURE_BAD,
    SIGNATURE_UNKNOWN_KEY, /* a newer set might have it */
    SIGNATURE_UNSUPPORTED, /* its header is malformed, or asks for what no key here may do */
    SIGNATURE_NO_MEMORY,
};

/* Checks a token in the compact form, which has no padding. `jwks` may be NULL. The key decides the
 * algorithm, and a key with an "alg" allows only that one. */
enum signature jwks_verify(const struct jwks *jwks, struct span token);

/* Whether some key has the id and the algorithm that a token's decoded header asks for. It checks no
 * signature. */
bool jwks_has_key_for(const struct jwks *jwks, struct span header);
