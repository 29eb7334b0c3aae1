#include "audit/sqlite/trail.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buf.h"
#include "db/sqlite/sql.h"

/* `unlogged` is the id while an entry is unfinished, then 0, and NULL once it is logged. Its index also lets
 * SQLite count the entries without reading them. */
static const char *const migrations[] = {
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, text BLOB NOT NULL, unlogged INTEGER);"
    "CREATE INDEX entries_unlogged ON entries (unlogged);",
    NULL,
};

static const struct sql_schema SCHEMA = {"audit.db", migrations, .durable = true};

struct sqlite_trail {
    struct trail base;
    struct sql *sql;
    struct buf path;
};

static struct sqlite_trail *self_of(struct trail *trail)
{
    return CONTAINER_OF(trail, struct sqlite_trail, base);
}

static bool file_exists(struct trail *trail)
{
    return access(self_of(trail)->path.ptr, F_OK) == 0 || errno != ENOENT;
}

static void visit_rows(struct sql *sql, sqlite3_stmt *row, struct trail_visitor visitor)
{
    while (sql_next(sql, row))
        visitor.visit(visitor.context, (struct trail_row){sql_u64(row, 0), sql_span(row, 1)});
}

static void prune(struct sql *sql)
{
    sql_run(sql,
            "DELETE FROM entries WHERE id IN (SELECT id FROM entries ORDER BY id"
            " LIMIT max(0, (SELECT count(*) FROM entries) - ?))",
            SQL_INT(TRAIL_MOST));
}

static bool add(struct trail *trail, struct trail_row *row, struct error *error)
{
    struct sql *sql = self_of(trail)->sql;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    sqlite3_stmt *newest = sql_query(sql, "SELECT max(id) FROM entries");
    if (sql_next(sql, newest))
        row->id = MAX(row->id, sql_u64(newest, 0) + 1);
    sql_run(sql, "INSERT INTO entries VALUES (?1, ?2, ?1)", SQL_INT(row->id), SQL_BLOB(row->text));
    return sql_end(sql, error);
}

static bool finish(struct trail *trail, struct trail_row row, bool is_logged, struct error *error)
{
    struct sql *sql = self_of(trail)->sql;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    if (row.text.len)
        sql_run(sql, "REPLACE INTO entries VALUES (?, ?, nullif(?, 1))", SQL_INT(row.id), SQL_BLOB(row.text),
                SQL_INT(is_logged));
    else
        sql_run(sql, "DELETE FROM entries WHERE id = ?", SQL_INT(row.id));
    prune(sql);
    return sql_end(sql, error);
}

/* Only the gateway that holds the folder claims, so it can look before it takes the write lock. */
static bool claim(struct trail *trail, uint64_t abandoned_id, struct trail_visitor visitor,
                  struct error *error)
{
    struct sql *sql = self_of(trail)->sql;
    if (!file_exists(trail))
        return true;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    const bool has_any =
        sql_next(sql, sql_query(sql, "SELECT 1 FROM entries WHERE unlogged < ?", SQL_INT(abandoned_id)));
    if (!sql_end(sql, error))
        return false;
    if (!has_any)
        return true;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    sqlite3_stmt *row = sql_query(sql,
                                  "UPDATE entries SET unlogged = NULL WHERE id IN (SELECT id FROM entries"
                                  " WHERE unlogged < ? ORDER BY unlogged, id LIMIT ?) RETURNING id, text",
                                  SQL_INT(abandoned_id), SQL_INT(TRAIL_PAGE));
    visit_rows(sql, row, visitor);
    return sql_end(sql, error);
}

static bool read_rows(struct trail *trail, uint64_t before_id, size_t most, struct trail_visitor visitor,
                      struct error *error)
{
    struct sql *sql = self_of(trail)->sql;
    if (!file_exists(trail))
        return true;
    if (!sql_begin(sql, SQL_READ, error))
        return sql_is_blank(sql);
    sqlite3_stmt *row = sql_query(sql, "SELECT id, text FROM entries WHERE id < ? ORDER BY id DESC LIMIT ?",
                                  SQL_INT(MIN(before_id, INT64_MAX)), SQL_INT(most));
    visit_rows(sql, row, visitor);
    return sql_end(sql, error);
}

static bool restore(struct trail *trail, const struct trail_row *rows, size_t count, uint64_t *added,
                    struct error *error)
{
    struct sql *sql = self_of(trail)->sql;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    for (size_t i = 0; i < count; i++)
        *added += sql_run(sql, "INSERT OR IGNORE INTO entries VALUES (?, ?, NULL)", SQL_INT(rows[i].id),
                          SQL_BLOB(rows[i].text)) > 0;
    prune(sql);
    return sql_end(sql, error);
}

struct trail *sqlite_trail_new(const char *data_dir, bool serving, struct error *error)
{
    struct sqlite_trail *self = malloc(sizeof *self);
    error_format(error, "out of memory");
    if (!self)
        return NULL;
    *self = (struct sqlite_trail){.base = {add, finish, claim, read_rows, restore, 0}};
    buf_printf(&self->path, "%s/%s", data_dir, SCHEMA.file);
    self->sql = *buf_text(&self->path) ? sql_new(data_dir, &SCHEMA, error) : NULL;
    if (self->sql && !(serving && file_exists(&self->base) && sql_is_too_new(self->sql, error)))
        return &self->base;
    sqlite_trail_free(&self->base);
    return NULL;
}

void sqlite_trail_free(struct trail *trail)
{
    if (!trail)
        return;
    struct sqlite_trail *self = self_of(trail);
    sql_free(self->sql);
    buf_fini(&self->path);
    free(self);
}
