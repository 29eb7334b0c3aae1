/* Limits and routes as openapi.json describes them. Where `principal` is NULL, a limit has the rate that
 * is written beside it. Otherwise the result is for that key's holder: it has the holder's rates, and nothing
 * that is hidden from them. */
#pragma once

#include <jansson.h>

#include "keys/key.h"
#include "policy/budget_refs.h"

/* An amount of what the limit counts. Money is in its currency, and not in millionths. */
json_t *amount_json(const struct limit *limit, uint64_t amount);

/* What `Limit` and `Budget` have in common. */
json_t *limit_json(const struct limit *limit, const struct allowance *allowance);

/* An array of `Limit`. */
json_t *limits_json(const struct policy *policy, struct limits limits, const struct principal *principal);

/* An array of `Route`, without those that say nothing of limits or cost. */
json_t *routes_json(const struct policy *policy, const struct principal *principal);

/* An array of `KeyRate`. */
json_t *key_rates_json(const struct config *config, const struct key *key);

/* An array of `Issuer`. */
json_t *issuers_json(const struct policy *policy);
