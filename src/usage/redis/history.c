/* PREFIX:{usage}:pages is a hash from a page's address to its bytes, and PREFIX:{usage}:index a sorted set of
 * the addresses. An address is the level, the shard, the start and the writer, highest bytes first, so that a
 * range of pages is a range of the index. */
#include "usage/redis/history.h"

#include <endian.h>

#include "db/redis/memory.h"

enum { CALL_BYTES = 256 << 10, CALL_WORDS = 1000 }; /* Lua unpacks fewer than 8,000 */

struct __attribute__((packed)) address {
    uint8_t level, shard;
    uint64_t start_s, writer;
};

/* ARGV: 1 to replace pages or 0 to leave them, then addresses and pages. Gives how many were new. */
static const char PUT[] =
    LUA_STOP_BATCHES "local pages, index = {}, {}\n"
                     "for i = 2, #ARGV, 2 do\n"
                     "  if ARGV[1] == '1' or redis.call('HEXISTS', KEYS[1], ARGV[i]) == 0 then\n"
                     "    local at = #pages + 1\n"
                     "    pages[at], pages[at + 1] = ARGV[i], ARGV[i + 1]\n"
                     "    index[at], index[at + 1] = '0', ARGV[i]\n"
                     "  end\n"
                     "end\n"
                     "if #pages == 0 then return 0 end\n"
                     "redis.call('ZADD', KEYS[2], unpack(index))\n"
                     "return redis.call('HSET', KEYS[1], unpack(pages))";

/* ARGV: the first address, and the one to stop before. Gives addresses and pages, and last the address to go
 * on from, if any. */
static const char READ[] =
    "local found, bytes = {}, 0\n"
    "local addresses = redis.call('ZRANGEBYLEX', KEYS[2], '[' .. ARGV[1], '(' .. ARGV[2], 'LIMIT', 0, 256)\n"
    "for i, address in ipairs(addresses) do\n"
    "  found[#found + 1] = address\n"
    "  if i == 256 or bytes > 262144 then break end\n"
    "  found[#found + 1] = redis.call('HGET', KEYS[1], address) or ''\n"
    "  bytes = bytes + #found[#found]\n"
    "end\n"
    "return found";

static const char LATEST[] =
    "return redis.call('ZREVRANGEBYLEX', KEYS[2], '(' .. ARGV[2], '[' .. ARGV[1], 'LIMIT', 0, 1)";

/* ARGV: the bounds of a range in the last shard. Deletes from that range in every shard, and gives 1 while
 * there may be more. */
static const char PRUNE[] =
    "local room = 500\n"
    "for shard = 0, ARGV[1]:byte(2) do\n"
    "  local function bound(address) return address:sub(1, 1) .. string.char(shard) .. address:sub(3) end\n"
    "  local old = redis.call('ZRANGEBYLEX', KEYS[2], '[' .. bound(ARGV[1]), '(' .. bound(ARGV[2]),\n"
    "                         'LIMIT', 0, room)\n"
    "  if #old > 0 then\n"
    "    redis.call('HDEL', KEYS[1], unpack(old))\n"
    "    redis.call('ZREM', KEYS[2], unpack(old))\n"
    "  end\n"
    "  room = room - #old\n"
    "  if room == 0 then return 1 end\n"
    "end\n"
    "return 0";

static struct redis_keyspace *keyspace_of(struct history *history)
{
    return CONTAINER_OF(history, struct redis_history, base)->keyspace;
}

static struct redis_args begin_args(const struct redis_keyspace *keyspace)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, "{usage}:pages");
    redis_args_add_key(&args, keyspace->prefix, "{usage}:index");
    return args;
}

static void add_address(struct redis_args *args, const struct history_page *page)
{
    const struct address address = {(uint8_t)page->level, (uint8_t)page->shard, htobe64(page->start_s),
                                    htobe64(page->writer)};
    redis_args_add(args, (struct span){(const char *)&address, sizeof address});
}

static struct history_page read_address(const redisReply *reply)
{
    struct address address = {0};
    put_span((char *)&address, span_take(redis_span(reply), sizeof address));
    return (struct history_page){.level = address.level,
                                 .shard = address.shard,
                                 .start_s = be64toh(address.start_s),
                                 .writer = be64toh(address.writer)};
}

