/* A fixed window with `over` or `notify` has two more budgets in its subject. They open together, and end
 * with the window.
 *
 *   total       1 more than what finished requests have spent: see gateway/totals.h. It starts from what the
 *               window's own budget holds.
 *   first end   the second at which the window was to end when they opened. A new billing day moves the end,
 *               so this is what tells one window from another. */
#pragma once

#include "limiter/rule.h"

/* How they stood when a request was decided. */
struct total_reading {
    uint64_t spent;
    uint64_t first_end_s;     /* 0 if they were not open */
    uint64_t end_ns, left_ns; /* the window's end by the store's clock, and the time until then */
};

static inline bool total_must_open(const struct weir_rule *rule, const struct budget *first_end)
{
    return first_end->units == 0 && !rule->variation.total_is_retired;
}

/* The end of the window that `budget` is in, or would open. */
static inline uint64_t total_window_end(const struct weir_rule *rule, const struct budget *budget,
                                        uint64_t wall_ns)
{
    return budget->units ? budget->at_ns : rule_window_end(rule, wall_ns);
}

static inline void total_set(struct budget *budget, uint64_t units, uint64_t end_ns)
{
    budget->units = MIN(units, BUDGET_MAX_UNITS);
    budget->at_ns = end_ns;
}

static inline struct total_reading total_reading_of(const struct weir_rule *rule, uint64_t total_units,
                                                    const struct budget *first_end, uint64_t wall_ns)
{
    const uint64_t end_ns = total_window_end(rule, first_end, wall_ns);
    return (struct total_reading){MAX(total_units, 1) - 1, first_end->units, end_ns, end_ns - wall_ns};
}
