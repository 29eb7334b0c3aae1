/* The upstream's own credentials that it has been seen to accept. Their holders still pass when their address
 * has failed to authenticate too often.
 *
 * One table of fixed size serves the process, from any thread, and outlives reloads. It remembers about
 * 250,000; one that is crowded out is merely unproven until it works again. */
#pragma once

#include "policy/credentials.h"

/* Two credentials are proven as a pair, since nobody can tell which of them the upstream checked. */
bool proven_has(const struct credentials *credentials);

/* When room runs out, the `occupant` (caller_occupant) that has added most gives way. */
void proven_add(const struct credentials *credentials, uint32_t occupant);

/* Returns whether they have ever worked, which invented ones have not. */
bool proven_remove(const struct credentials *credentials);
