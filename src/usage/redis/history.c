/* PREFIX:{usage}:pages is a hash from a page's address to its bytes, and PREFIX:{usage}:index a sorted set of
 * the addresses. An address is the level, the shard, the start and the writer, highest bytes first, so that a
 * range of pages is a range of the index. */
#include "usage/redis/history.h"

#include <endian.h>

extern const char usage_latest_lua[], usage_prune_lua[], usage_put_lua[], usage_read_lua[], usage_time_lua[];

enum { EVAL_BYTES = 256 << 10, EVAL_ARGS = 1000 }; /* Lua unpacks fewer than 8,000 */

struct __attribute__((packed)) address {
    uint8_t level, shard;
    uint64_t start_s, writer;
};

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
            !redis_keyspace_run_u64(putting->keyspace, usage_put_lua, &putting->args, &added, putting->error);
    putting->added += added;
    return !putting->failed;
}

static void put_page(struct putting *putting, const struct history_page *page)
{
    if (!putting->args.count) {
        putting->args = begin_args(putting->keyspace);
        redis_args_add_u64(&putting->args, putting->replaces);
    }
    add_address(&putting->args, page);
    redis_args_add(&putting->args, page->bytes);
    if (putting->args.bytes.len >= EVAL_BYTES || putting->args.count >= EVAL_ARGS)
        flush(putting);
}

static bool put_all(struct putting *putting, const struct history_page *pages, size_t count)
{
    for (size_t i = 0; i < count && !putting->failed; i++)
        put_page(putting, &pages[i]);
    return flush(putting);
}

static bool put_pages(struct history *history, const struct history_page *pages, size_t count,
                      struct error *error)
{
    struct putting putting = {.keyspace = keyspace_of(history), .replaces = true, .error = error};
    return put_all(&putting, pages, count);
}

static bool read_pages(struct history *history, struct history_range range, history_visitor *visit,
                       void *context, struct error *error)
{
    uint64_t from_writer = 0;
    for (bool more = range.from_s < range.to_s; more;) {
        struct redis_args args = range_args(keyspace_of(history), range, from_writer);
        redisReply *found = redis_keyspace_run(keyspace_of(history), usage_read_lua, &args, error);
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
    redisReply *found = redis_keyspace_run(keyspace_of(history), usage_latest_lua, &args, error);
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
        if (!redis_keyspace_run_u64(keyspace_of(history), usage_prune_lua, &args, &more, error))
            return false;
    }
    return true;
}

static bool read_clock(struct history *history, uint64_t *now_s, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(history));
    return redis_keyspace_run_u64(keyspace_of(history), usage_time_lua, &args, now_s, error);
}

void redis_history_init(struct redis_history *history, struct redis_keyspace *keyspace)
{
    *history =
        (struct redis_history){{put_pages, read_pages, latest_start, prune_pages, read_clock}, keyspace};
}

bool redis_history_add(struct redis_keyspace *keyspace, const struct history_page *pages, size_t count,
                       uint64_t *added, struct error *error)
{
    struct putting putting = {.keyspace = keyspace, .error = error};
    const bool ok = put_all(&putting, pages, count);
    *added += putting.added;
    return ok;
}
