/* A secret that Weir makes: 192 bits, in few enough characters for SHA-256 to take them in one block. */
#pragma once

#include "base/span.h"

#define SECRET_PREFIX "weir_"
enum { SECRET_BYTES = 24, SECRET_SIZE = sizeof SECRET_PREFIX + SECRET_BYTES + SECRET_BYTES };

static inline bool secret_looks_generated(struct span secret)
{
    return secret.len == SECRET_SIZE - 1 && span_starts(secret, SPAN(SECRET_PREFIX));
}
