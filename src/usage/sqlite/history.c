#include "usage/sqlite/history.h"

#include <stdlib.h>

#include "db/sqlite/sql.h"

static const char *const MIGRATIONS[] = {
    "CREATE TABLE pages (level INTEGER NOT NULL, shard INTEGER NOT NULL, start INTEGER NOT NULL,"
    " writer INTEGER NOT NULL, bytes BLOB NOT NULL, UNIQUE (level, shard, start, writer)) STRICT",
    NULL,
};

static const struct sql_schema SCHEMA = {.file = "usage.db", .migrations = MIGRATIONS};

struct sqlite_history {
    struct history history;
    struct sql *writer, *reader; /* two, so that a dashboard never waits for a save */
};

static struct sqlite_history *self(struct history *history)
{
    return CONTAINER_OF(history, struct sqlite_history, history);
}

static bool put_pages(struct history *history, const struct history_page *pages, size_t count,
                      struct error *error)
{
    struct sql *sql = self(history)->writer;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    for (const struct history_page *page = pages; page < pages + count; page++)
        sql_run(sql, "INSERT OR REPLACE INTO pages VALUES (?, ?, ?, ?, ?)", SQL_INT(page->level),
                SQL_INT(page->shard), SQL_INT(page->start_s), SQL_INT(page->writer), SQL_BLOB(page->bytes));
    return sql_end(sql, error);
}

#define IN_RANGE " FROM pages WHERE level = ? AND shard = ? AND start >= ? AND start < ?"
#define RANGE_VALUES(r) SQL_INT((r).level), SQL_INT((r).shard), SQL_INT((r).from_s), SQL_INT((r).to_s)

static bool read_pages(struct history *history, struct history_range range, history_visitor *visit,
                       void *context, struct error *error)
{
    struct sql *sql = self(history)->reader;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *row = sql_query(sql, "SELECT start, writer, bytes" IN_RANGE, RANGE_VALUES(range));
    while (sql_next(sql, row))
        visit(context, &(struct history_page){range.level, range.shard, sql_u64(row, 0), sql_u64(row, 1),
                                              sql_span(row, 2)});
    return sql_end(sql, error);
}

static bool latest_start(struct history *history, struct history_range range, uint64_t *start_s,
                         struct error *error)
{
    struct sql *sql = self(history)->reader;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    sqlite3_stmt *row = sql_query(sql, "SELECT max(start)" IN_RANGE, RANGE_VALUES(range));
    *start_s = sql_next(sql, row) ? sql_u64(row, 0) : 0;
    return sql_end(sql, error);
}

static bool prune_pages(struct history *history, unsigned level, uint64_t before_s, struct error *error)
{
    struct sql *sql = self(history)->writer;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    for (unsigned shard = 0; shard < HISTORY_SHARDS; shard++) {
        const struct history_range range = {level, shard, 0, before_s};
        sql_run(sql, "DELETE" IN_RANGE, RANGE_VALUES(range));
    }
    return sql_end(sql, error);
}

struct history *sqlite_history_new(const char *data_dir, bool serving, struct error *error)
{
    struct sqlite_history *new = calloc(1, sizeof *new);
    if (!new) {
        error_format(error, "out of memory");
        return NULL;
    }
    new->history = (struct history){put_pages, read_pages, latest_start, prune_pages, NULL};
    new->writer = sql_new(data_dir, &SCHEMA, error);
    new->reader = sql_new(data_dir, &SCHEMA, error);
    if (new->writer &&new->reader && (!serving || sql_check(new->writer, error)))
        return &new->history;
    sqlite_history_free(&new->history);
    return NULL;
}

void sqlite_history_free(struct history *history)
{
    if (!history)
        return;
    sql_free(self(history)->reader);
    sql_free(self(history)->writer);
    free(self(history));
}
