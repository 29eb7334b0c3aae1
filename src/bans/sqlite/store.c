#include "bans/sqlite/store.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "db/sqlite/sql.h"

/* Each table has one row. They are apart so that `head` is read and written without the list. */
static const char *const migrations[] = {
    "CREATE TABLE head (version INTEGER NOT NULL, origin BLOB NOT NULL, stopped INTEGER NOT NULL);"
    "CREATE TABLE list (text BLOB NOT NULL);",
    NULL,
};

static const struct sql_schema OWN = {"bans.db", migrations, .durable = true, .page_kb = 16};
static const struct sql_schema COPY = {"fleet-bans.db", migrations, .durable = true, .page_kb = 16};

struct sqlite_bans {
    struct ban_store base;
    struct sql *sql;
    struct buf path;
    struct digest origin; /* all zeroes, unless it is a copy */
    bool is_copy;
};

static struct sqlite_bans *bans_of(struct ban_store *store)
{
    return CONTAINER_OF(store, struct sqlite_bans, base);
}

static bool file_exists(const struct sqlite_bans *bans)
{
    return access(bans->path.ptr, F_OK) == 0 || errno != ENOENT;
}

static uint64_t stored_version(struct sqlite_bans *bans)
{
    sqlite3_stmt *row =
        sql_query(bans->sql, "SELECT version FROM head WHERE origin = ?", SQL_DIGEST(&bans->origin));
    return sql_next(bans->sql, row) ? sql_u64(row, 0) : 0;
}

static bool read_list(struct ban_store *store, uint64_t *version, struct buf *text, struct error *error)
{
    struct sqlite_bans *bans = bans_of(store);
    struct sql *sql = bans->sql;
    if (*version == 0 && !file_exists(bans))
        return true;
    if (!sql_begin(sql, SQL_READ, error))
        return *version == 0 && sql_is_blank(sql);
    const uint64_t stored = stored_version(bans);
    if (stored != *version) {
        sqlite3_stmt *row = sql_query(sql, "SELECT text FROM list");
        buf_clear(text);
        if (stored && sql_next(sql, row))
            buf_add(text, sql_span(row, 0));
        if (text->failed)
            sql_fail(sql, SQLITE_NOMEM);
    }
    *version = stored;
    return sql_end(sql, error);
}

static bool swap_list(struct ban_store *store, uint64_t expected, uint64_t version, struct span text,
                      bool *swapped, struct error *error)
{
    struct sqlite_bans *bans = bans_of(store);
    struct sql *sql = bans->sql;
    if (!sql_begin(sql, SQL_LARGE_WRITE, error))
        return false;
    *swapped = bans->is_copy || stored_version(bans) == expected;
    if (*swapped) {
        sql_run(sql, "DELETE FROM head");
        sql_run(sql, "DELETE FROM list");
        sql_run(sql, "INSERT INTO head VALUES (?, ?, 0)", SQL_INT(version), SQL_DIGEST(&bans->origin));
        sql_run(sql, "INSERT INTO list VALUES (?)", SQL_BLOB(text));
    }
    return sql_end(sql, error);
}

static struct ban_store *open_file(const char *data_dir, const struct sql_schema *schema,
                                   struct digest origin, bool serving, struct error *error)
{
    struct sqlite_bans *bans = malloc(sizeof *bans);
    error_format(error, "out of memory");
    if (!bans)
        return NULL;
    *bans = (struct sqlite_bans){
        {.read = read_list, .swap = swap_list}, .origin = origin, .is_copy = schema == &COPY};
    buf_printf(&bans->path, "%s/%s", data_dir, schema->file);
    bans->sql = *buf_text(&bans->path) ? sql_new(data_dir, schema, error) : NULL;
    if (bans->sql && !(serving && file_exists(bans) && sql_is_too_new(bans->sql, error)))
        return &bans->base;
    sqlite_bans_free(&bans->base);
    return NULL;
}

struct ban_store *sqlite_bans_new(const char *data_dir, bool serving, struct error *error)
{
    return open_file(data_dir, &OWN, (struct digest){0}, serving, error);
}

struct ban_store *sqlite_ban_copy_new(const char *data_dir, struct digest origin, struct error *error)
{
    return open_file(data_dir, &COPY, origin, true, error);
}

bool sqlite_ban_copy_mark(struct ban_store *copy, bool stopped)
{
    struct sqlite_bans *bans = bans_of(copy);
    struct error ignored;
    if (!file_exists(bans) || !sql_begin(bans->sql, SQL_WRITE, &ignored))
        return false;
    const bool changed =
        sql_run(bans->sql, "UPDATE head SET stopped = ?1 WHERE stopped != ?1", SQL_INT(stopped)) > 0;
    return sql_end(bans->sql, &ignored) && changed != stopped;
}

void sqlite_ban_copy_discard(struct ban_store *copy)
{
    sql_remove(bans_of(copy)->sql);
}

void sqlite_bans_free(struct ban_store *store)
{
    if (!store)
        return;
    struct sqlite_bans *bans = bans_of(store);
    sql_free(bans->sql);
    buf_fini(&bans->path);
    free(bans);
}
