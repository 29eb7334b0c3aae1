#include "replies/redis/scripts.h"

#include <stdio.h>

#include "base/clock.h"
#include "db/redis/memory.h"
#include "limiter/codec.h"

_Static_assert(RECORD_LOST == 1 && RECORD_SAVED == 2 && RECORD_TOO_LARGE == 3 && RECORD_RUNNING == 4 &&
                   RECORD_TAKEN == 1 && RECORD_CALLER_FULL == 2 && RECORD_STORE_FULL == 3 &&
                   RECORD_FAILED == 4 && RECORD_DUPLICATE == 5 && RECORD_NO_MEMORY == 6 &&
                   RECORD_OVERHEAD_BYTES == 256 && RECORDS_PER_SIGNATURE == 16 && RECORD_SWEEP_MOST == 256,
               "the scripts spell these as numbers");

/* A reply of up to this size is stored and read without a look at the server's memory. */
#define SMALL_REPLY "4096"

/* ARGV starts with the token, the signature and the digest of a whole body. The last two may be empty. It
 * ends with the gateway's time, which `own_ms` takes off it. */
#define PRELUDE                                                                                              \
    LUA_NOW                                                                                                  \
    "local record, sizes, ledger, signatures, alias, due = unpack(KEYS)\n"                                   \
    "local own_ms, id = tonumber(table.remove(ARGV)), record:match('%x*$')\n"                                \
    "local token, signature, body = unpack(ARGV)\n"                                                          \
    "local state, holder, alive, entry =\n"                                                                  \
    "  unpack(redis.call('HMGET', record, 'state', 'token', 'alive', 'entry'))\n"                            \
    "local mine = state == '4' and holder == token\n"                                                        \
    "local function renew() redis.call('HSET', record, 'alive', now_ms + 5000, 'renewed', own_ms) end\n"

/* `find` gives the reply for a record or a duplicate, if there is one. It needs the alias's request as
 * ARGV[4]. Replies on their way out take memory too, so one that there is no room to send reads as still
 * running. */
#define READING                                                                                              \
    LUA_ROOM                                                                                                 \
    "local function read(key, result)\n"                                                                     \
    "  local state, alive, renewed = unpack(redis.call('HMGET', key, 'state', 'alive', 'renewed'))\n"        \
    "  local lost = state == '4' and math.abs(alive - 5000 - now_ms) > 5000 and\n"                           \
    "               math.abs((renewed or 0) - own_ms) > 5000\n"                                              \
    "  local size = redis.call('HSTRLEN', key, 'reply')\n"                                                   \
    "  local waits = false\n"                                                                                \
    "  if size > " SMALL_REPLY " then\n"                                                                     \
    "    local left, _, evicts = room(" SHARE_FOR_BATCHES ")\n"                                              \
    "    waits = evicts and left < size\n"                                                                   \
    "  end\n"                                                                                                \
    "  state = waits and 4 or lost and 1 or state\n"                                                         \
    "  return {result, state, unpack(redis.call('HMGET', key, 'request', 'body', 'status', 'fields',\n"      \
    "                                           waits and '' or 'reply', 'trailers', 'print'))}\n"           \
    "end\n"                                                                                                  \
    "local function is_duplicate()\n"                                                                        \
    "  local count = 0\n"                                                                                    \
    "  for _, member in ipairs(redis.call('ZRANGEBYLEX', signatures, '[' .. signature, '(' .. signature .. " \
    "';')) do\n"                                                                                             \
    "    local other = member:sub(#signature + 2)\n"                                                         \
    "    if redis.call('ZSCORE', ledger, other) then\n"                                                      \
    "      local its = other:match('%x*$')\n"                                                                \
    "      count = count + 1\n"                                                                              \
    "      if body == '' or its == '' or its == body or count == 16 then return true end\n"                  \
    "    end\n"                                                                                              \
    "  end\n"                                                                                                \
    "end\n"                                                                                                  \
    "local function find(result)\n"                                                                          \
    "  if state then return read(record, result) end\n"                                                      \
    "  if redis.call('HGET', alias, 'request') == ARGV[4] then return read(alias, result) end\n"             \
    "  return signature ~= '' and is_duplicate() and {5}\n"                                                  \
    "end\n"
enum { RESULT, STATE, REQUEST, BODY, STATUS, FIELDS, REPLY, TRAILERS, PRINT };

