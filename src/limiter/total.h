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

/* Tells the reading's window from the budget's others. One that is shorter than a minute may end within a
 * second, and no calendar moves it. */
static inline uint64_t total_window_ms(const struct weir_rule *rule, const struct total_reading *reading)
{
    if (reading->first_end_s && rule->limit.period_ns >= 60 * WEIR_SECOND)
        return reading->first_end_s * 1000;
    return reading->end_ns / (WEIR_SECOND / 1000);
}

/* Whether `end_ns` ends a later window than the reading's. A new calendar moves an end by less than this: see
 * calendar_align. */
static inline bool total_is_later(const struct weir_rule *rule, const struct total_reading *reading,
                                  uint64_t end_ns)
{
    return end_ns > reading->end_ns + rule->limit.period_ns / 5 * 2;
}

/* For how long after its window a shared store still takes charges to a total. */
static inline uint64_t total_grace_ns(const struct weir_rule *rule)
{
    return MIN(30 * rule->limit.period_ns, 24 * 3600 * WEIR_SECOND);
}

/* `open_end_ns` is the end of the `first end` budget, or 0. While `own` is unspent, a new calendar moves its
 * window at once, so they open again to end with it. */
static inline bool total_must_open(const struct weir_rule *rule, uint64_t open_end_ns,
                                   const struct budget *own, uint64_t wall_ns)
{
    if (open_end_ns == 0)
        return !rule->variation.total_is_retired;
    return own->units == 0 && open_end_ns != rule_window_end(rule, wall_ns);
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
