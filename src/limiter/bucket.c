/* Token and leaky buckets, as the generic cell rate algorithm: the state is the time at which the bucket is
 * full again. Debts are reckoned in `count`ths of a nanosecond. In that measure one unit is exactly
 * `period_ns`, so no rate drifts. */
#include "base/macros.h"
#include "limiter/kinds.h"

typedef unsigned __int128 wide;

#define LONGEST_DEBT_NS (2 * WEIR_MAX_PERIOD)

/* Nearly every debt fits 64 bits, where division is one instruction. */
static wide quotient(wide value, uint64_t divisor)
{
    return UNLIKELY(value >> 64) ? value / divisor : (uint64_t)value / divisor;
}

static wide quotient_up(wide value, uint64_t divisor)
{
    return quotient(value + divisor - 1, divisor);
}

static wide debt_of(const struct budget *budget, const struct weir_limit *limit, uint64_t now_ns)
{
    return budget->at_ns < now_ns ? 0 : (wide)(budget->at_ns - now_ns) * limit->count + budget->units;
}

static void set_debt(struct budget *budget, const struct weir_limit *limit, wide debt, uint64_t now_ns)
{
    debt = MIN(debt, (wide)LONGEST_DEBT_NS * limit->count);
    const uint64_t whole_ns = (uint64_t)quotient(debt, limit->count);
    budget->at_ns = debt ? now_ns + whole_ns : 0;
    budget->units = (uint64_t)debt - whole_ns * limit->count;
}

uint64_t bucket_used(const struct budget *budget, const struct weir_limit *limit, uint64_t now_ns)
{
    const wide used = quotient_up(debt_of(budget, limit, now_ns), limit->period_ns);
    return (uint64_t)MIN(used, BUDGET_MAX_UNITS);
}

uint64_t bucket_fits_at(const struct budget *budget, const struct weir_limit *limit, uint64_t most_used,
                        uint64_t now_ns)
{
    const wide debt = debt_of(budget, limit, now_ns);
    const wide bearable = (wide)most_used * limit->period_ns;
    return debt <= bearable ? now_ns : now_ns + (uint64_t)quotient_up(debt - bearable, limit->count);
}

uint64_t bucket_charge(struct budget *budget, const struct weir_limit *limit, uint64_t cost, uint64_t now_ns)
{
    set_debt(budget, limit, debt_of(budget, limit, now_ns) + (wide)cost * limit->period_ns, now_ns);
    return bucket_full_at(budget);
}

uint64_t bucket_time_for(const struct weir_limit *limit, uint64_t units)
{
    return (uint64_t)MIN(quotient((wide)units * limit->period_ns, limit->count), LONGEST_DEBT_NS);
}

bool bucket_same_receipt(const struct weir_limit *limit, uint64_t a_ns, uint64_t b_ns)
{
    return MAX(a_ns, b_ns) - MIN(a_ns, b_ns) <= bucket_time_for(limit, 1) / 2;
}

/* The receipt is when the bucket would have been full had nothing followed the charge. Whatever has refilled
 * of it by now is back already. */
void bucket_refund(struct budget *budget, const struct weir_limit *limit, uint64_t units, uint64_t receipt,
                   uint64_t now_ns)
{
    /* Those behind it in the queue have been told when to leave, so its place cannot be given out again. */
    const bool followed =
        limit->kind == WEIR_LEAKY_BUCKET && !bucket_same_receipt(limit, receipt, bucket_full_at(budget));
    if (receipt <= now_ns || followed)
        return;
    const wide debt = debt_of(budget, limit, now_ns);
    const wide back = MIN((wide)units * limit->period_ns, (wide)(receipt - now_ns) * limit->count);
    set_debt(budget, limit, debt - MIN(back, debt), now_ns);
}

void bucket_convert(struct budget *budget, const struct weir_limit *from, const struct weir_limit *to,
                    uint64_t now_ns)
{
    const wide debt = debt_of(budget, from, now_ns);
    const wide units = MIN(debt / from->period_ns, BUDGET_MAX_UNITS);
    const wide fraction = quotient_up(debt % from->period_ns * to->period_ns, from->period_ns);
    set_debt(budget, to, units * to->period_ns + fraction, now_ns);
}
