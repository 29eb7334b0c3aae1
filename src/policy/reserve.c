#include "policy/reserve.h"

static bool enforces(const struct plan *plan, bool money)
{
    for (size_t at = 0; at < plan->count; at++) {
        const struct rule *rule = plan->rules[at];
        if (!rule->shadow && (money ? rule->unit == UNIT_MONEY : unit_is_metered(rule->unit)))
            return true;
    }
    return false;
}

enum decision_step decision_reserve(struct decision *decision)
{
    struct plan *plan = &decision->plan;
    struct metering *metering = &decision->metering;
    const bool is_limited = decision->forwards && enforces(plan, false);
    if (is_limited && decision->request->websocket)
        return decision_reject(decision, 400, "Tokens cannot be counted on a WebSocket. Use HTTP requests.");
    if (is_limited && (decision->request->method == METHOD_POST || decision_has_prompt(decision)) &&
        prompt_escapes_meter(decision->request->path, decision->scratch))
        return decision_reject(
            decision, 400,
            "This endpoint starts work whose tokens cannot be counted, so it cannot be used here.");
    if (!decision_has_prompt(decision))
        return DECISION_READY;
    if (is_limited && decision->body_status)
        return decision_reject_body(decision);
    const char *mistake = metering_init(metering, decision->config, decision->settings.llm, decision->request,
                                        decision->body, decision->scratch);
    if (is_limited && mistake)
        return decision_reject(decision, 400, mistake);
    if (!metering->price && !metering->prompt.is_free && enforces(plan, true))
        return decision_reject(
            decision, 400,
            "This model has no price here, so it cannot be used. Check the request's \"model\".");

    decision->is_metered = true;
    decision_price(decision);
    return DECISION_READY;
}

void decision_price(struct decision *decision)
{
    struct plan *plan = &decision->plan;
    struct metering *metering = &decision->metering;
    metering->tokens = (struct tokens){.input = metering->prompt.input, .output = metering->prompt.output};
    for (size_t at = 0; at < plan->count; at++) {
        if (unit_is_metered(plan->rules[at]->unit)) {
            plan->charges[at].cost = metering_cost(metering, plan->rules[at]->unit);
            plan->is_elastic = !metering->prompt.names_max;
        }
    }
}

bool decision_will_spend(const struct decision *decision, enum limit_unit unit)
{
    const struct config *config = decision->config;
    if (!decision_has_prompt(decision) || prompt_is_free(decision->request->path) ||
        unit == UNIT_OUTPUT_TOKENS)
        return false;
    for (size_t at = 0; unit == UNIT_MONEY && at < config->price_count; at++)
        if (config->prices[at].input == 0)
            return false;
    return true;
}

void decision_probe_budgets(struct decision *decision)
{
    for (size_t at = 0; at < decision->plan.count; at++) {
        decision->metering.costs[at] = decision->plan.charges[at].cost;
        decision->plan.charges[at].cost = 0;
    }
}

void decision_fit_budgets(struct decision *decision)
{
    const struct metering *metering = &decision->metering;
    for (size_t at = 0; at < decision->plan.count; at++) {
        struct weir_charge *charge = &decision->plan.charges[at];
        const enum limit_unit unit = decision->plan.rules[at]->unit;
        const uint64_t remaining = decision->query.unavailable ? 0 : charge->outcome.remaining;
        charge->cost =
            unit_is_metered(unit) ? metering_cost_within(metering, unit, remaining) : metering->costs[at];
    }
}
