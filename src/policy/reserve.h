/* The part of a decision that reserves tokens and money. settle.h settles them. */
#pragma once

#include "policy/decision.h"

/* Whether the request's body is a prompt, and its answer is to be metered. */
static inline bool decision_has_prompt(const struct decision *decision)
{
    return decision->settings.llm && decision->forwards && !decision->settings.exempt &&
           !decision->is_repeat && decision->request->body != BODY_NONE;
}

/* On a route with `llm`, sets the costs of the plan's limits in tokens and money. */
enum decision_step decision_reserve(struct decision *decision);

/* Its last step: reserves what `metering.prompt` allows itself. */
void decision_price(struct decision *decision);

/* Whether the request is sure to cost something in that unit, before its body has been read. */
bool decision_will_spend(const struct decision *decision, enum limit_unit unit);

/* A plan that `is_elastic` is decided twice. The first makes it read the budgets, and the second, with their
 * outcomes, makes it reserve no more than they have left. */
void decision_probe_budgets(struct decision *decision);
void decision_fit_budgets(struct decision *decision);

/* The least room in its budget with which one of the plan's charges would pass. */
uint64_t decision_least_cost(const struct decision *decision, size_t at);

/* Budgets can change between the two. True if the plan was refused, and now asks for less, which fits. */
bool decision_refit_budgets(struct decision *decision);
