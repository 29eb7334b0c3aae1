/* An upstream may have limits of its own. Its budget fields and ours become one account: whichever budget has
 * the least left fills the plain fields of every dialect, and the IETF's lists hold both sides' budgets. */
#pragma once

#include "http/message.h"
#include "weir/limiter.h"

#define X_RATELIMIT_FIELDS                                                                                   \
    (FIELD_BIT(FIELD_X_RATELIMIT_LIMIT) | FIELD_BIT(FIELD_X_RATELIMIT_REMAINING) |                           \
     FIELD_BIT(FIELD_X_RATELIMIT_RESET) | FIELD_BIT(FIELD_X_RATELIMIT_WINDOW))
#define IETF_FIELDS (FIELD_BIT(FIELD_RATELIMIT) | FIELD_BIT(FIELD_RATELIMIT_POLICY))

/* Whether the response says anything of the upstream's budgets. */
static inline bool merge_is_needed(const struct http_head *response)
{
    return (response->present & (X_RATELIMIT_FIELDS | IETF_FIELDS | FIELD_BIT(FIELD_BUDGET))) ||
           response->status == 429;
}

struct merge_input {
    const struct http_head *response;
    bool is_replay;    /* so what it says of budgets is out of date */
    uint64_t now_ns;   /* Unix time */
    unsigned families; /* the setting `headers`; the others pass as they came */

    /* Our tightest budget, or NULL. */
    const struct weir_outcome *outcome;
    uint64_t window_s;
    struct weir_time decided_at;
};

/* Rewrites `fields`, which holds what answer_put_budgets wrote. Returns the set of the response's fields that
 * they replace. */
uint64_t merge_budgets(struct buf *fields, const struct merge_input *input);
