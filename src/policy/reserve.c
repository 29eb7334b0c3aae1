#include "policy/reserve.h"

#include "limiter/outcome.h"

/* A bit for each unit of tokens or money in which the request could be refused. */
static unsigned enforced_units(const struct decision *decision)
{
    unsigned units = 0;
    for (size_t at = 0; decision->forwards && at < decision->plan.count; at++) {
        const struct rule *rule = decision->plan.rules[at];
        if (!rule->shadow && unit_is_metered(rule->unit))
            units |= 1U << rule->unit;
    }
    return units;
}

static enum decision_step reject_unmetered_work(struct decision *decision)
{
    return decision_reject(
        decision, 400,
        "This endpoint starts work whose tokens cannot be counted, so it cannot be used here.");
}

enum decision_step decision_reserve(struct decision *decision)
{
    const struct http_head *request = decision->request;
    struct metering *metering = &decision->metering;
    unsigned enforced = enforced_units(decision);
    if (enforced && request->websocket)
        return decision_reject(decision, 400, "Tokens cannot be counted on a WebSocket. Use HTTP requests.");
    if (!decision_has_prompt(decision)) {
        if (!enforced || request->method != METHOD_POST)
            return DECISION_READY;
        const struct operation operation = operation_at(request->path, decision->scratch);
        return operation.escapes_meter && !operation.only_amends ? reject_unmetered_work(decision)
                                                                 : DECISION_READY;
    }
    const char *mistake = metering_init(metering, decision->config, decision->settings.llm, request,
                                        decision->body, decision->scratch);
    if (metering->prompt.operation.only_amends && !decision->body_status)
        return DECISION_READY;
    if (metering->prompt.operation.is_upload)
        enforced = 0;
    if (enforced && metering->prompt.operation.escapes_meter)
        return reject_unmetered_work(decision);
    if (enforced && decision->body_status)
        return decision_reject_body(decision);
    if (enforced && mistake)
        return decision_reject(decision, 400, mistake);
    if ((enforced & 1U << UNIT_MONEY) && !metering->price && !metering->prompt.operation.is_free)
        return decision_reject(
            decision, 400,
            metering->prompt.model_len
                ? "This model has no price here, so it cannot be used. Check the request's \"model\"."
                : "This request names no \"model\", so it has no price here.");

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
    if (unit == UNIT_OUTPUT_TOKENS || (unit == UNIT_MONEY && decision->config->has_free_input))
        return false;
    if (!decision_has_prompt(decision))
        return false;
    const struct operation operation = operation_at(decision->request->path, decision->scratch);
    return !operation.is_free && !operation.only_amends;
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
        if (!unit_is_metered(unit)) {
            charge->cost = metering->costs[at];
            continue;
        }
        uint64_t room = decision->query.unavailable ? 0 : charge->outcome.remaining;
        /* It can pass only once others have settled, and must not do so with next to nothing reserved. */
        if (room < metering_cost_within(metering, unit, 0))
            room += metering->unsettled[at];
        charge->cost = metering_cost_within(metering, unit, MIN(room, charge->outcome.limit));
    }
}

uint64_t decision_least_cost(const struct decision *decision, size_t at)
{
    const enum limit_unit unit = decision->plan.rules[at]->unit;
    return decision->plan.is_elastic && unit_is_metered(unit)
               ? metering_cost_within(&decision->metering, unit, 0)
               : decision->plan.charges[at].cost;
}

bool decision_refit_budgets(struct decision *decision)
{
    struct plan *plan = &decision->plan;
    if (decision->query.verdict.allowed || decision->query.unavailable)
        return false;
    uint32_t refused = 0;
    for (size_t at = 0; at < plan->count; at++) {
        const struct weir_charge *charge = &plan->charges[at];
        const enum limit_unit unit = plan->rules[at]->unit;
        if (!charge_refuses(charge))
            continue;
        if (!unit_is_metered(unit) || charge->outcome.banned || charge->outcome.remaining >= charge->cost ||
            charge->outcome.remaining < metering_cost_within(&decision->metering, unit, 0))
            return false;
        refused |= UINT32_C(1) << at;
    }
    EACH_BIT (at, refused)
        plan->charges[at].cost = plan->charges[at].outcome.remaining;
    plan_retry(plan);
    return refused != 0;
}
