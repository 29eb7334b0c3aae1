#include "statements/spool.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/digest.h"
#include "db/sqlite/sql.h"

static const char *const MIGRATIONS[] = {
    "CREATE TABLE batches (writer INTEGER NOT NULL, number INTEGER NOT NULL, saved INTEGER NOT NULL,"
    " rows BLOB NOT NULL, UNIQUE (writer, number)) STRICT",
    NULL,
};

/* A file for each kind of store, since one does not know what the other has added. */
static const struct sql_schema OWN_SCHEMA = {
    .file = "statement-batches.db", .migrations = MIGRATIONS, .page_kb = 16};
static const struct sql_schema FLEET_SCHEMA = {
    .file = "fleet-statements.db", .migrations = MIGRATIONS, .page_kb = 16};

struct spool {
    struct statement_store *store;
    struct sql *appending, *applying;
    uint64_t writer, last_number;
};

static uint64_t now_s(void)
{
    return clock_wall_ns() / NS_PER_S;
}

struct spool *spool_new(const char *data_dir, struct statement_store *store, bool serving,
                        struct error *error)
{
    const struct sql_schema *schema = store->is_shared ? &FLEET_SCHEMA : &OWN_SCHEMA;
    uint64_t random = 0;
    struct spool *spool = !serving || random_fill(&random, sizeof random) ? malloc(sizeof *spool) : NULL;
    if (!spool) {
        error_format(error, "out of memory or randomness");
        return NULL;
    }
    *spool = (struct spool){store, sql_new(data_dir, schema, error), sql_new(data_dir, schema, error),
                            .writer = random / 4 + 1};
    if (spool->appending && spool->applying && (!serving || sql_check(spool->appending, error)))
        return spool;
    spool_free(spool);
    return NULL;
}

void spool_free(struct spool *spool)
{
    if (!spool)
        return;
    sql_free(spool->applying);
    sql_free(spool->appending);
    free(spool);
}

/* If a commit that seemed to fail was made after all, the same sums come again under the same numbers. */
bool spool_append(struct spool *spool, const struct sums *sums, struct error *error)
{
    struct sql *sql = spool->appending;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    struct buf rows = {0};
    uint64_t number = spool->last_number;
    for (struct span rest = buf_span(&sums->entries); rest.len; buf_clear(&rows)) {
        for (size_t count = 0; rest.len && count < STATEMENT_PAGE_ROWS; count++) {
            const struct sum *sum = sums_next(&rest);
            row_put_cell(&rows, sum_name(sum), sum->day, &sum->counts);
        }
        if (rows.failed)
            sql_fail(sql, SQLITE_NOMEM);
        sql_run(sql, "INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?)", SQL_INT(spool->writer),
                SQL_INT(++number), SQL_INT(now_s()), SQL_BLOB(buf_span(&rows)));
    }
    buf_fini(&rows);
    if (!sql_end(sql, error))
        return false;
    spool->last_number = number;
    return true;
}

/* Applying */

static void sum_batch(struct sql *sql, struct span rows, struct sums *sums)
{
    if (!sums_add_rows(sums, &rows))
        sql_fail(sql, SQLITE_NOMEM);
    else if (rows.len)
        sql_damaged(sql);
}

/* Sums the next batches, up to number `most` or until there are `most_rows`, and sets the sum's `last`. */
static bool sum_batches(struct sql *sql, struct batch_sum *summed, uint64_t most, size_t most_rows,
                        struct sums *sums, struct error *error)
{
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *batch = sql_query(
        sql,
        "SELECT number, rows FROM batches WHERE writer = ? AND number > ? AND number <= ? ORDER BY number",
        SQL_INT(summed->writer), SQL_INT(summed->after), SQL_INT(most));
    while (sums->count < most_rows && sql_next(sql, batch)) {
        summed->last = sql_u64(batch, 0);
        sum_batch(sql, sql_span(batch, 1), sums);
    }
    return sql_end(sql, error);
}

/* As many batches as the store takes at once. */
static bool gather(struct spool *spool, struct batch_sum *summed, uint64_t most, struct buf *rows,
                   struct error *error)
{
    struct sums sums = {0};
    const bool ok = sum_batches(spool->applying, summed, most, spool->store->rows_at_once, &sums, error);
    const struct sum *const *sorted = sums_sort(&sums, SUMS_BY_NAME);
    for (size_t at = 0; at < sums.count; at++)
        row_put_cell(rows, sum_name(sorted[at]), sorted[at]->day, &sorted[at]->counts);
    sums_fini(&sums);
    summed->rows = buf_span(rows);
    return ok && (!rows->failed || error_set(error, "out of memory"));
}

/* Brings the writer's last batch up to `last`. It is read each time, as another process may be applying too.
 */
static bool apply_writer(struct spool *spool, uint64_t writer, uint64_t last, struct error *error)
{
    struct statement_store *store = spool->store;
    for (;;) {
        struct batch_sum summed = {.writer = writer};
        if (!store->last_batch(store, writer, &summed.after, error))
            return false;
        if (summed.after >= last)
            return true;
        struct buf rows = {0};
        const bool ok =
            gather(spool, &summed, last, &rows, error) && (!summed.last || store->add(store, &summed, error));
        buf_fini(&rows);
        if (!ok || !summed.last)
            return ok;
    }
}

/* Moves `writer` on to the next that has batches, or to 0, and finds its last. */
static bool next_writer(struct sql *sql, uint64_t *writer, uint64_t *last, struct error *error)
{
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *row = sql_query(sql,
                                  "SELECT writer, number FROM batches WHERE writer = "
                                  "(SELECT min(writer) FROM batches WHERE writer > ?) ORDER BY number DESC",
                                  SQL_INT(*writer));
    const bool found = sql_next(sql, row);
    *writer = found ? sql_u64(row, 0) : 0;
    *last = found ? sql_u64(row, 1) : 0;
    return sql_end(sql, error);
}

/* Deletes up to the first batch that must stay, so that those after it are not read. */
static bool forget(struct sql *sql, uint64_t writer, uint64_t last, uint64_t kept_s, struct error *error)
{
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    sql_run(sql,
            "DELETE FROM batches WHERE writer = ?1 AND number < coalesce((SELECT number FROM batches WHERE "
            "writer = ?1 AND (number > ?2 OR abs(?3 - saved) < ?4) ORDER BY number LIMIT 1), ?2 + 1)",
            SQL_INT(writer), SQL_INT(last), SQL_INT(now_s()), SQL_INT(kept_s));
    return sql_end(sql, error);
}

bool spool_apply(struct spool *spool, uint64_t kept_s, struct error *error)
{
    for (uint64_t writer = 0, last; next_writer(spool->applying, &writer, &last, error);) {
        if (!writer)
            return true;
        if (!apply_writer(spool, writer, last, error) ||
            !forget(spool->applying, writer, last, kept_s, error))
            return false;
    }
    return false;
}

bool spool_sum_waiting(struct spool *spool, struct sums *sums, struct buf *marks, struct error *error)
{
    for (uint64_t writer = 0, last; next_writer(spool->applying, &writer, &last, error);) {
        if (!writer)
            return !marks->failed || error_set(error, "out of memory");
        struct batch_sum summed = {.writer = writer};
        if (writer == spool->writer) /* any later batch seemed to fail, so it is still in memory */
            last = MIN(last, spool->last_number);
        if (!spool->store->last_batch(spool->store, writer, &summed.after, error) ||
            !sum_batches(spool->applying, &summed, last, SIZE_MAX, sums, error))
            return false;
        buf_add(marks, (struct span){(const char *)&summed, sizeof summed});
    }
    return false;
}
