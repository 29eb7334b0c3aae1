#include "keys/redis/copy.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "db/sqlite/sql.h"
#include "keys/row.h"
#include "limiter/codec.h"

#define RETRY_AFTER_NS (10 * NS_PER_S)
enum { BLOCK_ROWS = 256 };

/* `origin` has one row. A block is its rows (keys/row.h), each after its length. */
static const char *const migrations[] = {
    "CREATE TABLE origin (store BLOB NOT NULL, revision INTEGER NOT NULL, count INTEGER NOT NULL,"
    "  written_ns INTEGER NOT NULL, stopped INTEGER NOT NULL);"
    "CREATE TABLE blocks (first INTEGER PRIMARY KEY, rows BLOB NOT NULL);",
    "", /* a row may have scopes, or be an account's record */
    NULL,
};

static const struct sql_schema schema = {KEY_COPY_FILE, migrations, .page_kb = 16};

/* In memory */

void key_copy_free_rows(struct buf *rows)
{
    for (size_t at = 0; at < rows->len; at += sizeof(struct span))
        free((void *)((struct span *)(void *)(rows->ptr + at))->ptr);
    buf_fini(rows);
}

static bool grow(struct key_copy *copy, uint64_t count)
{
    copy->rows.failed = copy->changed.failed = false;
    while (copy->changed.len * BLOCK_ROWS < count && !copy->changed.failed)
        buf_add_char(&copy->changed, true);
    while (key_copy_count(copy) < count && !copy->rows.failed && !copy->changed.failed) {
        copy->changed.ptr[key_copy_count(copy) / BLOCK_ROWS] = true;
        buf_add(&copy->rows, (struct span){(const char *)&(struct span){0}, sizeof(struct span)});
    }
    return key_copy_count(copy) >= count;
}

bool key_copy_set(struct key_copy *copy, uint64_t serial, struct span row)
{
    char *bytes = grow(copy, serial) ? span_dup(row) : NULL;
    if (!bytes)
        return false;
    struct span *kept = &key_copy_rows(copy)[serial - 1];
    free((void *)kept->ptr);
    *kept = (struct span){bytes, row.len};
    copy->changed.ptr[(serial - 1) / BLOCK_ROWS] = true;
    return true;
}

static void mark_all(struct key_copy *copy, bool changed)
{
    if (copy->changed.len)
        memset(copy->changed.ptr, changed, copy->changed.len);
}

/* The file */

/* Neither a password nor the use of TLS makes it another store. */
static struct digest name_store(const struct store_settings *settings)
{
    struct buf name = {0};
    codec_put_text(&name, span_of(settings->prefix));
    codec_put_text(&name, span_of(settings->master));
    codec_put(&name, settings->db);
    for (size_t i = 0; i < settings->node_count; i++) {
        codec_put_text(&name, span_of(settings->nodes[i].host));
        codec_put(&name, settings->nodes[i].port);
    }
    const struct digest digest = digest_of(buf_span(&name));
    buf_fini(&name);
    return digest;
}

bool key_copy_open(struct key_copy *copy, const struct config *config, struct error *error)
{
    copy->store = name_store(&config->store);
    copy->folder = strdup(config->data_dir);
    if (!copy->folder)
        return error_set(error, "out of memory");
    copy->sql = sql_new(copy->folder, &schema, error);
    return copy->sql && !sql_is_too_new(copy->sql, error);
}

void key_copy_fini(struct key_copy *copy)
{
    key_copy_free_rows(&copy->rows);
    buf_fini(&copy->changed);
    sql_free(copy->sql);
    free(copy->folder);
}

void key_copy_discard(struct key_copy *copy)
{
    sql_remove(copy->sql);
    mark_all(copy, true);
    copy->saved = copy->unsynced = false;
}

static bool read_block(struct key_copy *copy, struct span block)
{
    for (struct reader reader = {.rest = block}; reader.rest.len;) {
        const struct span row = codec_get_span(&reader, codec_get(&reader, block.len));
        struct key key;
        if (reader.failed || (row.len && !key_row_get(row, &key)))
            return sql_damaged(copy->sql);
        if (!key_copy_set(copy, key_copy_count(copy) + 1, row)) {
            sql_fail(copy->sql, SQLITE_NOMEM);
            return false;
        }
    }
    return true;
}

