#include "client/rate_cap.h"

#include "base/clock.h"
#include "limiter/budget.h"

/* Timers wake late. A request no later than this counts as punctual, or each would put off all the rest. */
#define PUNCTUAL_NS (3 * NS_PER_MS)

static struct weir_limit limit_of(struct rate rate)
{
    return (struct weir_limit){"rate", WEIR_TOKEN_BUCKET, .count = rate.count, .period_ns = rate.period_ns,
                               .burst = 1};
}

bool rate_cap_parse_rate(const char *text, struct rate *rate, struct error *error)
{
    if (!rate_parse(span_of(text), rate, error))
        return false;
    const struct weir_limit limit = limit_of(*rate);
    const char *fault = weir_limit_check(&limit);
    if (fault)
        return error_set(error, "%s", fault);
    return true;
}

static struct budget budget_at(const struct rate_cap *rate_cap, const struct weir_limit *limit,
                               uint64_t now_ns)
{
    /* Whoever spent last may have had another rate. */
    struct budget budget = {.at_ns = rate_cap->at_ns, .units = rate_cap->units % limit->count};
    budget_advance(&budget, limit, now_ns);
    return budget;
}

uint64_t rate_cap_ready_at(const struct rate_cap *rate_cap, struct rate rate, uint64_t now_ns)
{
    if (!rate.count)
        return now_ns;
    const struct weir_limit limit = limit_of(rate);
    struct budget budget = budget_at(rate_cap, &limit, now_ns);
    return budget_fits_at(&budget, &limit, 1, now_ns);
}

void rate_cap_spend(struct rate_cap *rate_cap, struct rate rate, uint64_t now_ns)
{
    if (!rate.count)
        return;
    const uint64_t lately_ns = now_ns - MIN(now_ns, PUNCTUAL_NS);
    const uint64_t due_ns = rate_cap_ready_at(rate_cap, rate, lately_ns);
    const uint64_t at_ns = due_ns > lately_ns ? due_ns : now_ns;
    const struct weir_limit limit = limit_of(rate);
    struct budget budget = budget_at(rate_cap, &limit, at_ns);
    budget_charge(&budget, &limit, 1, at_ns);
    *rate_cap = (struct rate_cap){budget.at_ns, budget.units};
}
