#include "budgets/redis/scripts.h"

#include "base/clock.h"
#include "db/redis/memory.h"
#include "limiter/codec.h"

/* See struct swap. A reserved value is "R", the gateway, its `since` and the reservation's end, and then the
 * state. The reply has a word for each key: the value that differs, or a number from enum swap_result.
 * If it `looks` at the server's memory and that is tight, the reply has one word more. If it is full, no
 * value may be new or grow into another 64 bytes.
 *
 * A step of the server's clock would end every TTL. So where the keys can end with the index of `expiry`,
 * values have none, and are listed there by when they end on the fleet's clock. */
static const char swap_script[] =
    "local node, now, reserved_ms, looks = struct.unpack('<c8I8I8B', ARGV[1])\n"
    "local expiry, ends = #KEYS == #ARGV and table.remove(KEYS), {}\n"
    "local results = redis.call('MGET', unpack(KEYS))\n"
    "if looks == 1 then\n" LUA_ROOM "  local left, most, evicts = room(" SHARE_FOR_BUDGETS ")\n"
    "  if evicts and left < most / 8 then results[#KEYS + 1] = 1 end\n"
    "  for i = 1, evicts and left < 0 and #KEYS or 0 do\n"
    "    local size, stored = #ARGV[i + 1] - 25, #(results[i] or '')\n"
    "    if math.ceil(size / 64) > math.ceil(stored / 64) then " LUA_REFUSE " end\n"
    "  end\n"
    "end\n"
    "for i = 1, #KEYS do\n"
    "  local value, order, outranked = results[i] or '', ARGV[i + 1], false\n"
    "  local expected, since, life, insists, start = struct.unpack('<c8I8I8B', order)\n"
    "  if string.byte(value) == 82 and #value > 25 then\n"
    "    local holder, held_since, held_until, rest = struct.unpack('<c8I8I8', value, 2)\n"
    "    outranked = holder ~= node and held_until > now and held_since <= since\n"
    "    value = string.sub(value, rest)\n"
    "  end\n"
    "  if (value == '' and '\\0\\0\\0\\0\\0\\0\\0\\0' or string.sub(value, 2, 9)) ~= expected then\n"
    "    if insists == 1 and value ~= '' and not outranked then\n"
    "      local reservation = struct.pack('<c8I8I8', node, since, now + reserved_ms)\n"
    "      redis.call('SET', KEYS[i], 'R' .. reservation .. value, 'KEEPTTL')\n"
    "    end\n"
    "    results[i] = value\n"
    "  elseif #order < start then\n"
    "    results[i] = 0\n"
    "  elseif outranked then\n"
    "    results[i] = 2\n"
    "  elseif expiry then\n"
    "    redis.call('SET', KEYS[i], string.sub(order, start))\n"
    "    ends[#ends + 1] = now + life\n"
    "    ends[#ends + 1] = string.match(KEYS[i], 'b:%d+$')\n"
    "    results[i] = 0\n"
    "  else\n"
    "    redis.call('SET', KEYS[i], string.sub(order, start), 'PX', life)\n"
    "    results[i] = 0\n"
    "  end\n"
    "end\n"
    "if #ends > 0 then redis.call('ZADD', expiry, unpack(ends)) end\n"
    "return results\n";

_Static_assert(SWAP_DONE == 0 && SWAP_RESERVED == 2, "as the script says");

/* KEYS are the index, and values that had ended when it was last read. ARGV is the fleet's time, their names
 * in the index, and how many more to list. A value that has a TTL was written since, without the index. */
static const char sweep_script[] =
    "for i = 2, #KEYS do\n"
    "  local ends = redis.call('ZSCORE', KEYS[1], ARGV[i])\n"
    "  if ends and tonumber(ends) <= tonumber(ARGV[1]) then\n"
    "    redis.call('ZREM', KEYS[1], ARGV[i])\n"
    "    if redis.call('PTTL', KEYS[i]) == -1 then redis.call('DEL', KEYS[i]) end\n"
    "  end\n"
    "end\n"
    "return redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[#ARGV])\n";