/* `refund` gives when the entry was to expire, unless it is gone. `cap` needs ARGV[5] to [7] from add_caps.
 */
#define COUNTING                                                                                             \
    "local function resize(caller, bytes)\n"                                                                 \
    "  for _, name in ipairs({caller, 'all'}) do\n"                                                          \
    "    if redis.call('HINCRBY', sizes, name, bytes) <= 0 then redis.call('HDEL', sizes, name) end\n"       \
    "  end\n"                                                                                                \
    "end\n"                                                                                                  \
    "local function charge(caller, bytes, expiry)\n"                                                         \
    "  local new = caller .. ':' .. bytes .. ':' .. token\n"                                                 \
    "  if signature ~= '' then\n"                                                                            \
    "    new = new .. ':' .. signature .. ':' .. body\n"                                                     \
    "    redis.call('ZADD', signatures, 0, signature .. ':' .. new)\n"                                       \
    "  end\n"                                                                                                \
    "  if redis.call('ZADD', ledger, expiry, new) == 1 then resize(caller, bytes) end\n"                     \
    "  redis.call('HSET', record, 'entry', new)\n"                                                           \
    "end\n"                                                                                                  \
    "local function refund(old)\n"                                                                           \
    "  local expiry = tonumber(redis.call('ZSCORE', ledger, old))\n"                                         \
    "  local caller, bytes, signed = old:match('(%d+):(%d+):%d+:?(%x*)')\n"                                  \
    "  if redis.call('ZREM', ledger, old) == 1 then resize(caller, -bytes) end\n"                            \
    "  if signed ~= '' then redis.call('ZREM', signatures, signed .. ':' .. old) end\n"                      \
    "  return expiry\n"                                                                                      \
    "end\n"                                                                                                  \
    "local function cap(bytes)\n"                                                                            \
    "  local own, all = unpack(redis.call('HMGET', sizes, ARGV[5], 'all'))\n"                                \
    "  return (own or 0) + bytes > tonumber(ARGV[6]) and 2 or (all or 0) + bytes > tonumber(ARGV[7]) and "   \
    "3\n"                                                                                                    \
    "end\n"

static const char RECALL[] = PRELUDE READING "return find(0) or {0}";

/* A claim that is granted says how large a reply may be sent: the server holds a command in memory before a
 * script can judge it, and every worker of the fleet may send one at once. */
static const char CLAIM[] = PRELUDE READING COUNTING
    "local left, most = room(" SHARE_FOR_CLAIMS ")\n"
    "local reply_room = left - most * (" SHARE_FOR_CLAIMS " - " SHARE_FOR_REPLIES ")\n"
    "local granted = most == math.huge and {0} or {0, math.max(math.min(reply_room, most / 32), " SMALL_REPLY
    ")}\n"
    "local found = mine and granted or find(1)\n"
    "if found then return found end\n"
    "if redis.call('HEXISTS', record, 'retracted:' .. token) == 1 then return {4} end\n"
    "local full = cap(256) or left < 0 and 6\n"
    "if full then return {full} end\n"
    "redis.call('HSET', record, 'state', 4, 'token', token, 'request', ARGV[9], 'print', ARGV[10])\n"
    "renew()\n"
    "local expiry = math.max(now_ms, own_ms) + ARGV[8]\n"
    "charge(ARGV[5], 256, expiry)\n"
    "redis.call('ZADD', due, expiry, id)\n"
    "for _, key in ipairs({record, ledger, sizes}) do redis.call('PERSIST', key) end\n"
    "return granted";
enum { REPLY_ROOM = 1 };

static const char RENEW[] =
    PRELUDE "if mine then renew() end\n"
            "if mine and ARGV[4] ~= '' then redis.call('HSET', record, 'body', ARGV[4]) end\n"
            "return 0";

/* The reply that crosses a cap is still kept, so a caller whose requests come one at a time loses none. */
static const char CONCLUDE[] = PRELUDE LUA_ROOM COUNTING
    "if not mine then return 0 end\n"
    "local ending, size = ARGV[8], ARGV[11] and #ARGV[11] + #ARGV[12] + #ARGV[13]\n"
    "if size and (cap(0) or size > " SMALL_REPLY " and room(" SHARE_FOR_REPLIES
    ") + size < 0) then ending = '3' end\n"
    "local expiry, bytes = refund(entry), 256\n"
    "if ending == '0' or not expiry then return redis.call('DEL', record) + redis.call('ZREM', due, id) end\n"
    "if ending == '2' then\n"
    "  redis.call('HSET', record, 'fields', ARGV[11], 'reply', ARGV[12], 'trailers', ARGV[13])\n"
    "  bytes = bytes + size\n"
    "end\n"
    "redis.call('HSET', record, 'state', ending, 'print', ARGV[4], 'body', ARGV[9], 'status', ARGV[10])\n"
    "charge(ARGV[5], bytes, expiry)\n"
    "return 0";

