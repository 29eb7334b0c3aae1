/* Blocking work on the store's budgets, for commands and the admin API. One thread at a time may use a desk.
 */
#pragma once

#include "budgets/lease/ledger.h"
#include "budgets/redis/scripts.h"
#include "db/redis/client.h"

struct budget_desk {
    struct redis_client *client;
    struct weir_limiter *limiter; /* for its rules; it has the fleet's seed */
    struct budget_caller caller;
    struct fleet_state fleet; /* as of the start */
    struct ledger ledger;
    struct buf value;
    struct error *error;
};

/* Reads the fleet's state, and offers it `seed` unless that is 0. End the desk even if this fails. */
bool desk_begin(struct budget_desk *desk, struct redis_client *client, const char *prefix, uint64_t seed,
                struct error *error);
void desk_end(struct budget_desk *desk);

/* The reply, for the caller to free, or NULL. `call` may be NULL. */
redisReply *desk_run(struct budget_desk *desk, const struct redis_call *call);

/* Makes the desk's ledger the value of `swap`. */
bool desk_draft(struct budget_desk *desk, struct swap *swap);

/* Sends one swap. When another value is there, the desk's ledger becomes that. */
enum swap_result desk_swap(struct budget_desk *desk, struct swap *swap);
