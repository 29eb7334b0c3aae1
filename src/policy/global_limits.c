#include "policy/global_limits.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/hash.h"
#include "config/limit.h"
#include "limiter/outcome.h"

#define HALF_LIFE_NS (8 * NS_PER_S)
#define LONGEST_WAIT_NS (60 * NS_PER_S) /* if room comes no sooner than this, there is nothing to share */

enum {
    BUDGET_SLOTS = 256, /* budgets or tenants whose hashes collide count as one */
    TENANT_SLOTS = 8192,
    LEAST_LEAD = 8, /* in requests; it is how far past twice a light tenant's use the top must be */
    SPARE_PART = 4, /* of a budget, at most */
};

/* A count that halves with time: the number of its half-life, and then the count, in 32 bits each. It stands
 * alone, and a race only loses an addition. */
typedef _Atomic uint64_t fading_count;

static struct global_budget {
    fading_count top;   /* the most requests admitted of any one tenant */
    fading_count spare; /* in units */
} budgets[BUDGET_SLOTS];
static fading_count admitted[TENANT_SLOTS];

static uint64_t fading_count_read(const fading_count *count, struct weir_time now)
{
    const uint64_t word = atomic_load_explicit(count, memory_order_relaxed);
    const uint64_t period = now.steady_ns / HALF_LIFE_NS, age = period - MIN(period, word >> 32);
    return (word & UINT32_MAX) >> MIN(age, 32);
}

static void fading_count_write(fading_count *count, uint64_t value, struct weir_time now)
{
    atomic_store_explicit(count, now.steady_ns / HALF_LIFE_NS << 32 | MIN(value, UINT32_MAX),
                          memory_order_relaxed);
}

/* One tenant at one budget. */
struct use {
    struct global_budget *budget;
    fading_count *admitted;
};

/* False if the charge is not to a budget that is shared this way. */
static bool find_use(const struct decision *decision, size_t at, struct use *use)
{
    const struct rule *rule = decision->plan.rules[at];
    const struct weir_charge *charge = &decision->plan.charges[at];
    if (!limit_is_per(rule->limit, PER_GLOBAL) || rule->kind == WEIR_LEAKY_BUCKET || rule->bans ||
        charge->cost == 0 || charge->flags & (WEIR_PEEK | WEIR_SHADOW))
        return false;
    const uint64_t budget = hash_span(rule_name(rule), charge->subject);
    const uint64_t tenant = caller_tenant(&decision->caller, decision->unproven, budget).id;
    *use = (struct use){&budgets[budget % BUDGET_SLOTS], &admitted[tenant % TENANT_SLOTS]};
    return true;
}

static bool is_light(struct use use, struct weir_time now)
{
    return 2 * fading_count_read(use.admitted, now) + LEAST_LEAD < fading_count_read(&use.budget->top, now);
}

void global_limits_set_spare(struct decision *decision, struct weir_time now)
{
    struct use use;
    for (size_t at = 0; at < decision->plan.count; at++)
        if (find_use(decision, at, &use))
            charge_set_spare(&decision->plan.charges[at], 2 * fading_count_read(use.admitted, now) >
                                                                  fading_count_read(&use.budget->top, now)
                                                              ? fading_count_read(&use.budget->spare, now)
                                                              : 0);
}

static void note_admitted(struct use use, struct weir_time now)
{
    const uint64_t count = fading_count_read(use.admitted, now) + 1;
    fading_count_write(use.admitted, count, now);
    if (count > fading_count_read(&use.budget->top, now))
        fading_count_write(&use.budget->top, count, now);
}

static void note_refused(struct use use, const struct weir_charge *charge, struct weir_time now)
{
    if (charge->outcome.wait_ns > LONGEST_WAIT_NS || !is_light(use, now))
        return;
    const uint64_t most = divide_up(charge->outcome.limit, SPARE_PART);
    const uint64_t spare = fading_count_read(&use.budget->spare, now);
    fading_count_write(&use.budget->spare, MIN(2 * (spare + charge_units(charge)), most), now);
}

void global_limits_note_verdict(const struct decision *decision, struct weir_time now)
{
    struct use use;
    for (size_t at = 0; decision_has_budgets(decision) && at < decision->plan.count; at++) {
        if (!find_use(decision, at, &use))
            continue;
        if (decision->query.verdict.allowed)
            note_admitted(use, now);
        else if (decision->plan.charges[at].outcome.refused)
            note_refused(use, &decision->plan.charges[at], now);
    }
}