/* A gateway counts as running for ten seconds after its last heartbeat. Seeds and skews stay text, as Lua's
 * numbers could not hold them. */
static const char meet_script[] =
    "local presence, node, seed, seen_skew, wanted_skew, former = unpack(ARGV)\n"
    "local time, fields = redis.call('TIME'), redis.call('HGETALL', KEYS[1])\n"
    "local fleet, changes, nodes = {}, {}, 0\n"
    "local function set(name, value)\n"
    "  fleet[name] = value\n"
    "  table.insert(changes, name)\n"
    "  table.insert(changes, value)\n"
    "end\n"
    "for i = 1, #fields, 2 do fleet[fields[i]] = fields[i + 1] end\n"
    "if fleet.version and fleet.version ~= '1' then\n"
    "  return redis.error_reply('ERR a newer Weir keeps its budgets here; upgrade this one')\n"
    "end\n"
    "if not fleet.seed and seed ~= '0' then set('version', '1') set('seed', seed) set('skew', wanted_skew) "
    "end\n"
    "if fleet.skew == seen_skew and seen_skew ~= wanted_skew then set('skew', wanted_skew) end\n"
    "node = 'node:' .. node\n"
    "local known = fleet[node] and 1 or 0\n"
    "if presence == '1' and fleet[node] ~= time[1] then set(node, time[1]) end\n"
    "if #changes > 0 then redis.call('HSET', KEYS[1], unpack(changes)) end\n"
    "for name, seen in pairs(fleet) do\n"
    "  if string.sub(name, 1, 5) == 'node:' then\n"
    "    if math.abs(time[1] - seen) > 10 or name == 'node:' .. former or (presence == '2' and name == node) "
    "then\n"
    "      redis.call('HDEL', KEYS[1], name)\n"
    "    else\n"
    "      nodes = nodes + 1\n"
    "    end\n"
    "  end\n"
    "end\n"
    "return {fleet.seed or '0', nodes, time[1], time[2], fleet.skew or '0', known}\n";

_Static_assert(PRESENCE_SERVING == 1 && PRESENCE_LEAVING == 2, "as the script says");

static const char note_ban_script[] =
    "redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, math.min(redis.call('TIME')[1], ARGV[3]) - 1)\n"
    "return redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])\n";

static const char list_bans_script[] =
    "return redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], '+inf', 'LIMIT', ARGV[2], ARGV[3])\n";

static struct redis_args *begin(struct budget_caller *caller, const char *key)
{
    redis_args_clear(&caller->args);
    redis_args_add_key(&caller->args, caller->prefix, key);
    return &caller->args;
}

static const struct redis_eval *complete(struct budget_caller *caller, const char *script)
{
    return redis_args_eval(&caller->args, script, &caller->call) ? &caller->call : NULL;
}

/* A look at the server's memory takes as long as the rest of a swap. So while there is plenty, few swaps
 * look. */
static bool looks_at_memory(struct budget_caller *caller, struct swap *const *swaps, size_t count,
                            uint64_t now_ms)
{
    enum { EVERY_MS = 100, EVERY_BYTES = 16 << 10, BYTES_PER_KEY = 128, WARY_MS = 10000 };
    for (size_t i = 0; i < count; i++)
        caller->unseen_bytes += BYTES_PER_KEY + swaps[i]->value.len;
    if (now_ms - caller->tight_ms > WARY_MS && now_ms - caller->looked_ms < EVERY_MS &&
        caller->unseen_bytes < EVERY_BYTES)
        return false;
    caller->looked_ms = now_ms;
    caller->unseen_bytes = 0;
    return true;
}

void swap_note_memory(struct budget_caller *caller, const redisReply *reply, size_t count, uint64_t now_ms)
{
    if (!reply || redis_count(reply) > count)
        caller->tight_ms = now_ms;
}

