/* What a response says about its budgets, in whichever dialect. A bad value is ignored, and of two values for
 * one thing the cautious one counts. Any figure may be UNKNOWN. */
#pragma once

#include <weir/client.h>

#include "client/header_values.h"
#include "http/message.h"

enum { MOST_QUOTAS = 12 };

struct quota {
    struct span name; /* empty for the plain Limit, Remaining and Reset */
    int64_t limit;
    int64_t remaining;
    int64_t used;
    int64_t window_ns;
    int64_t reset_ns;       /* given as a delay */
    int64_t dated_reset_ns; /* given as an instant, and measured from Date */
    struct span unit;       /* the IETF's qu; empty for requests */
    int64_t cost, per_s;    /* that a request must find, and the refill; 0 unless the body states them */
};

/* Views the head that it was read from. */
struct quota_headers {
    struct quota budgets[MOST_QUOTAS];
    size_t count;
    struct span resource; /* GitHub's name for the budget */
    struct span bucket;   /* Discord's */
    int64_t retry_after_ns;
    int64_t date_ns;  /* Date, as Unix time */
    int64_t local_ns; /* the same instant by our own clock */
    bool stale;       /* it sat in a cache, so its budgets are left out */
};

/* What a field's value gives. */
enum quota_role {
    QUOTA_NONE,
    QUOTA_LIMIT,
    QUOTA_REMAINING,
    QUOTA_RESET,
    QUOTA_USED,
    QUOTA_USAGE, /* Strava's list of what is used, one for each in a list of limits */
    QUOTA_WINDOW_S,
    QUOTA_WINDOW_MS,
    QUOTA_USED_OF_LIMIT, /* Shopify's 32/40 */
    QUOTA_RESOURCE,
    QUOTA_BUCKET,
};

/* For any dialect but the IETF's two lists. Sets the name of the budget that the field is about. */
enum quota_role quota_role_of(struct span field_name, struct span *budget);

/* Instants are measured from `unix_ns` only when the response has no Date. */
void quota_headers_read(struct quota_headers *quotas, const struct http_head *head, uint64_t unix_ns);

int64_t quota_reset_ns(const struct quota *quota);

/* The budget with the least left. */
struct weir_allowance quota_headers_allowance(const struct quota_headers *quotas);
