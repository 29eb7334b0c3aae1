#include "policy/screen.h"

#include "policy/reserve.h"

static bool depends_on_body(const struct limit *limit)
{
    for (size_t at = 0; at < limit->per_count; at++)
        if (limit->per[at].kind == PER_BODY)
            return true;
    return false;
}

void decision_plan_screening(struct decision *decision)
{
    struct plan *plan = &decision->plan;
    /* A route that waits for the body may yet lower the cost. */
    const unsigned awaited = decision->settings.body_effects;
    const uint64_t cost = awaited ? MIN(decision->cost, 1) : decision->cost;
    if (awaited & EFFECT_FREES) {
        plan_clear(plan);
        return;
    }
    decision_plan_read_only(decision);
    size_t kept = 0;
    for (size_t at = 0; at < plan->count; at++) {
        const struct rule *rule = plan->rules[at];
        if (depends_on_body(rule->limit) ||
            (unit_is_metered(rule->unit) && !decision_will_spend(decision, rule->unit)))
            continue;
        plan->rules[kept] = rule;
        plan->marks[kept] = plan->marks[at];
        plan->charges[kept] = plan->charges[at];
        plan->charges[kept].cost = rule->unit == UNIT_COST ? cost : 1;
        plan->charges[kept++].flags |= WEIR_PEEK;
    }
    plan->count = kept;
    if (decision->unproven)
        plan_add_address(plan, decision->policy, decision->policy->failed_auth, &decision->caller.address, 1,
                         WEIR_PEEK);
}

void decision_end_screening(struct decision *decision)
{
    decision->has_verdict = false;
    plan_clear(&decision->plan);
}
