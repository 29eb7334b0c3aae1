/* Finds out whether a request is sure to be refused, before its body is read. */
#pragma once

#include "policy/decision.h"

/* For a decision that needs the body. Makes `plan` a look at the budgets which the body cannot change; it is
 * for decision_charge, and spends nothing. A refusal is final, and counts towards bans. Its headers leave out
 * the limits that are keyed on the body. */
void decision_plan_screening(struct decision *decision);

/* After a verdict that allows it. The decision goes on as if it had not asked. */
void decision_end_screening(struct decision *decision);
