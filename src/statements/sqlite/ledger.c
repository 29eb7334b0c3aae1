#include "statements/sqlite/ledger.h"

#include <stdlib.h>

#include "db/sqlite/sql.h"

static const char *const MIGRATIONS[] = {
    "CREATE TABLE rows (name BLOB PRIMARY KEY, cells BLOB NOT NULL) STRICT, WITHOUT ROWID;"
    "CREATE TABLE marks (writer INTEGER PRIMARY KEY, mark INTEGER NOT NULL) STRICT;"
    "CREATE TABLE origin (id INTEGER NOT NULL) STRICT;"
    "INSERT INTO origin VALUES (random())",
    NULL,
};

/* Durable, because the spool forgets what has been added. */
static const struct sql_schema SCHEMA = {.file = "statements.db", .migrations = MIGRATIONS, .durable = true};

enum { POSTING_ROWS = 200000 };

struct sqlite_ledger {
    struct ledger ledger;
    struct sql *writer, *reader;
};

static struct sqlite_ledger *self(struct ledger *ledger)
{
    return CONTAINER_OF(ledger, struct sqlite_ledger, ledger);
}

static uint64_t select_mark(struct sql *sql, uint64_t writer)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT mark FROM marks WHERE writer = ?", SQL_INT(writer));
    return sql_next(sql, row) ? sql_u64(row, 0) : 0;
}

static bool read_mark(struct ledger *ledger, uint64_t writer, uint64_t *mark, struct error *error)
{
    struct sql *sql = self(ledger)->writer;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    *mark = select_mark(sql, writer);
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

static bool add_posting(struct ledger *ledger, const struct posting *posting, struct error *error)
{
    struct sql *sql = self(ledger)->writer;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    if (select_mark(sql, posting->writer) != posting->after)
        return sql_cancel(sql, error);
    struct buf cells = {0};
    struct statement_row row;
    for (struct span rest = posting->rows; row_next(&rest, &row);)
        add_row(sql, row, &cells);
    buf_fini(&cells);
    sql_run(sql, "INSERT OR REPLACE INTO marks VALUES (?, ?)", SQL_INT(posting->writer),
            SQL_INT(posting->last));
    return sql_end(sql, error);
}

static bool read_rows(struct ledger *ledger, struct span after, struct span before, struct buf *rows,
                      struct error *error)
{
    struct sql *sql = self(ledger)->reader;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *row =
        sql_query(sql, "SELECT name, cells FROM rows WHERE name > ? AND name < ? ORDER BY name LIMIT ?",
                  SQL_BLOB(after), SQL_BLOB(before), SQL_INT(LEDGER_PAGE_ROWS));
    while (sql_next(sql, row)) {
        const struct statement_row found = {sql_span(row, 0), sql_span(row, 1)};
        if (MAX(found.name.len, found.cells.len) > UINT16_MAX)
            sql_damaged(sql);
        else
            row_put(rows, found);
    }
    return sql_end(sql, error);
}

static bool prune_rows(struct ledger *ledger, struct span before, bool *found, struct error *error)
{
    struct sql *sql = self(ledger)->writer;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    *found = sql_run(sql, "DELETE FROM rows WHERE name IN (SELECT name FROM rows WHERE name < ? LIMIT ?)",
                     SQL_BLOB(before), SQL_INT(LEDGER_PAGE_ROWS)) > 0;
    return sql_end(sql, error);
}

bool sqlite_ledger_origin(struct ledger *ledger, uint64_t *origin, struct error *error)
{
    struct sql *sql = self(ledger)->reader;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *row = sql_query(sql, "SELECT id FROM origin");
    *origin = sql_next(sql, row) ? sql_u64(row, 0) : 0;
    return sql_end(sql, error);
}

struct ledger *sqlite_ledger_new(const char *data_dir, bool serving, struct error *error)
{
    struct sqlite_ledger *made = calloc(1, sizeof *made);
    if (!made) {
        error_format(error, "out of memory");
        return NULL;
    }
    made->ledger =
        (struct ledger){read_mark, add_posting, read_rows, prune_rows, .posting_rows = POSTING_ROWS};
    made->writer = sql_new(data_dir, &SCHEMA, error);
    made->reader = sql_new(data_dir, &SCHEMA, error);
    if (made->writer && made->reader && (!serving || sql_check(made->writer, error)))
        return &made->ledger;
    sqlite_ledger_free(&made->ledger);
    return NULL;
}

void sqlite_ledger_free(struct ledger *ledger)
{
    if (!ledger)
        return;
    sql_free(self(ledger)->reader);
    sql_free(self(ledger)->writer);
    free(self(ledger));
}