/* It leaves a mark for two minutes, by which a claim that arrives later still is ignored. */
static const char RETRACT[] = PRELUDE COUNTING
    "if state and not mine then return 0 end\n"
    "if mine then\n"
    "  refund(entry)\n"
    "  redis.call('ZREM', due, id)\n"
    "  redis.call('HDEL', record, 'state', 'token', 'alive', 'renewed', 'entry', 'request', 'print')\n"
    "end\n"
    "redis.call('HSET', record, 'retracted:' .. token, 1)\n"
    "return redis.call('PEXPIRE', record, 120000)";

/* Refunds expired entries. Gives the number of those, and then the ids of expired records. */
static const char FIND_EXPIRED[] = PRELUDE COUNTING
    "local past_ms = math.min(now_ms, own_ms)\n"
    "local entries = redis.call('ZRANGEBYSCORE', ledger, 0, past_ms, 'LIMIT', 0, 256)\n"
    "for _, old in ipairs(entries) do refund(old) end\n"
    "return {#entries, unpack(redis.call('ZRANGEBYSCORE', due, 0, past_ms, 'LIMIT', 0, 256))}";

/* A script may touch only the keys that it is given: `due`, and then records. One may have been claimed anew.
 */
static const char DELETE_EXPIRED[] =
    LUA_NOW "local past_ms = math.min(now_ms, ARGV[1])\n"
            "for i = 2, #KEYS do\n"
            "  local id = KEYS[i]:match('%x*$')\n"
            "  if (tonumber(redis.call('ZSCORE', KEYS[1], id)) or math.huge) <= past_ms then\n"
            "    redis.call('DEL', KEYS[i])\n"
            "    redis.call('ZREM', KEYS[1], id)\n"
            "  end\n"
            "end\n"
            "return 0";

static void add_record_key(struct redis_args *args, const char *prefix, const struct digest *id)
{
    char name[sizeof "{records}:" + 2 * sizeof *id];
    hex_format(put_span(name, SPAN("{records}:")), id->bytes, DIGEST_SIZE);
    redis_args_add_key(args, prefix, name);
}

/* The first bytes of a digest in hexadecimal, or an empty argument. */
static void add_start(struct redis_args *args, const struct digest *digest, size_t bytes)
{
    char text[2 * DIGEST_SIZE + 1];
    hex_format(text, digest->bytes, bytes);
    redis_args_add(args, span_of(text));
}

static void add_prelude(struct redis_args *args, const char *prefix, const struct record_query *query)
{
    enum { SIGNATURE_BYTES = 16, BODY_BYTES = 8 };
    add_record_key(args, prefix, &query->id);
    redis_args_add_key(args, prefix, "{records}:sizes");
    redis_args_add_key(args, prefix, "{records}:ledger");
    redis_args_add_key(args, prefix, "{records}:signatures");
    add_record_key(args, prefix, &query->alias.id);
    redis_args_add_key(args, prefix, "{records}:due");
    redis_args_add_u64(args, query->token);
    add_start(args, &query->signature, record_has_signature(query) ? SIGNATURE_BYTES : 0);
    add_start(args, &query->mine.body.digest, query->mine.body.whole ? BODY_BYTES : 0);
}

static void add_caps(struct redis_args *args, const struct record_query *query)
{
    redis_args_add_u64(args, query->caller);
    redis_args_add_u64(args, query->caps.max_caller_bytes);
    redis_args_add_u64(args, query->caps.max_total_bytes);
}

/* An empty argument for a body of which nothing is known. */
static void add_body(struct redis_args *args, const struct body_fingerprint *body)
{
    if (body->len || body->whole) {
        codec_put(&args->bytes, body->len);
        codec_put(&args->bytes, body->whole);
        buf_add(&args->bytes, digest_span(&body->digest));
    }
    redis_args_end(args);
}

