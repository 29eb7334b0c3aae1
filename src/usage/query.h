/* Sums usage over a range, up to the last request recorded. Every call blocks, and is safe from any thread.
 */
#pragma once

#include "usage/page_set.h"
#include "usage/usage.h"

enum { USAGE_POINTS_MOST = USAGE_KEPT_S / 3600 + 2 };

struct usage_query {
    struct span caller; /* as reports name it; empty for the whole gateway */
    bool is_key;
    uint64_t from_s, to_s; /* widened to whole steps, and narrowed to the last seven days, or to nothing */
    uint64_t now_s;
    uint64_t least_step_s; /* wider steps make fewer pages to read; 0 for the finest there are */
};

struct usage_sum {
    struct history_range range;
    uint64_t step_s;
    struct page_set set;
    struct summary summary; /* sorted; its names last as long as the sum */
    struct counts points[USAGE_POINTS_MOST];
};

/* `lists` has a TOP_BIT for each list that is wanted. After an error the sum is empty. */
bool usage_sum_init(struct usage_sum *sum, struct usage *usage, const struct usage_query *query,
                    unsigned lists, struct error *error);

/* In place of that, for several callers together: begin, and add a query that differs only in its caller for
 * each. The peaks are then those of the busiest one. */
void usage_sum_begin(struct usage_sum *sum, const struct usage_query *query, unsigned lists);
bool usage_sum_add(struct usage_sum *sum, struct usage *usage, const struct usage_query *query,
                   struct error *error);

/* Whether a query about the same caller would cover the same steps. */
bool usage_sum_answers(const struct usage_sum *sum, const struct usage_query *query);

/* Leaves it all zeroes, which it also accepts. */
void usage_sum_fini(struct usage_sum *sum);

/* The fields of an item of TOP_LIMITS, TOP_BUDGETS or TOP_SPENDING. Those that its list lacks are empty. */
struct budget_fields {
    struct span caller, budget;
    uint64_t subject;
    uint64_t stamp, cost;            /* of TOP_BUDGETS, as are the next two */
    struct span address, account;    /* the account is a user's */
    struct span endpoint, call_site; /* of TOP_SPENDING */
};

struct budget_fields item_budget_fields(const struct item *item, enum top_kind kind);
