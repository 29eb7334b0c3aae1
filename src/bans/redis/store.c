#include "bans/redis/store.h"

enum { POLL_MS = 100 };

extern const char bans_read_lua[], bans_swap_lua[];

static struct redis_keyspace *keyspace_of(struct ban_store *store)
{
    return CONTAINER_OF(store, struct redis_bans, base)->keyspace;
}

static struct redis_args args_with(struct ban_store *store, uint64_t version)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace_of(store)->prefix, "manual-bans");
    redis_args_add_u64(&args, version);
    return args;
}

static bool read_list(struct ban_store *store, uint64_t *version, struct buf *text, struct error *error)
{
    struct redis_args args = args_with(store, *version);
    redisReply *reply = redis_keyspace_run(keyspace_of(store), bans_read_lua, &args, error);
    if (!reply)
        return false;
    if (redis_u64(redis_at(reply, 0)) != *version) {
        *version = redis_u64(redis_at(reply, 0));
        buf_clear(text);
        buf_add(text, redis_span(redis_at(reply, 1)));
    }
    freeReplyObject(reply);
    return !text->failed || error_set(error, "out of memory");
}

static bool swap_list(struct ban_store *store, uint64_t expected, uint64_t version, struct span text,
                      bool *swapped, struct error *error)
{
    struct redis_args args = args_with(store, expected);
    redis_args_add_u64(&args, version);
    redis_args_add(&args, text);
    uint64_t answer;
    const bool ran = redis_keyspace_run_u64(keyspace_of(store), bans_swap_lua, &args, &answer, error);
    *swapped = answer == 1;
    return ran;
}

void redis_bans_init(struct redis_bans *bans, struct redis_keyspace *keyspace)
{
    *bans = (struct redis_bans){{read_list, swap_list, POLL_MS}, keyspace};
}
