/* Keeps the biggest users of a limit with `per: global` from taking every unit as it comes free.
 *
 * Once a tenant that uses little of such a budget has been refused, those that use much must leave some units
 * spare, for a while. A leaky bucket has a queue to share instead: see gateway/turn.c. One table of fixed
 * size serves the process, from any thread, and outlives reloads. */
#pragma once

#include "policy/decision.h"

/* Both are for a plan that `has_global`: the first before a charge, and the second after its verdict. */
void global_limits_set_spare(struct decision *decision, struct weir_time now);
void global_limits_note_verdict(const struct decision *decision, struct weir_time now);
