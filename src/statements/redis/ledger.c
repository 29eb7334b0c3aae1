/* PREFIX:{statements}:rows is a hash from a row's name to its cells, and PREFIX:{statements}:index a sorted
 * set of the names. PREFIX:{statements}:marks is a hash of the writers' marks, and has the format's version.
 */
#include "statements/redis/ledger.h"

extern const char statements_add_lua[], statements_copy_lua[], statements_mark_lua[], statements_prune_lua[],
    statements_read_lua[];

static struct redis_keyspace *keyspace_of(struct ledger *ledger)
{
    return CONTAINER_OF(ledger, struct redis_ledger, base)->keyspace;
}

static struct redis_args begin_args(const struct redis_keyspace *keyspace)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, "{statements}:rows");
    redis_args_add_key(&args, keyspace->prefix, "{statements}:index");
    redis_args_add_key(&args, keyspace->prefix, "{statements}:marks");
    return args;
}

static bool read_mark(struct ledger *ledger, uint64_t writer, uint64_t *mark, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(ledger));
    redis_args_add_u64(&args, writer);
    return redis_keyspace_run_u64(keyspace_of(ledger), statements_mark_lua, &args, mark, error);
}

static bool add_posting(struct ledger *ledger, const struct posting *posting, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(ledger));
    uint64_t was_added;
    redis_args_add_u64(&args, posting->writer);
    redis_args_add_u64(&args, posting->after);
    redis_args_add_u64(&args, posting->last);
    redis_args_add(&args, posting->rows);
    return redis_keyspace_run_u64(keyspace_of(ledger), statements_add_lua, &args, &was_added, error);
}

static bool read_rows(struct ledger *ledger, struct span after, struct span before, struct buf *rows,
                      struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(ledger));
    redis_args_add(&args, after);
    redis_args_add(&args, before);
    redis_args_add_u64(&args, LEDGER_PAGE_ROWS);
    redisReply *found = redis_keyspace_run(keyspace_of(ledger), statements_read_lua, &args, error);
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

static bool prune_rows(struct ledger *ledger, struct span before, bool *found, struct error *error)
{
    struct redis_args args = begin_args(keyspace_of(ledger));
    uint64_t count;
    redis_args_add(&args, before);
    redis_args_add_u64(&args, LEDGER_PAGE_ROWS);
    const bool ran = redis_keyspace_run_u64(keyspace_of(ledger), statements_prune_lua, &args, &count, error);
    *found = count > 0;
    return ran;
}

void redis_ledger_init(struct redis_ledger *ledger, struct redis_keyspace *keyspace)
{
    *ledger = (struct redis_ledger){
        {read_mark, add_posting, read_rows, prune_rows, .posting_rows = LEDGER_PAGE_ROWS, .is_shared = true},
        keyspace};
}

/* Leaves the last row's name in `last`. */
static bool copy_page(struct redis_keyspace *keyspace, struct span rows, uint64_t origin, struct buf *last,
                      uint64_t *added, struct error *error)
{
    struct redis_args args = begin_args(keyspace);
    for (struct statement_row row; row_next(&rows, &row);) {
        buf_add(&args.bytes, row.name);
        redis_args_add_u64(&args, origin);
        redis_args_add(&args, row.cells);
        buf_clear(last);
        buf_add(last, row.name);
    }
    uint64_t count;
    const bool ran = redis_keyspace_run_u64(keyspace, statements_copy_lua, &args, &count, error);
    *added += count;
    return ran;
}

bool redis_ledger_copy(struct redis_keyspace *keyspace, struct ledger *from, uint64_t origin, uint64_t *added,
                       struct error *error)
{
    struct buf rows = {0}, last = {0};
    bool ok;
    do {
        buf_clear(&rows);
        ok = from->read(from, buf_span(&last), SPAN("\xff"), &rows, error);
        if (ok && rows.len)
            ok = copy_page(keyspace, buf_span(&rows), origin, &last, added, error);
        if (rows.failed || last.failed)
            ok = error_set(error, "out of memory");
    } while (ok && rows.len);
    buf_fini(&rows);
    buf_fini(&last);
    return ok;
}
