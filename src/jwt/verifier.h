/* Verifies the tokens of one configuration's issuers, and remembers the good ones. Any thread may use it,
 * and nothing here waits.
 *
 *   jwt.h      a token, and what its claims say
 *   cache.h    the good tokens
 *   source.h   an issuer's current keys, which download.h fetches
 *   jwks.h     keys and signatures */
#pragma once

#include "jwt/jwt.h"
#include "jwt/source.h"

struct jwt_verifier;

/* `config` has issuers. It and `sources` must outlive the result. */
struct jwt_verifier *jwt_verifier_new(const struct config *config, struct jwks_sources *sources,
                                      struct error *error);
void jwt_verifier_free(struct jwt_verifier *verifier); /* accepts NULL */

/* The token that a credential is, to be released: a good one, which may have expired since, or an unchecked
 * one. NULL for any other credential, or with `no_memory` set. */
struct jwt *jwt_verifier_find(struct jwt_verifier *verifier, struct span credential,
                              const struct digest *digest, bool *no_memory);

/* Checks a token that is not good. It replaces `*jwt` with a good one, or sets its state to what else it is.
 * This takes from microseconds to a millisecond. */
void jwt_verifier_check(struct jwt_verifier *verifier, struct jwt **jwt, uint64_t wall_s);

/* Whether its issuer's keys have changed since the token was checked. */
bool jwt_verifier_has_news(const struct jwt_verifier *verifier, const struct jwt *jwt);

struct jwks_source *jwt_verifier_source(const struct jwt_verifier *verifier, const struct issuer *issuer);
