/* Gets an issuer's keys over HTTP, with libcurl. It blocks, so it is not for an event loop. */
#pragma once

#include <stdatomic.h>

#include "config/issuer.h"
#include "jwt/jwks.h"

/* `found_url` keeps what discovery said from one call to the next, until that fails; the caller frees it.
 * Gives up within a second once `stopping` is set. */
struct jwks *jwks_download(const struct issuer *issuer, char **found_url, const atomic_bool *stopping,
                           struct error *error);
