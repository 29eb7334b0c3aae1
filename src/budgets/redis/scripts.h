/* The scripts that budgets run on the store (*.lua here), and their replies. They hold no limiting logic. */
#pragma once

#include "budgets/lease/engine.h"
#include "db/redis/args.h"

enum { SWAPS_AT_ONCE = 64, SWEPT_AT_ONCE = 256 };

/* Builds one EVAL at a time, which is good until the next. Start it as {prefix, gateway}, and end with
 * redis_args_fini. */
struct budget_scripts {
    const char *prefix;
    uint64_t gateway;
    uint64_t former_gateway; /* its number before a restart, for a heartbeat to take off the list; or 0 */
    bool has_slots;          /* the store takes only keys of one slot in a script, as a cluster does */
    uint64_t looked_ms, tight_ms; /* when a swap last looked at the server's memory, and found it tight */
    size_t unseen_bytes;          /* written since it looked */
    struct redis_args args;
    struct redis_eval eval;
};

/* Each of these returns NULL without memory. */

/* `now_ms` is on the fleet's steady clock. If the store has slots, `count` must be 1. */
const struct redis_eval *script_swap(struct budget_scripts *scripts, struct swap *const *swaps, size_t count,
                                     uint64_t now_ms);

/* For the reply to each of those, or NULL if it failed. */
void swap_note_memory(struct budget_scripts *scripts, const redisReply *reply, size_t count, uint64_t now_ms);

/* Sets `value` for SWAP_DIFFERS. A NULL reply is SWAP_FAILED. */
enum swap_result swap_result_at(const redisReply *reply, size_t index, struct span *value);

/* Deletes the values in `ended` (the last sweep's reply, or NULL) that have ended. The reply names more. */
const struct redis_eval *script_sweep(struct budget_scripts *scripts, const redisReply *ended,
                                      uint64_t now_ms);

enum presence { PRESENCE_NONE, PRESENCE_SERVING, PRESENCE_LEAVING };

/* Reads the fleet's state. A `seed` that is not 0 becomes the fleet's if it has none. `clock` may be NULL. */
const struct redis_eval *script_heartbeat(struct budget_scripts *scripts, enum presence presence,
                                          uint64_t seed, const struct fleet_clock *clock);

struct fleet_state {
    uint64_t seed; /* 0 if no gateway has used the store */
    uint64_t gateways;
    uint64_t store_ns;
    int64_t skew_ns;
    bool knew_gateway;  /* as running, before this heartbeat */
    uint64_t maxmemory; /* 0 for none */
};

struct fleet_state fleet_state_of(const redisReply *reply);

static inline struct weir_time fleet_state_time(struct fleet_state state)
{
    return (struct weir_time){state.store_ns + (uint64_t)state.skew_ns, state.store_ns};
}

const struct redis_eval *script_note_ban(struct budget_scripts *scripts, uint64_t subject,
                                         uint64_t until_wall_ns, uint64_t now_wall_ns);

/* The reply has up to SWAPS_AT_ONCE subjects, in decimal, from the `first` on. */
const struct redis_eval *script_list_bans(struct budget_scripts *scripts, uint64_t now_wall_ns, size_t first);
