/* Bans that were made by hand. A banned request's plan is one charge to BAN_RULE, which is refused without
 * asking the budgets, so that it is answered and counted as any refusal is. */
#pragma once

#include "bans/set.h"
#include "policy/caller.h"
#include "policy/policy.h"

#define BAN_RULE_NAME "manual-ban" /* in place of a limit's name */

extern const struct rule BAN_RULE;

/* The handle that such a charge names, which is never charged. NULL as weir_rule is. */
const struct weir_rule *ban_rule_register(struct weir_limiter *limiter);

/* The longest ban on the principal or its account, or NULL. */
const struct ban *principal_find_ban(const struct ban_set *bans, const struct principal *principal);
