/* Limits, routes and budgets as openapi.json describes them. Where `party` is NULL, a limit has the rate that
 * is written beside it. Otherwise the result is for that key's holder: it has the holder's rates, and nothing
 * that is hidden from them. */
#pragma once

#include <jansson.h>

#include "policy/gauges.h"

/* An array of `Limit`. */
json_t *limits_json(const struct policy *policy, struct limits limits, const struct party *party);

/* An array of `Route`, without those that say nothing of limits or cost. */
json_t *routes_json(const struct policy *policy, const struct party *party);

/* A second's worth of each. */
struct pace {
    double units, requests;
};

/* An array of `Budget`, from gauges that were read at `now_ns`. */
json_t *budgets_json(const struct gauges *gauges, struct pace pace, uint64_t now_ns);

/* The largest share spent of a budget that is the party's own or its account's. */
double budgets_spent(const struct gauges *gauges);
