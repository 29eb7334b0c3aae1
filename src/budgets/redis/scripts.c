#include "budgets/redis/scripts.h"

#include "base/clock.h"
#include "limiter/codec.h"

extern const char budgets_heartbeat_lua[], budgets_list_bans_lua[], budgets_note_ban_lua[],
    budgets_swap_lua[], budgets_sweep_lua[];

_Static_assert(SWAP_DONE == 0 && SWAP_RESERVED == 2 && PRESENCE_SERVING == 1 && PRESENCE_LEAVING == 2,
               "swap.lua and heartbeat.lua have these numbers too");

static struct redis_args *begin(struct budget_scripts *scripts, const char *key)
{
    redis_args_clear(&scripts->args);
    redis_args_add_key(&scripts->args, scripts->prefix, key);
    return &scripts->args;
}

static const struct redis_eval *complete(struct budget_scripts *scripts, const char *script)
{
    return redis_args_eval(&scripts->args, script, &scripts->eval) ? &scripts->eval : NULL;
}

/* A look at the server's memory takes as long as the rest of a swap. So while there is plenty, few swaps
 * look. */
static bool looks_at_memory(struct budget_scripts *scripts, struct swap *const *swaps, size_t count,
                            uint64_t now_ms)
{
    enum { EVERY_MS = 100, EVERY_BYTES = 16 << 10, BYTES_PER_KEY = 128, WARY_MS = 10000 };
    for (size_t i = 0; i < count; i++)
        scripts->unseen_bytes += BYTES_PER_KEY + swaps[i]->value.len;
    if (now_ms - scripts->tight_ms > WARY_MS && now_ms - scripts->looked_ms < EVERY_MS &&
        scripts->unseen_bytes < EVERY_BYTES)
        return false;
    scripts->looked_ms = now_ms;
    scripts->unseen_bytes = 0;
    return true;
}

void swap_note_memory(struct budget_scripts *scripts, const redisReply *reply, size_t count, uint64_t now_ms)
{
    if (!reply || redis_count(reply) > count)
        scripts->tight_ms = now_ms;
}

const struct redis_eval *script_swap(struct budget_scripts *scripts, struct swap *const *swaps, size_t count,
                                     uint64_t now_ms)
{
    struct redis_args *args = &scripts->args;
    struct buf *bytes = &args->bytes;
    redis_args_clear(args);
    for (size_t i = 0; i < count; i++) {
        char name[sizeof "b:" + U64_DIGITS] = "b:";
        put_u64(name + strlen("b:"), swaps[i]->subject);
        redis_args_add_key(args, scripts->prefix, name);
    }
    if (!scripts->has_slots)
        redis_args_add_key(args, scripts->prefix, "expiry");
    codec_put_fixed(bytes, scripts->gateway);
    codec_put_fixed(bytes, now_ms);
    codec_put_fixed(bytes, SWAP_RESERVED_MS);
    buf_add_char(bytes, (char)looks_at_memory(scripts, swaps, count, now_ms));
    redis_args_end(args);
    for (size_t i = 0; i < count; i++) {
        codec_put_fixed(bytes, swaps[i]->expected);
        codec_put_fixed(bytes, swaps[i]->since_ms);
        codec_put_fixed(bytes, swaps[i]->life_ms);
        buf_add_char(bytes, (char)swaps[i]->insists);
        buf_add(bytes, swaps[i]->value);
        redis_args_end(args);
    }
    return complete(scripts, budgets_swap_lua);
}

enum swap_result swap_result_at(const redisReply *reply, size_t index, struct span *value)
{
    const redisReply *result = redis_at(reply, index);
    *value = redis_span(result);
    if (!result)
        return SWAP_FAILED;
    if (result->type == REDIS_REPLY_STRING)
        return SWAP_DIFFERS;
    return redis_u64(result) == SWAP_DONE ? SWAP_DONE : SWAP_RESERVED;
}

const struct redis_eval *script_sweep(struct budget_scripts *scripts, const redisReply *ended,
                                      uint64_t now_ms)
{
    struct redis_args *args = begin(scripts, "expiry");
    for (size_t i = 0; i < redis_count(ended); i++) {
        const char *name = redis_span(redis_at(ended, i)).ptr;
        redis_args_add_key(args, scripts->prefix, name ? name : "");
    }
    redis_args_add_u64(args, now_ms);
    for (size_t i = 0; i < redis_count(ended); i++)
        redis_args_add(args, redis_span(redis_at(ended, i)));
    redis_args_add_u64(args, SWEPT_AT_ONCE);
    return complete(scripts, budgets_sweep_lua);
}

const struct redis_eval *script_heartbeat(struct budget_scripts *scripts, enum presence presence,
                                          uint64_t seed, const struct fleet_clock *clock)
{
    struct redis_args *args = begin(scripts, "fleet");
    redis_args_add_u64(args, presence);
    redis_args_add_u64(args, scripts->gateway);
    redis_args_add_u64(args, seed);
    redis_args_add_u64(args, clock ? (uint64_t)clock->skew_ns : 0);
    redis_args_add_u64(args, clock ? (uint64_t)clock->wanted_skew_ns : 0);
    redis_args_add_u64(args, scripts->former_gateway);
    return complete(scripts, budgets_heartbeat_lua);
}

struct fleet_state fleet_state_of(const redisReply *reply)
{
    return (struct fleet_state){
        .seed = redis_u64(redis_at(reply, 0)),
        .gateways = redis_u64(redis_at(reply, 1)),
        .store_ns = redis_u64(redis_at(reply, 2)) * NS_PER_S + redis_u64(redis_at(reply, 3)) * NS_PER_US,
        .skew_ns = (int64_t)redis_u64(redis_at(reply, 4)),
        .knew_gateway = redis_u64(redis_at(reply, 5)) != 0,
        .maxmemory = redis_u64(redis_at(reply, 6)),
    };
}

const struct redis_eval *script_note_ban(struct budget_scripts *scripts, uint64_t subject,
                                         uint64_t until_wall_ns, uint64_t now_wall_ns)
{
    struct redis_args *args = begin(scripts, "bans");
    redis_args_add_u64(args, divide_up(until_wall_ns, NS_PER_S));
    redis_args_add_u64(args, subject);
    redis_args_add_u64(args, now_wall_ns / NS_PER_S);
    return complete(scripts, budgets_note_ban_lua);
}

const struct redis_eval *script_list_bans(struct budget_scripts *scripts, uint64_t now_wall_ns, size_t first)
{
    struct redis_args *args = begin(scripts, "bans");
    redis_args_add_u64(args, now_wall_ns / NS_PER_S);
    redis_args_add_u64(args, first);
    redis_args_add_u64(args, SWAPS_AT_ONCE);
    return complete(scripts, budgets_list_bans_lua);
}
