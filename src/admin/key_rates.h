/* The rates that a key can have to itself, beside those of its tier. */
#pragma once

#include <jansson.h>

#include "keys/key.h"

/* An array of `KeyRate`. */
json_t *key_rates_json(const struct config *config, const struct key *key);
