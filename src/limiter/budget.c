/* What the kinds of limit have in common, and the two that are mere counters. Every algorithm uses
 * integers only. */
#include "base/macros.h"
#include "limiter/kinds.h"

static bool is_bucket(const struct weir_limit *limit)
{
    return limit->kind == WEIR_TOKEN_BUCKET || limit->kind == WEIR_LEAKY_BUCKET;
}

uint64_t budget_idle_at(const struct budget *budget, const struct weir_limit *limit)
{
    if (is_bucket(limit))
        return bucket_full_at(budget);
    if (budget->units == 0)
        return 0;
    if (limit->kind == WEIR_SLIDING_WINDOW)
        return window_newest(budget) + limit->period_ns;
    if (limit->kind == BUDGET_BAN)
        return budget->at_ns + limit->period_ns;
    return limit->kind == WEIR_FIXED_WINDOW ? budget->at_ns : WEIR_NEVER;
}

void budget_advance(struct budget *budget, const struct weir_limit *limit, uint64_t now_ns)
{
    if (limit->kind == WEIR_SLIDING_WINDOW) {
        while (budget->units && budget->at_ns + limit->period_ns <= now_ns)
            window_drop_oldest(budget);
    } else if (budget_idle_at(budget, limit) <= now_ns) {
        budget_clear(budget);
    }
}

uint64_t budget_used(const struct budget *budget, const struct weir_limit *limit, uint64_t now_ns)
{
    return is_bucket(limit) ? bucket_used(budget, limit, now_ns) : budget->units;
}

uint64_t budget_capacity(const struct weir_limit *limit)
{
    return limit->kind == WEIR_LEAKY_BUCKET ? limit->queue + 1 : budget_size(limit);
}

uint64_t budget_fits_at(const struct budget *budget, const struct weir_limit *limit, uint64_t cost,
                        uint64_t now_ns)
{
    const uint64_t capacity = budget_capacity(limit);
    if (cost > capacity)
        return WEIR_NEVER;

    const uint64_t most_used = capacity - cost;
    if (is_bucket(limit))
        return bucket_fits_at(budget, limit, most_used, now_ns);
    if (budget->units <= most_used)
        return now_ns;
    if (limit->kind == WEIR_SLIDING_WINDOW)
        return window_fits_at(budget, limit, most_used);
    return limit->kind == WEIR_FIXED_WINDOW ? budget->at_ns : now_ns + WEIR_SECOND;
}

uint64_t budget_resets_at(const struct budget *budget, const struct weir_limit *limit, uint64_t now_ns)
{
    if (budget_unspent(budget))
        return now_ns;
    if (limit->kind == WEIR_SLIDING_WINDOW)
        return budget->at_ns + limit->period_ns;
    return limit->kind == WEIR_CONCURRENT ? now_ns + WEIR_SECOND : budget_idle_at(budget, limit);
}

uint64_t budget_charge(struct budget *budget, const struct weir_limit *limit, uint64_t cost, uint64_t now_ns)
{
    if (is_bucket(limit))
        return bucket_charge(budget, limit, cost, now_ns);

    cost = MIN(cost, BUDGET_MAX_UNITS - budget->units);
    if (cost == 0)
        return 0;
    if (limit->kind == WEIR_SLIDING_WINDOW)
        return window_charge(budget, limit, cost, now_ns);
    if (limit->kind == WEIR_FIXED_WINDOW && budget->units == 0 && budget->at_ns <= now_ns)
        budget->at_ns = budget_window_end(limit, now_ns);
    budget->units += cost;
    return budget->at_ns;
}

void budget_refund(struct budget *budget, const struct weir_limit *limit, uint64_t units, uint64_t receipt,
                   uint64_t now_ns)
{
    if (is_bucket(limit)) {
        bucket_refund(budget, limit, units, receipt, now_ns);
    } else if (limit->kind == WEIR_SLIDING_WINDOW) {
        if (receipt + limit->period_ns > now_ns)
            window_refund(budget, units, receipt);
    } else if (receipt == budget->at_ns || (receipt > now_ns && receipt < budget->at_ns)) {
        /* The second is a window whose end a new calendar has put off. */
        budget->units -= MIN(units, budget->units);
        if (budget->units == 0)
            budget_clear(budget);
    }
}

void budget_take_back(struct budget *budget, const struct weir_limit *limit, uint64_t units, uint64_t now_ns)
{
    if (limit->kind != WEIR_SLIDING_WINDOW) {
        budget_refund(budget, limit, units, budget_idle_at(budget, limit), now_ns);
        return;
    }
    const uint64_t kept = budget->units - MIN(budget->units, units);
    while (budget->units > kept)
        budget_refund(budget, limit, budget->units - kept, budget->at_ns, now_ns);
}

/* Replays both windows' charges in order of time, so that each leaves when it would have. */
static void absorb_window(struct budget *budget, struct budget *other, const struct weir_limit *limit,
                          uint64_t times, uint64_t now_ns)
{
    struct budget own = *budget;
    budget_clear(budget);
    while (own.units || other->units) {
        const bool is_own = own.units && (other->units == 0 || own.at_ns <= MIN(other->at_ns, now_ns));
        struct budget *from = is_own ? &own : other;
        const struct budget_mark before = {from->at_ns, from->units};
        window_drop_oldest(from);
        if (is_own)
            budget_charge(budget, limit, before.units - from->units, before.at_ns);
        else
            budget_charge(budget, limit, (before.units - from->units) * times, MIN(before.at_ns, now_ns));
    }
}

void budget_absorb(struct budget *budget, const struct budget *from, const struct weir_limit *limit,
                   uint64_t times, uint64_t now_ns)
{
    struct budget rest = *from;
    budget_advance(&rest, limit, now_ns);

    if (limit->kind == BUDGET_BAN) {
        if (rest.at_ns > budget->at_ns)
            *budget = rest;
    } else if (limit->kind == WEIR_SLIDING_WINDOW) {
        absorb_window(budget, &rest, limit, times, now_ns);
    } else {
        if (limit->kind == WEIR_FIXED_WINDOW && budget->units == 0 && times)
            budget->at_ns = rest.at_ns;
        budget_charge(budget, limit, budget_used(&rest, limit, now_ns) * times, now_ns);
    }
}

static bool same_state(const struct weir_limit *from, const struct weir_limit *to)
{
    if (from->kind != to->kind || is_bucket(from))
        return false;
    return from->kind != WEIR_FIXED_WINDOW ||
           (from->period_ns == to->period_ns && from->months == to->months);
}

bool budget_convert(struct budget *budget, const struct weir_limit *from, const struct weir_limit *to,
                    struct weir_time now)
{
    budget_advance(budget, from, budget_clock(from, now));
    if (is_bucket(from) && is_bucket(to)) {
        bucket_convert(budget, from, to, now.steady_ns);
    } else if (same_state(from, to)) {
        budget_advance(budget, to, budget_clock(to, now));
    } else {
        const uint64_t used = budget_used(budget, from, budget_clock(from, now));
        budget_clear(budget);
        /* Requests in flight are no spending, and nobody would free slots made of spending. */
        if (from->kind != WEIR_CONCURRENT && to->kind != WEIR_CONCURRENT)
            budget_charge(budget, to, used, budget_clock(to, now));
        return false;
    }
    return true;
}
