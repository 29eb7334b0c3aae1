#include "statements/sqlite/store.h"

#include <stdlib.h>

#include "db/sqlite/sql.h"

static const char *const MIGRATIONS[] = {
    "CREATE TABLE rows (name BLOB PRIMARY KEY, cells BLOB NOT NULL) STRICT, WITHOUT ROWID;"
    "CREATE TABLE writers (writer INTEGER PRIMARY KEY, last_batch INTEGER NOT NULL) STRICT;"
    "CREATE TABLE origin (id INTEGER NOT NULL) STRICT;"
    "INSERT INTO origin VALUES (random())",
    NULL,
};

/* Durable, because the spool forgets what has been added. */
static const struct sql_schema SCHEMA = {.file = "statements.db", .migrations = MIGRATIONS, .durable = true};

enum { ROWS_AT_ONCE = 200000 };

struct sqlite_statements {
    struct statement_store base;
    struct sql *writer, *reader;
};

static struct sqlite_statements *self(struct statement_store *store)
{
    return CONTAINER_OF(store, struct sqlite_statements, base);
}

static uint64_t select_last_batch(struct sql *sql, uint64_t writer)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT last_batch FROM writers WHERE writer = ?", SQL_INT(writer));
    return sql_next(sql, row) ? sql_u64(row, 0) : 0;
}

static bool read_last_batch(struct statement_store *store, uint64_t writer, uint64_t *last_batch,
                            struct error *error)
{
    struct sql *sql = self(store)->writer;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    *last_batch = select_last_batch(sql, writer);
    return sql_end(sql, error);
}

static void add_row(struct sql *sql, struct statement_row added, struct buf *cells)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT cells FROM rows WHERE name = ?", SQL_BLOB(added.name));
    buf_clear(cells);
    if (!cells_put_sum(cells, sql_next(sql, row) ? sql_span(row, 0) : SPAN(""), added.cells))
        sql_damaged(sql);
    if (cells->failed)
        sql_fail(sql, SQLITE_NOMEM);
    sqlite3_reset(row);
    sql_run(sql, "INSERT OR REPLACE INTO rows VALUES (?, ?)", SQL_BLOB(added.name),
            SQL_BLOB(buf_span(cells)));
}

static bool add_batches(struct statement_store *store, const struct batch_sum *summed, struct error *error)
{
    struct sql *sql = self(store)->writer;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    if (select_last_batch(sql, summed->writer) != summed->after)
        return sql_cancel(sql, error);
    struct buf cells = {0};
    struct statement_row row;
    for (struct span rest = summed->rows; row_next(&rest, &row);)
        add_row(sql, row, &cells);
    buf_fini(&cells);
    sql_run(sql, "INSERT OR REPLACE INTO writers VALUES (?, ?)", SQL_INT(summed->writer),
            SQL_INT(summed->last));
    return sql_end(sql, error);
}

static bool read_rows(struct statement_store *store, struct span after, struct span before, struct buf *rows,
                      struct error *error)
{
    struct sql *sql = self(store)->reader;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *row =
        sql_query(sql, "SELECT name, cells FROM rows WHERE name > ? AND name < ? ORDER BY name LIMIT ?",
                  SQL_BLOB(after), SQL_BLOB(before), SQL_INT(STATEMENT_PAGE_ROWS));
    while (sql_next(sql, row)) {
        const struct statement_row found = {sql_span(row, 0), sql_span(row, 1)};
        if (MAX(found.name.len, found.cells.len) > UINT16_MAX)
            sql_damaged(sql);
        else
            row_put(rows, found);
    }
    return sql_end(sql, error);
}

static bool prune_rows(struct statement_store *store, struct span before, bool *found, struct error *error)
{
    struct sql *sql = self(store)->writer;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    *found = sql_run(sql, "DELETE FROM rows WHERE name IN (SELECT name FROM rows WHERE name < ? LIMIT ?)",
                     SQL_BLOB(before), SQL_INT(STATEMENT_PAGE_ROWS)) > 0;
    return sql_end(sql, error);
}

static bool put_rows(struct statement_store *store, struct span rows, uint64_t *added, struct error *error)
{
    struct sql *sql = self(store)->writer;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    for (struct statement_row row; row_next(&rows, &row);) {
        *added += !sql_run(sql, "DELETE FROM rows WHERE name = ?", SQL_BLOB(row.name));
        sql_run(sql, "INSERT INTO rows VALUES (?, ?)", SQL_BLOB(row.name), SQL_BLOB(row.cells));
    }
    return sql_end(sql, error);
}

bool sqlite_statements_origin(struct statement_store *store, uint64_t *origin, struct error *error)
{
    struct sql *sql = self(store)->reader;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *row = sql_query(sql, "SELECT id FROM origin");
    *origin = sql_next(sql, row) ? sql_u64(row, 0) : 0;
    return sql_end(sql, error);
}

struct statement_store *sqlite_statements_new(const char *data_dir, bool serving, struct error *error)
{
    struct sqlite_statements *made = calloc(1, sizeof *made);
    if (!made) {
        error_format(error, "out of memory");
        return NULL;
    }
    made->base = (struct statement_store){read_last_batch, add_batches, read_rows,
                                          prune_rows,      put_rows,    .rows_at_once = ROWS_AT_ONCE};
    made->writer = sql_new(data_dir, &SCHEMA, error);
    made->reader = sql_new(data_dir, &SCHEMA, error);
    if (made->writer && made->reader && (!serving || sql_check(made->writer, error)))
        return &made->base;
    sqlite_statements_free(&made->base);
    return NULL;
}

void sqlite_statements_free(struct statement_store *store)
{
    if (!store)
        return;
    sql_free(self(store)->reader);
    sql_free(self(store)->writer);
    free(self(store));
}