static bool read_file(struct key_copy *copy, struct key_copy_origin *origin)
{
    enum { REVISION, COUNT, WRITTEN, STOPPED };
    struct sql *sql = copy->sql;
    sqlite3_stmt *row =
        sql_query(sql, "SELECT revision, count, written_ns, stopped FROM origin WHERE store = ?",
                  SQL_DIGEST(&copy->store));
    if (!sql_next(sql, row))
        return false;
    const uint64_t now_ns = clock_wall_ns();
    copy->revision = sql_u64(row, REVISION);
    *origin = (struct key_copy_origin){now_ns - MIN(now_ns, sql_u64(row, WRITTEN)), sql_u64(row, STOPPED)};
    sqlite3_stmt *blocks = sql_query(sql, "SELECT rows FROM blocks ORDER BY first");
    while (sql_next(sql, blocks) && read_block(copy, sql_span(blocks, 0)))
        continue;
    return key_copy_count(copy) == sql_u64(row, COUNT) || sql_damaged(sql);
}

/* A failure does no harm to the keys in the file, so it is ignored. */
static void write_stopped(struct key_copy *copy, bool stopped)
{
    struct error ignored;
    if (!sql_begin(copy->sql, SQL_WRITE, &ignored))
        return;
    sql_run(copy->sql, "UPDATE origin SET stopped = ?", SQL_INT(stopped));
    copy->unsynced = sql_end(copy->sql, &ignored);
}

bool key_copy_load(struct key_copy *copy, struct key_copy_origin *origin)
{
    struct error error;
    if (!copy->sql)
        return false;
    const bool begun = sql_begin(copy->sql, SQL_READ, &error);
    copy->saved = begun && read_file(copy, origin);
    if (!begun || !sql_end(copy->sql, &error)) {
        log_warn("cannot read %s/" KEY_COPY_FILE ", so it will be made afresh from the store", copy->folder);
        key_copy_free_rows(&copy->rows);
        key_copy_discard(copy);
    }
    if (!copy->saved)
        return false;
    mark_all(copy, false);
    write_stopped(copy, false);
    return true;
}

static void write_blocks(struct key_copy *copy)
{
    const size_t count = key_copy_count(copy);
    struct buf block = {0};
    sql_run(copy->sql, "DELETE FROM blocks WHERE first >= ?", SQL_INT(count));
    for (size_t first = 0; first < count; first += BLOCK_ROWS) {
        if (!copy->changed.ptr[first / BLOCK_ROWS])
            continue;
        buf_clear(&block);
        for (size_t at = first; at < MIN(count, first + BLOCK_ROWS); at++)
            codec_put_text(&block, key_copy_rows(copy)[at]);
        if (block.failed)
            sql_fail(copy->sql, SQLITE_NOMEM);
        sql_run(copy->sql, "INSERT OR REPLACE INTO blocks VALUES (?, ?)", SQL_INT(first),
                SQL_BLOB(buf_span(&block)));
    }
    buf_fini(&block);
}

static bool write_file(struct key_copy *copy, uint64_t revision, struct error *error)
{
    if (!sql_begin(copy->sql, SQL_WRITE, error))
        return false;
    write_blocks(copy);
    sql_run(copy->sql, "DELETE FROM origin");
    sql_run(copy->sql, "INSERT INTO origin VALUES (?, ?, ?, ?, 0)", SQL_DIGEST(&copy->store),
            SQL_INT(revision), SQL_INT(key_copy_count(copy)), SQL_INT(clock_wall_ns()));
    return sql_end(copy->sql, error);
}

void key_copy_save(struct key_copy *copy, uint64_t revision)
{
    if (!copy->sql || (copy->saved && copy->revision == revision) || clock_monotonic_ns() < copy->retry_ns)
        return;
    struct error error;
    if (write_file(copy, revision, &error)) {
        if (copy->retry_ns)
            log_info("the copy of the keys is being saved again");
        mark_all(copy, false);
        copy->revision = revision;
        copy->saved = copy->unsynced = true;
        copy->retry_ns = 0;
        return;
    }
    if (!copy->retry_ns)
        log_error("cannot save a copy of the keys, so a restart will need the store: %s", error.text);
    key_copy_discard(copy);
    copy->retry_ns = clock_monotonic_ns() + RETRY_AFTER_NS;
}

void key_copy_sync(struct key_copy *copy)
{
    if (copy->unsynced)
        sql_sync(copy->sql);
    copy->unsynced = false;
}

void key_copy_note_stop(struct key_copy *copy)
{
    if (copy->saved)
        write_stopped(copy, true);
}
