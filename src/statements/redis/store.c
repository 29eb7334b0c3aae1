/* PREFIX:{statements}:rows is a hash from a row's name to its cells, and PREFIX:{statements}:index a sorted
 * set of the names. PREFIX:{statements}:writers is a hash of each writer's last batch, and has the format's
 * version.
 */
#include "statements/redis/store.h"

extern const char statements_add_lua[], statements_last_batch_lua[], statements_prune_lua[],
    statements_put_lua[], statements_read_lua[], statements_writers_lua[];

static struct redis_keyspace *keyspace_of(struct statement_store *store)
{
    return CONTAINER_OF(store, struct redis_statements, base)->keyspace;
}

static struct redis_args begin_args(const struct redis_keyspace *keyspace)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, "{statements}:rows");
    redis_args_add_key(&args, keyspace->prefix, "{statements}:index");
    redis_args_add_key(&args, keyspace->prefix, "{statements}:writers");
    return args;
}

static bool read_last_batch(struct statement_store *store, uint64_t writer, uint64_t *last_batch,
                            struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(store));
    redis_args_add_u64(&args, writer);
    return redis_keyspace_run_u64(keyspace_of(store), statements_last_batch_lua, &args, last_batch, error);
}

static bool add_batches(struct statement_store *store, const struct batch_sum *summed, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(store));
    uint64_t was_added;
    redis_args_add_u64(&args, summed->writer);
    redis_args_add_u64(&args, summed->after);
    redis_args_add_u64(&args, summed->last);
    redis_args_add(&args, summed->rows);
    return redis_keyspace_run_u64(keyspace_of(store), statements_add_lua, &args, &was_added, error);
}

static bool read_rows(struct statement_store *store, struct span after, struct span before, struct buf *rows,
                      struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(store));
    redis_args_add(&args, after);
    redis_args_add(&args, before);
    redis_args_add_u64(&args, STATEMENT_PAGE_ROWS);
    redisReply *found = redis_keyspace_run(keyspace_of(store), statements_read_lua, &args, error);
    if (!found)
        return false;
    bool is_sound = true;
    for (size_t at = 0; is_sound && at < redis_count(redis_at(found, 0)); at++) {
        const struct statement_row row = {redis_span(redis_at(redis_at(found, 0), at)),
                                          redis_span(redis_at(redis_at(found, 1), at))};
        is_sound = MAX(row.name.len, row.cells.len) <= UINT16_MAX;
        if (is_sound)
            row_put(rows, row);
    }
    freeReplyObject(found);
    return is_sound || error_set(error, "the store's statements are damaged; restore them from a backup");
}

static bool prune_rows(struct statement_store *store, struct span before, bool *found, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(store));
    uint64_t count;
    redis_args_add(&args, before);
    redis_args_add_u64(&args, STATEMENT_PAGE_ROWS);
    const bool ran = redis_keyspace_run_u64(keyspace_of(store), statements_prune_lua, &args, &count, error);
    *found = count > 0;
    return ran;
}

static bool put_rows(struct statement_store *store, struct span rows, uint64_t *added, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(store));
    for (struct statement_row row; row_next(&rows, &row);) {
        redis_args_add(&args, row.name);
        redis_args_add(&args, row.cells);
    }
    uint64_t count;
    const bool ran = redis_keyspace_run_u64(keyspace_of(store), statements_put_lua, &args, &count, error);
    *added += count;
    return ran;
}

void redis_statements_init(struct redis_statements *store, struct redis_keyspace *keyspace)
{
    *store = (struct redis_statements){{read_last_batch, add_batches, read_rows, prune_rows, put_rows,
                                        .rows_at_once = STATEMENT_PAGE_ROWS, .is_shared = true},
                                       keyspace};
}

bool redis_statements_each_writer(struct redis_keyspace *keyspace, statement_writer_visitor *visit,
                                  void *context, struct error *error)
{
    struct redis_args args = begin_args(keyspace);
    redisReply *found = redis_keyspace_run(keyspace, statements_writers_lua, &args, error);
    if (!found)
        return false;
    for (size_t at = 0; at < redis_count(found); at += 2)
        if (redis_u64(redis_at(found, at)))
            visit(context, redis_u64(redis_at(found, at)), redis_u64(redis_at(found, at + 1)));
    freeReplyObject(found);
    return true;
}
