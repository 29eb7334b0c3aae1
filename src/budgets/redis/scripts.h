/* The calls that budgets make on the store, and their replies. The scripts hold no limiting logic. */
#pragma once

#include "budgets/lease/engine.h"
#include "db/redis/args.h"

enum { SWAPS_AT_ONCE = 64, SWEPT_AT_ONCE = 256 };

/* Builds one call at a time, which is good until the next. Start it as {prefix, gateway}, and end with
 * redis_args_fini. */
struct budget_caller {
    const char *prefix;
    uint64_t gateway;
    uint64_t
        former_gateway; /* this gateway's before it restarted, which a heartbeat takes off the list; or 0 */
    bool has_slots;     /* the store takes only keys of one slot in a call, as a cluster does */
    uint64_t looked_ms, tight_ms; /* when a swap last looked at the server's memory, and found it tight */
    size_t unseen_bytes;          /* written since it looked */
    struct redis_args args;
    struct redis_eval call;
};

/* Each of these returns NULL without memory. */

/* `now_ms` is on the fleet's steady clock. If the store has slots, `count` must be 1. */
const struct redis_eval *call_to_swap(struct budget_caller *caller, struct swap *const *swaps, size_t count,
                                      uint64_t now_ms);

/* For the reply to each such call, or NULL if it failed. */
void swap_note_memory(struct budget_caller *caller, const redisReply *reply, size_t count, uint64_t now_ms);

/* Sets `value` for SWAP_DIFFERS. A NULL reply is SWAP_FAILED. */
enum swap_result swap_result_at(const redisReply *reply, size_t index, struct span *value);

/* Deletes the values that have ended by `now_ms`, of those that the last such call's reply named. That may be
 * NULL. The reply names more. */
const struct redis_eval *call_to_sweep(struct budget_caller *caller, const redisReply *ended,
                                       uint64_t now_ms);

enum presence { PRESENCE_NONE, PRESENCE_SERVING, PRESENCE_LEAVING };

/* Reads the fleet's state. A `seed` that is not 0 becomes the fleet's if it has none. `clock` may be NULL. */
const struct redis_eval *call_to_meet(struct budget_caller *caller, enum presence presence, uint64_t seed,
                                      const struct fleet_clock *clock);

struct fleet_state {
    uint64_t seed; /* 0 if no gateway has used the store */
    uint64_t gateways;
    uint64_t store_ns;
    int64_t skew_ns;
    bool knew_caller; /* as running, before this call */
};

struct fleet_state fleet_state_of(const redisReply *reply);

static inline struct weir_time fleet_state_time(struct fleet_state state)
{
    return (struct weir_time){state.store_ns + (uint64_t)state.skew_ns, state.store_ns};
}

const struct redis_eval *call_to_note_ban(struct budget_caller *caller, uint64_t subject,
                                          uint64_t until_wall_ns, uint64_t now_wall_ns);

/* The reply has up to SWAPS_AT_ONCE subjects, in decimal, from the `first` on. */
const struct redis_eval *call_to_list_bans(struct budget_caller *caller, uint64_t now_wall_ns, size_t first);
