/* Blocking work on the store's budgets, for commands and the admin API. For one thread at a time. */
#pragma once

#include "budgets/lease/state.h"
#include "budgets/redis/scripts.h"
#include "db/redis/keyspace.h"

struct budget_session {
    struct redis_client *client;
    struct weir_limiter *limiter; /* for its rules; it has the fleet's seed */
    struct budget_scripts scripts;
    struct fleet_state fleet; /* as of the start */
    struct shared_state state;
    struct buf value;
    struct error *error;
};

/* Reads the fleet's state, and offers it `seed` unless that is 0. End the session even if this fails. */
bool budget_session_begin(struct budget_session *session, const struct redis_keyspace *keyspace,
                          uint64_t seed, struct error *error);
void budget_session_end(struct budget_session *session);

/* The reply, for the caller to free, or NULL. `eval` may be NULL. */
redisReply *budget_session_run(struct budget_session *session, const struct redis_eval *eval);

/* Makes the session's state the value of `swap`. */
bool budget_session_draft(struct budget_session *session, struct swap *swap);

/* Sends the first `*count` swaps, or only one if the store has slots, and sets `*count` to that. As
 * budget_session_run. */
redisReply *budget_session_send(struct budget_session *session, struct swap *const *swaps, size_t *count);

/* Makes a stored value the session's state. */
bool budget_session_read(struct budget_session *session, struct span value);

/* Sends one swap. When another value is there, the session's state becomes that. */
enum swap_result budget_session_swap(struct budget_session *session, struct swap *swap);

/* Counts the gateways that the store has heard from in the last 10 s. */
bool fleet_count_gateways(const struct redis_keyspace *keyspace, uint64_t *count, struct error *error);
