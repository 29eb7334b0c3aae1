#include "gateway/capacity/script.h"

#include "base/clock.h"
#include "capacity/seating.h"

extern const char gateway_capacity_lua[];

enum { WAS_KNOWN, HELD, HAS_SLICE, SLICE_IN_US, FIRST_PEER };
enum { PEER_ID, PEER_HELD, PEER_REPORT, PEER_FIELDS };

bool capacity_script(struct redis_args *args, const char *prefix, const char *name, uint64_t gateway,
                     const struct sync_request *request, struct redis_eval *eval)
{
    redis_args_clear(args);
    buf_printf(&args->bytes, "%s:capacity:%s", prefix, name);
    redis_args_end(args);
    args->key_count = 1;
    redis_args_add_u64(args, gateway);
    redis_args_add(args, request->report);
    const uint64_t numbers[] = {request->sequence,
                                request->limit,
                                request->running,
                                request->seats,
                                divide_up(request->slice_ns, NS_PER_US),
                                request->horizon_ns / NS_PER_US,
                                request->interval_ns / NS_PER_US,
                                seating_slack_ns(request->interval_ns) / NS_PER_US};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        redis_args_add_u64(args, numbers[i]);
    return redis_args_eval(args, gateway_capacity_lua, eval);
}

static uint32_t u32_at(const redisReply *reply, size_t index)
{
    return (uint32_t)MIN(redis_u64(redis_at(reply, index)), UINT32_MAX);
}

bool capacity_script_reply(const redisReply *reply, struct buf *peers, struct sync_reply *read)
{
    const uint64_t longest_us = 7 * 86400 * (NS_PER_S / NS_PER_US);
    buf_clear(peers);
    for (size_t at = FIRST_PEER; at + PEER_FIELDS <= redis_count(reply); at += PEER_FIELDS) {
        const struct sync_peer peer = {redis_u64(redis_at(reply, at + PEER_ID)),
                                       u32_at(reply, at + PEER_HELD),
                                       redis_span(redis_at(reply, at + PEER_REPORT))};
        buf_add(peers, (struct span){(const char *)&peer, sizeof peer});
    }
    *read = (struct sync_reply){
        .was_known = u32_at(reply, WAS_KNOWN),
        .held = u32_at(reply, HELD),
        .has_slice = u32_at(reply, HAS_SLICE),
        .slice_in_ns = MIN(redis_u64(redis_at(reply, SLICE_IN_US)), longest_us) * NS_PER_US,
        .peers = (const void *)peers->ptr,
        .peer_count = peers->len / sizeof(struct sync_peer),
    };
    return redis_count(reply) >= FIRST_PEER && !peers->failed;
}
