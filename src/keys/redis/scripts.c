#include "keys/redis/scripts.h"

#include "db/redis/memory.h"
#include "keys/row.h"

struct redis_args key_script_args(const struct redis_keyspace *keyspace)
{
    static const char *const names[] = {"{keys}:rows", "{keys}:names", "{keys}:changes", "{keys}:replaced",
                                        "{keys}:head"};
    struct redis_args args = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        redis_args_add_key(&args, keyspace->prefix, names[i]);
    return args;
}

void key_script_add_row(struct redis_args *args, const struct key *key)
{
    key_row_put(&args->bytes, key);
    redis_args_end(args);
}

bool key_script_read_row(struct span row, struct key *key, struct error *error)
{
    return key_row_get(row, key) ||
           error_set(error, "a key in the store is damaged or missing; restore the store from a backup");
}

#define PRELUDE                                                                                              \
    "local rows, names, changes, replaced, head = unpack(KEYS)\n"                                            \
    "local state = redis.call('HMGET', head, 'count', 'revision', 'staged', 'until', 'adder')\n"             \
    "for i = 1, 4 do state[i] = tonumber(state[i]) or 0 end\n"                                               \
    "local count, revision, staged, busy_until, adder = unpack(state)\n"                                     \
    "local function serial_of(name)\n"                                                                       \
    "  local serial = redis.call('HGET', names, name)\n"                                                     \
    "  return serial and tonumber(serial) <= count and serial\n"                                             \
    "end\n"                                                                                                  \
    "local function names_in(row)\n"                                                                         \
    "  local found = {row:sub(2, 9)}\n"                                                                      \
    "  for i = 1, row:byte(1) do found[i + 1] = row:sub(32 * i - 22, 32 * i + 9) end\n"                      \
    "  return found\n"                                                                                       \
    "end\n"

#define WRITING                                                                                              \
    PRELUDE                                                                                                  \
    LUA_NOW                                                                                                  \
    "local function publish(first, last)\n"                                                                  \
    "  revision = math.max(now, revision + 1)\n"                                                             \
    "  redis.call('ZADD', changes, revision, first .. '-' .. last)\n"                                        \
    "  redis.call('HSET', head, 'revision', revision, 'count', math.max(count, last))\n"                     \
    "end\n"

/* `clear` removes some staged rows, and is true when none is left. */
#define STAGING                                                                                              \
    WRITING                                                                                                  \
    "local function clear()\n"                                                                               \
    "  local left = math.max(staged - 500, 0)\n"                                                             \
    "  for serial = count + left + 1, count + staged do\n"                                                   \
    "    local row = redis.call('HGET', rows, serial)\n"                                                     \
    "    if row then redis.call('HDEL', names, unpack(names_in(row))) end\n"                                 \
    "    redis.call('HDEL', rows, serial)\n"                                                                 \
    "  end\n"                                                                                                \
    "  staged = left\n"                                                                                      \
    "  redis.call('HSET', head, 'staged', left, 'adder', '', 'until', 0)\n"                                  \
    "  return left == 0\n"                                                                                   \
    "end\n"

#define READING                                                                                              \
    PRELUDE                                                                                                  \
    "local since = tonumber(ARGV[1])\n"                                                                      \
    "local remembers = since == 0 or since == revision or since < revision and\n"                            \
    "  redis.call('ZCOUNT', changes, since, since) + redis.call('ZCOUNT', replaced, since, since) > 0\n"

#define READING_ON                                                                                           \
    READING                                                                                                  \
    "if not remembers then return redis.error_reply('ERR it lost changes while they were read') end\n"

