#include "config/limit.h"

#include <inttypes.h>
#include <stdio.h>

const char *limit_kind_name(enum weir_kind kind)
{
    static const char *const NAMES[] = {
        [WEIR_TOKEN_BUCKET] = "token_bucket", [WEIR_SLIDING_WINDOW] = "sliding_window",
        [WEIR_FIXED_WINDOW] = "fixed_window", [WEIR_LEAKY_BUCKET] = "leaky_bucket",
        [WEIR_CONCURRENT] = "concurrent",
    };
    return NAMES[kind];
}

const char *limit_unit_name(enum limit_unit unit)
{
    static const char *const NAMES[] = {
        [UNIT_COST] = "cost",
        [UNIT_REQUESTS] = "requests",
        [UNIT_TOKENS] = "tokens",
        [UNIT_INPUT_TOKENS] = "input_tokens",
        [UNIT_OUTPUT_TOKENS] = "output_tokens",
        [UNIT_MONEY] = "money",
    };
    return NAMES[unit];
}

struct weir_limit limit_for_limiter(const struct limit *limit, const struct allowance *allowance)
{
    const bool on_calendar = limit->kind == WEIR_FIXED_WINDOW;
    return (struct weir_limit){
        .name = limit->name.ptr,
        .kind = limit->kind,
        .months = on_calendar ? allowance->rate.months : 0,
        .count = allowance->rate.count,
        .period_ns = on_calendar ? rate_nominal_ns(allowance->rate) : allowance->rate.period_ns,
        .burst = limit->kind == WEIR_TOKEN_BUCKET ? allowance->size : 0,
        .queue = limit->kind == WEIR_LEAKY_BUCKET ? allowance->size : 0,
        .ban = {limit->ban.after, limit->ban.within_ns, limit->ban.for_ns, limit->ban.max_ns},
    };
}

/* Callers of several tiers take turns on a budget that is not a key's. If each converted it to its own kind
 * or period, the shortest window would wipe out what the longest has to remember. */
static bool needs_own_state(const struct limit *limit, const struct allowance *allowance)
{
    const bool is_window = limit->kind == WEIR_SLIDING_WINDOW || limit->kind == WEIR_FIXED_WINDOW;
    return !limit_is_per(limit, PER_KEY) &&
           (limit->kind != limit->model->kind ||
            (is_window && rate_nominal_ns(allowance->rate) != rate_nominal_ns(limit->model->allowance.rate)));
}

void limit_budget_name(const struct limit *limit, const struct allowance *allowance,
                       char name[WEIR_MAX_NAME + 1])
{
    const size_t size = WEIR_MAX_NAME + 1;
    /* What was spent in tokens must not be taken for millionths when a limit comes to count money. */
    const char *unit = limit->unit == UNIT_MONEY ? "@money" : "";
    if (needs_own_state(limit, allowance))
        snprintf(name, size, "%s@%" PRIx32 "/%s/%" PRIu64 "%s", limit->name.ptr, limit->origin,
                 limit_kind_name(limit->kind), rate_nominal_ns(allowance->rate), unit);
    else if (limit->origin)
        snprintf(name, size, "%s@%" PRIx32 "%s", limit->name.ptr, limit->origin, unit);
    else
        snprintf(name, size, "%s%s", limit->name.ptr, unit);
}

struct span limit_name_in(const char *budget_name)
{
    return (struct span){budget_name, strcspn(budget_name, "@")};
}

struct allowance limit_at_rate(const struct limit *limit, struct allowance before, struct rate rate)
{
    if (limit->burst_given || limit->kind == WEIR_LEAKY_BUCKET)
        return (struct allowance){rate, before.size};
    struct weir_limit converted = limit_for_limiter(limit, &(struct allowance){rate, 0});
    return (struct allowance){rate, weir_limit_size(&converted)};
}

const char *limit_fault(const struct limit *limit, const struct allowance *allowance)
{
    struct weir_limit converted = limit_for_limiter(limit, allowance);
    return weir_limit_check(&converted);
}

const char *limit_size_name(const struct limit *limit)
{
    if (limit->kind == WEIR_TOKEN_BUCKET)
        return "burst";
    return limit->kind == WEIR_LEAKY_BUCKET ? "queue" : NULL;
}

uint64_t limit_extra(const struct limit *limit, const struct allowance *allowance)
{
    const uint64_t most = WEIR_MAX_COUNT - allowance->rate.count;
    return limit->over_percent == OVER_ALLOW ? most
                                             : MIN(most, allowance->rate.count * limit->over_percent / 100);
}

bool limit_follows_account(const struct limit *limit)
{
    return limit->kind == WEIR_FIXED_WINDOW &&
           (limit_is_per(limit, PER_ACCOUNT) || limit_is_per(limit, PER_KEY));
}

uint64_t limit_highest_cost(const struct limit *limit, const struct allowance *allowance)
{
    if (limit->unit != UNIT_COST || limit->kind == WEIR_CONCURRENT)
        return UINT64_MAX;
    /* Beside those that wait, one unit leaves at once. */
    return allowance->size + (limit->kind == WEIR_LEAKY_BUCKET) + limit_extra(limit, allowance);
}

bool limit_is_per(const struct limit *limit, enum per_kind kind)
{
    for (size_t i = 0; i < limit->per_count; i++)
        if (limit->per[i].kind == kind)
            return true;
    return false;
}

bool allowance_same(const struct allowance *a, const struct allowance *b)
{
    return a->size == b->size && a->rate.count == b->rate.count && a->rate.period_ns == b->rate.period_ns &&
           a->rate.months == b->rate.months;
}

bool limit_same(const struct limit *a, const struct limit *b, size_t tier_count)
{
    for (struct tier tier = {0}; tier.index < tier_count; tier.index++)
        if (!allowance_same(limit_allowance(a, &tier), limit_allowance(b, &tier)))
            return false;
    for (size_t i = 0; i < a->per_count; i++)
        if (a->per[i].kind != b->per[i].kind || !span_equal(a->per[i].name, b->per[i].name))
            return false;
    return a->kind == b->kind && a->per_count == b->per_count && a->unit == b->unit &&
           a->shadow == b->shadow && a->hidden == b->hidden && a->ban.after == b->ban.after &&
           a->ban.within_ns == b->ban.within_ns && a->ban.for_ns == b->ban.for_ns &&
           a->ban.max_ns == b->ban.max_ns && a->over_percent == b->over_percent &&
           memcmp(a->notify_percents, b->notify_percents, sizeof a->notify_percents) == 0 &&
           memcmp(a->refund_statuses, b->refund_statuses, sizeof a->refund_statuses) == 0;
}
