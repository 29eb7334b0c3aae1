/* Budgets on a shared store. Its keys:
 *
 *     PREFIX:b:SUBJECT  a subject's state (budgets/lease/state.h), which expires when it is idle
 *     PREFIX:bans       the subjects that have been banned, by when the ban ends; only for listing
 *     PREFIX:fleet      the seed that subjects are hashed with, the clock's skew, and the gateways */
#pragma once

#include "budgets/budgets.h"

struct config;
struct redis_keyspace;

/* With `serving` it starts the thread that talks to the store. It succeeds while the store is down.
 * `keyspace` outlives the result, and its client is for bans and resets. */
struct budgets *redis_budgets_open(const struct config *config, const struct redis_keyspace *keyspace,
                                   bool serving, struct error *error);
