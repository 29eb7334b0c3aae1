/* A caller's verdict and pace, as openapi.json describes them. Every call blocks, and NULL is a failure with
 * the request's error. */
#pragma once

#include "admin/verdict.h"

enum { RECENT_S = 15 * 60 }; /* a verdict counts the refusals of this long */

/* About `caller`, or with an empty one the whole gateway, over the last `seconds`. */
struct usage_query caller_query(const struct api_request *request, struct span caller, uint64_t seconds);

/* Sums the TOP_LIMITS of the last RECENT_S. */
bool caller_sum_refusals(struct api_request *request, struct span caller, struct usage_sum *sum);

/* The largest share spent of a budget that is the caller's own or its account's; `unknown` if it has none. */
double verdict_spent(const struct verdict *verdict, double unknown);

/* What the whole gateway's lists say. They serve a ranking, which has no time to read each caller's week. */
struct gateway_lists {
    const struct top *budgets, *limits;
    double spent; /* when the caller was last seen */
};

/* `spent`, `pace`, `last_minute`, `budgets` and `verdict`. Give either the caller's `week`, with all lists,
 * or the gateway's `lists`, which name no spenders. */
json_t *caller_status_json(struct api_request *request, struct span caller, const struct usage_sum *week,
                           const struct gateway_lists *lists);

/* An array of `Gauge`, for the budgets that are counted by `member`'s account alone. */
json_t *account_gauges_json(struct api_request *request, const struct principal *member);

/* Adds `caller`, and `key`, which is null for a caller that is not one. As json_with. */
json_t *json_with_caller(struct api_request *request, struct span caller, json_t *status);

/* A `Spenders`: who spent a budget over its limit's own period. `week` is the caller's, with all lists. A
 * holder is told of its own requests alone. */
json_t *spenders_json(struct api_request *request, const struct usage_query *query,
                      const struct usage_sum *week, const struct budget_view *view);
