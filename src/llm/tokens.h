/* What a request to a language model takes, and what that costs. */
#pragma once

#include "config/config.h"

enum { MODEL_NAME_MAX = 256 };

/* For estimates. That is about right for English and code, and within a factor of two for other scripts. */
enum { BYTES_PER_TOKEN = 4 };

/* Each is at most WEIR_MAX_COUNT. */
struct tokens {
    uint64_t input;          /* all of it, with what is cached */
    uint64_t cached_input;   /* read from the provider's cache */
    uint64_t cache_write;    /* written to it */
    uint64_t cache_write_1h; /* of those, the ones that are kept for an hour */
    uint64_t output;         /* with any reasoning */
};

/* The price that names the model exactly, or else the longest pattern that matches it; or NULL. Letter case
 * does not matter. */
const struct price *price_find(const struct config *config, struct span model);

/* What a limit that counts tokens or money is charged. Money is in millionths, rounded up, and is 0 without
 * a price. */
uint64_t tokens_in_unit(const struct tokens *tokens, const struct price *price, enum limit_unit unit);
