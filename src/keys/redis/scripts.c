#include "keys/redis/scripts.h"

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

redisReply *key_script_rows(struct redis_keyspace *keyspace, uint64_t revision, uint64_t last, uint64_t count,
                            struct error *error)
{
    struct redis_args args = key_script_args(keyspace);
    redis_args_add_u64(&args, revision);
    redis_args_add_u64(&args, last);
    redis_args_add_u64(&args, count);
    return redis_keyspace_run(keyspace, keys_rows_lua, &args, error);
}
