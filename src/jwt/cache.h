/* The good tokens, by their digests, for all threads. When it is full, the oldest go. A token is known here
 * until it expires, its issuer's keys change or the gateway reloads. */
#pragma once

#include "jwt/jwt.h"

enum { JWT_CACHE_BYTES = 64 << 20 };

struct jwt_cache;

struct jwt_cache *jwt_cache_new(size_t most_bytes);
void jwt_cache_free(struct jwt_cache *cache); /* accepts NULL */

/* The token, to be released, or NULL. It may have expired. */
struct jwt *jwt_cache_find(struct jwt_cache *cache, const struct digest *digest);

/* Takes a hold of its own. It replaces any token with that digest, and drops some that have expired. */
void jwt_cache_add(struct jwt_cache *cache, struct jwt *jwt, uint64_t wall_s);