const struct redis_eval *call_to_swap(struct budget_caller *caller, struct swap *const *swaps, size_t count,
                                      uint64_t now_ms)
{
    struct redis_args *args = &caller->args;
    struct buf *bytes = &args->bytes;
    redis_args_clear(args);
    for (size_t i = 0; i < count; i++) {
        char name[sizeof "b:" + U64_DIGITS] = "b:";
        put_u64(name + strlen("b:"), swaps[i]->subject);
        redis_args_add_key(args, caller->prefix, name);
    }
    if (!caller->has_slots)
        redis_args_add_key(args, caller->prefix, "expiry");
    codec_put_fixed(bytes, caller->gateway);
    codec_put_fixed(bytes, now_ms);
    codec_put_fixed(bytes, SWAP_RESERVED_MS);
    buf_add_char(bytes, (char)looks_at_memory(caller, swaps, count, now_ms));
    redis_args_end(args);
    for (size_t i = 0; i < count; i++) {
        codec_put_fixed(bytes, swaps[i]->expected);
        codec_put_fixed(bytes, swaps[i]->since_ms);
        codec_put_fixed(bytes, swaps[i]->life_ms);
        buf_add_char(bytes, (char)swaps[i]->insists);
        buf_add(bytes, swaps[i]->value);
        redis_args_end(args);
    }
    return complete(caller, swap_script);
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

const struct redis_eval *call_to_sweep(struct budget_caller *caller, const redisReply *ended, uint64_t now_ms)
{
    struct redis_args *args = begin(caller, "expiry");
    for (size_t i = 0; i < redis_count(ended); i++) {
        const char *name = redis_span(redis_at(ended, i)).ptr;
        redis_args_add_key(args, caller->prefix, name ? name : "");
    }
    redis_args_add_u64(args, now_ms);
    for (size_t i = 0; i < redis_count(ended); i++)
        redis_args_add(args, redis_span(redis_at(ended, i)));
    redis_args_add_u64(args, SWEPT_AT_ONCE);
    return complete(caller, sweep_script);
}

const struct redis_eval *call_to_meet(struct budget_caller *caller, enum presence presence, uint64_t seed,
                                      const struct fleet_clock *clock)
{
    struct redis_args *args = begin(caller, "fleet");
    redis_args_add_u64(args, presence);
    redis_args_add_u64(args, caller->gateway);
    redis_args_add_u64(args, seed);
    redis_args_add_u64(args, clock ? (uint64_t)clock->skew_ns : 0);
    redis_args_add_u64(args, clock ? (uint64_t)clock->wanted_skew_ns : 0);
    redis_args_add_u64(args, caller->former_gateway);
    return complete(caller, meet_script);
}

struct fleet_state fleet_state_of(const redisReply *reply)
{
    return (struct fleet_state){
        .seed = redis_u64(redis_at(reply, 0)),
        .gateways = redis_u64(redis_at(reply, 1)),
        .store_ns = redis_u64(redis_at(reply, 2)) * NS_PER_S + redis_u64(redis_at(reply, 3)) * NS_PER_US,
        .skew_ns = (int64_t)redis_u64(redis_at(reply, 4)),
        .knew_caller = redis_u64(redis_at(reply, 5)) != 0,
    };
}

const struct redis_eval *call_to_note_ban(struct budget_caller *caller, uint64_t subject,
                                          uint64_t until_wall_ns, uint64_t now_wall_ns)
{
    struct redis_args *args = begin(caller, "bans");
    redis_args_add_u64(args, divide_up(until_wall_ns, NS_PER_S));
    redis_args_add_u64(args, subject);
    redis_args_add_u64(args, now_wall_ns / NS_PER_S);
    return complete(caller, note_ban_script);
}

const struct redis_eval *call_to_list_bans(struct budget_caller *caller, uint64_t now_wall_ns, size_t first)
{
    struct redis_args *args = begin(caller, "bans");
    redis_args_add_u64(args, now_wall_ns / NS_PER_S);
    redis_args_add_u64(args, first);
    redis_args_add_u64(args, SWAPS_AT_ONCE);
    return complete(caller, list_bans_script);
}
