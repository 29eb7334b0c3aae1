/* What a response says about its budgets, in whichever dialect. A bad value is ignored, and of two values for
 * one thing the cautious one counts. Any figure may be UNKNOWN. */
#pragma once

#include <weir/client.h>

#include "client/moment.h"
#include "http/message.h"

enum { MOST_HINTS = 12 };

struct hint {
    struct span name; /* empty for the plain Limit, Remaining and Reset */
    int64_t limit;
    int64_t remaining;
    int64_t used;
    int64_t window_ns;
    int64_t reset_ns;       /* given as a delay */
    int64_t dated_reset_ns; /* given as an instant, and measured from Date */
};

/* Views the head that it was read from. */
struct hints {
    struct hint budgets[MOST_HINTS];
    size_t count;
    struct span resource; /* GitHub's name for the budget */
    struct span bucket;   /* Discord's */
    int64_t retry_after_ns;
    int64_t date_ns;  /* Date, as Unix time */
    int64_t local_ns; /* the same moment by our own clock */
    bool stale;       /* it sat in a cache, so its budgets are left out */
};

/* What a field's value gives. */
enum hint_role {
    HINT_NONE,
    HINT_LIMIT,
    HINT_REMAINING,
    HINT_RESET,
    HINT_USED,
    HINT_USAGE, /* Strava's list of what is used, one for each in a list of limits */
    HINT_WINDOW_S,
    HINT_WINDOW_MS,
    HINT_USED_OF_LIMIT, /* Shopify's 32/40 */
    HINT_RESOURCE,
    HINT_BUCKET,
};

/* For any dialect but the IETF's two lists. Sets the name of the budget that the field is about. */
enum hint_role hint_role_of(struct span field_name, struct span *budget);

/* Instants are measured from `unix_ns` only when the response has no Date. */
void hints_read(struct hints *hints, const struct http_head *head, uint64_t unix_ns);

int64_t hint_reset_ns(const struct hint *hint);

/* The budget with the least left. */
struct weir_allowance hints_allowance(const struct hints *hints);