static struct redis_args range_args(const struct redis_keyspace *keyspace, struct history_range range,
                                    uint64_t from_writer)
{
    struct redis_args args = begin_args(keyspace);
    struct history_page bound = {range.level, range.shard, range.from_s, .writer = from_writer};
    add_address(&args, &bound);
    bound.start_s = range.to_s;
    bound.writer = 0;
    add_address(&args, &bound);
    return args;
}

/* Pages on their way to the store, in order and in calls of a bounded size. */
struct putting {
    struct redis_keyspace *keyspace;
    bool replaces;
    struct redis_args args;
    uint64_t added;
    bool failed;
    struct error *error;
};

static bool flush(struct putting *putting)
{
    uint64_t added = 0;
    if (putting->args.count)
        putting->failed =
            !redis_keyspace_run_u64(putting->keyspace, PUT, &putting->args, &added, putting->error);
    putting->added += added;
    return !putting->failed;
}

static void put_page(void *context, const struct history_page *page)
{
    struct putting *putting = context;
    if (putting->failed)
        return;
    if (!putting->args.count) {
        putting->args = begin_args(putting->keyspace);
        redis_args_add_u64(&putting->args, putting->replaces);
    }
    add_address(&putting->args, page);
    redis_args_add(&putting->args, page->bytes);
    if (putting->args.bytes.len >= CALL_BYTES || putting->args.count >= CALL_WORDS)
        flush(putting);
}

static bool put_pages(struct history *history, const struct history_page *pages, size_t count,
                      struct error *error)
{
    struct putting putting = {.keyspace = keyspace_of(history), .replaces = true, .error = error};
    for (size_t i = 0; i < count; i++)
        put_page(&putting, &pages[i]);
    return flush(&putting);
}

static bool read_pages(struct history *history, struct history_range range, history_visitor *visit,
                       void *context, struct error *error)
{
    uint64_t from_writer = 0;
    for (bool more = range.from_s < range.to_s; more;) {
        struct redis_args args = range_args(keyspace_of(history), range, from_writer);
        redisReply *found = redis_keyspace_run(keyspace_of(history), READ, &args, error);
        if (!found)
            return false;
        for (size_t i = 0; i < redis_count(found); i += 2) {
            struct history_page page = read_address(redis_at(found, i));
            page.bytes = redis_span(redis_at(found, i + 1));
            range.from_s = page.start_s;
            from_writer = page.writer;
            if (page.bytes.len)
                visit(context, &page);
        }
        more = redis_count(found) % 2;
        freeReplyObject(found);
    }
    return true;
}

static bool latest_start(struct history *history, struct history_range range, uint64_t *start_s,
                         struct error *error)
{
    struct redis_args args = range_args(keyspace_of(history), range, 0);
    redisReply *found = redis_keyspace_run(keyspace_of(history), LATEST, &args, error);
    const bool ok = found != NULL;
    *start_s = read_address(redis_at(found, 0)).start_s;
    freeReplyObject(found);
    return ok;
}

static bool prune_pages(struct history *history, unsigned level, uint64_t before_s, struct error *error)
{
    const struct history_range range = {level, HISTORY_SHARDS - 1, 0, before_s};
    for (uint64_t more = 1; more;) {
        struct redis_args args = range_args(keyspace_of(history), range, 0);
        if (!redis_keyspace_run_u64(keyspace_of(history), PRUNE, &args, &more, error))
            return false;
    }
    return true;
}

static bool read_clock(struct history *history, uint64_t *now_s, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(history));
    return redis_keyspace_run_u64(keyspace_of(history), "return tonumber(redis.call('TIME')[1])", &args,
                                  now_s, error);
}

void redis_history_init(struct redis_history *history, struct redis_keyspace *keyspace)
{
    *history =
        (struct redis_history){{put_pages, read_pages, latest_start, prune_pages, read_clock}, keyspace};
}

/* Shard 0 goes last, as it does when a gateway saves: it says that the others are there. */
bool redis_history_copy(struct redis_keyspace *keyspace, struct history *from, uint64_t *added,
                        struct error *error)
{
    struct putting putting = {.keyspace = keyspace, .error = error};
    bool ok = true;
    for (unsigned level = HISTORY_LEVELS; ok && level-- > 0;)
        for (unsigned shard = HISTORY_SHARDS; ok && shard-- > 0;)
            ok = from->read(from, (struct history_range){level, shard, 0, INT64_MAX}, put_page, &putting,
                            error) &&
                 !putting.failed;
    ok = ok && flush(&putting);
    redis_args_fini(&putting.args);
    *added = putting.added;
    return ok;
}