/* Run again, it finds its last row among the keys, or its rows among those staged. */
const char KEY_ADD[] = STAGING
    "local token, first, size, lenient = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == '1'\n"
    "local is_last = first + #ARGV - 4 == size\n"
    "if adder ~= token then\n"
    "  if is_last and not lenient and serial_of(ARGV[#ARGV]:sub(2, 9)) then return {1, size} end\n"
    "  if first > 0 then return redis.error_reply('ERR the addition was interrupted; try again') end\n"
    "  if busy_until > now_ms then return {3} end\n"
    "  if not clear() then return {4} end\n"
    "end\n" LUA_STOP_BATCHES
    "if staged < first then return redis.error_reply('ERR part of the addition was lost; try again') end\n"
    "local from, all, ends, n = 5 + staged - first, {}, {}, 0\n"
    "for i = from, #ARGV do\n"
    "  local own = names_in(ARGV[i])\n"
    "  for j = 1, #own do all[n + j] = own[j] end\n"
    "  n = n + #own\n"
    "  ends[i] = n\n"
    "end\n"
    "local stored = n > 0 and redis.call('HMGET', names, unpack(all))\n"
    "local new_rows, new_names, seen, r, m, taken = {}, {}, {}, 0, 0, nil\n"
    "for i = from, #ARGV do\n"
    "  local start, free = (ends[i - 1] or 0) + 1, true\n"
    "  for j = start, ends[i] do free = free and not stored[j] and not seen[all[j]] end\n"
    "  if free then\n"
    "    staged = staged + 1\n"
    "    local serial = string.format('%d', count + staged)\n"
    "    new_rows[r + 1], new_rows[r + 2], r = serial, ARGV[i], r + 2\n"
    "    for j = start, ends[i] do\n"
    "      new_names[m + 1], new_names[m + 2], seen[all[j]], m = all[j], serial, true, m + 2\n"
    "    end\n"
    "  elseif not lenient then\n"
    "    taken = staged\n"
    "    break\n"
    "  end\n"
    "end\n"
    "if r > 0 then\n"
    "  redis.call('HSET', rows, unpack(new_rows))\n"
    "  redis.call('HSET', names, unpack(new_names))\n"
    "end\n"
    "if taken or not is_last then\n"
    "  redis.call('HSET', head, 'staged', staged, 'adder', token, 'until', now_ms + 5000)\n"
    "  return taken and {2, taken} or {1, 0}\n"
    "end\n"
    "if staged > 0 then publish(count + 1, count + staged) end\n"
    "redis.call('HDEL', head, 'staged', 'adder', 'until')\n"
    "return {1, staged}";

const char KEY_ABANDON[] = STAGING "return (adder == ARGV[1] or adder == '') and not clear() and 1 or 0";

const char KEY_FIND[] = PRELUDE "local serial = serial_of(ARGV[1])\n"
                                "return serial and redis.call('HGET', rows, serial)";

/* A store at its maxmemory lets a script go on whose first write only removes, so a key can still be revoked.
 */
const char KEY_REPLACE[] =
    WRITING "local old, new = ARGV[1], ARGV[2]\n"
            "local serial = serial_of(old:sub(2, 9))\n"
            "local stored = serial and redis.call('HGET', rows, serial)\n"
            "if stored == new then return 1 end\n"
            "if stored ~= old then return 3 end\n"
            "local own = names_in(new)\n"
            "for _, owner in ipairs(redis.call('HMGET', names, unpack(own))) do\n"
            "  if owner and owner ~= serial then return 2 end\n"
            "end\n"
            "redis.call('ZREMRANGEBYRANK', replaced, 0, -10000)\n"
            "local before = redis.call('ZSCORE', changes, serial .. '-' .. serial)\n"
            "if before then redis.call('ZADD', replaced, before, before) end\n"
            "for _, name in ipairs(own) do redis.call('HSET', names, name, serial) end\n"
            "redis.call('HSET', rows, serial, new)\n"
            "publish(serial, serial)\n"
            "return 1";

const char KEY_CHANGES[] = READING
    "if not remembers then return {revision, count} end\n"
    "local later = since == revision and {} or\n"
    "  redis.call('ZRANGEBYSCORE', changes, '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])\n"
    "for i = 2, #later, 2 do later[i] = tonumber(later[i]) end\n"
    "return {revision, count, later}";

const char KEY_ORIGIN[] =
    PRELUDE LUA_NOW "local oldest = redis.call('ZRANGE', changes, 0, 0, 'WITHSCORES')[2] or now\n"
                    "return count > 0 and {redis.call('HGET', rows, 1), math.max(now - oldest, 0)}";

static const char ROWS[] =
    READING_ON "local last, serials = math.min(tonumber(ARGV[2]), count), {}\n"
               "local before = math.max(last - ARGV[3], 0)\n"
               "for i = 1, last - before do serials[i] = before + i end\n"
               "return {last, last > 0 and redis.call('HMGET', rows, unpack(serials)) or {}}";

redisReply *key_script_rows(struct redis_keyspace *keyspace, uint64_t revision, uint64_t last, uint64_t count,
                            struct error *error)
{
    struct redis_args args = key_script_args(keyspace);
    redis_args_add_u64(&args, revision);
    redis_args_add_u64(&args, last);
    redis_args_add_u64(&args, count);
    return redis_keyspace_run(keyspace, ROWS, &args, error);
}

const char KEY_COMPARE[] =
    READING_ON "local function standing(row)\n"
               "  local serial = serial_of(row:sub(2, 9))\n"
               "  if serial then return redis.call('HGET', rows, serial) == row and 's' or 'd' end\n"
               "  for _, name in ipairs({unpack(names_in(row), 2)}) do\n"
               "    if serial_of(name) then return 'o' end\n"
               "  end\n"
               "  return 'm'\n"
               "end\n"
               "local letters = {}\n"
               "for i = 2, #ARGV do letters[i - 1] = standing(ARGV[i]) end\n"
               "return {revision, table.concat(letters)}";