static void add_ending(struct redis_args *args, const struct record *record)
{
    redis_args_add_u64(args, record->state);
    add_body(args, &record->body);
    redis_args_add_u64(args, record->status);
    if (record->state != RECORD_SAVED)
        return;
    redis_args_add(args, buf_span(&record->fields));
    redis_args_add(args, buf_span(&record->reply));
    redis_args_add(args, buf_span(&record->trailers));
}

static const char *add_arguments(enum record_script script, const struct record_query *query,
                                 struct redis_args *args)
{
    switch (script) {
    case RECORD_CLAIM:
        redis_args_add(args, digest_span(&query->alias.request));
        add_caps(args, query);
        redis_args_add_u64(args, divide_up(query->caps.keep_ns, NS_PER_MS));
        redis_args_add(args, digest_span(&query->mine.request));
        redis_args_add(args, request_fingerprint_span(&query->mine.fingerprint));
        return CLAIM;
    case RECORD_RENEW:
        add_body(args, &query->noted);
        return RENEW;
    case RECORD_CONCLUDE:
        redis_args_add(args, request_fingerprint_span(&query->mine.fingerprint));
        add_caps(args, query);
        add_ending(args, &query->mine);
        return CONCLUDE;
    case RECORD_RETRACT:
        return RETRACT;
    default:
        redis_args_add(args, digest_span(&query->alias.request));
        return RECALL;
    }
}

const char *record_script_prepare(enum record_script script, const char *prefix,
                                  const struct record_query *query, struct redis_args *args)
{
    add_prelude(args, prefix, query);
    const char *text = add_arguments(script, query, args);
    redis_args_add_u64(args, clock_wall_ns() / NS_PER_MS);
    return text;
}

const char *record_script_find_expired(const char *prefix, uint64_t now_ms, struct redis_args *args)
{
    add_prelude(args, prefix, &(struct record_query){0});
    redis_args_add_u64(args, now_ms);
    return FIND_EXPIRED;
}

const char *record_script_delete_expired(const char *prefix, uint64_t now_ms, const redisReply *found,
                                         struct redis_args *args)
{
    redis_args_add_key(args, prefix, "{records}:due");
    for (size_t i = 1; i < redis_count(found); i++) {
        char name[sizeof "{records}:" + 2 * sizeof(struct digest)];
        snprintf(name, sizeof name, "{records}:%.*s", SPAN_ARG(redis_span(redis_at(found, i))));
        redis_args_add_key(args, prefix, name);
    }
    redis_args_add_u64(args, now_ms);
    return DELETE_EXPIRED;
}

static void read_digest(struct span bytes, struct digest *digest)
{
    put_span((char *)digest->bytes, span_take(bytes, DIGEST_SIZE));
}

static bool read_record(const redisReply *reply, struct record *found)
{
    const uint64_t state = redis_u64(redis_at(reply, STATE)), status = redis_u64(redis_at(reply, STATUS));
    if (state != RECORD_RUNNING && !record_ending_is_sound(state, status))
        return false;
    found->state = (enum record_state)state;
    found->status = (unsigned)status;
    read_digest(redis_span(redis_at(reply, REQUEST)), &found->request);
    request_fingerprint_read(&found->fingerprint, redis_span(redis_at(reply, PRINT)));
    struct reader body = {.rest = redis_span(redis_at(reply, BODY))};
    found->body.len = codec_get(&body, UINT64_MAX);
    found->body.whole = codec_get(&body, 1);
    read_digest(body.rest, &found->body.digest);
    buf_add(&found->fields, redis_span(redis_at(reply, FIELDS)));
    buf_add(&found->reply, redis_span(redis_at(reply, REPLY)));
    buf_add(&found->trailers, redis_span(redis_at(reply, TRAILERS)));
    return !found->fields.failed && !found->reply.failed && !found->trailers.failed;
}

enum record_result record_script_result(const redisReply *reply, struct record_query *query)
{
    const uint64_t result = redis_u64(redis_at(reply, RESULT));
    query->found = (struct record){.state = RECORD_ABSENT};
    if (!redis_count(reply) || result > RECORD_NO_MEMORY ||
        (redis_count(reply) > REQUEST && !read_record(reply, &query->found)))
        return RECORD_FAILED;
    if (redis_count(reply) == REPLY_ROOM + 1)
        query->caps.max_reply_bytes =
            MIN(query->caps.max_reply_bytes, redis_u64(redis_at(reply, REPLY_ROOM)));
    return (enum record_result)result;
}
