#include "db/sqlite/sql.h"

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/log.h"
#include "db/data_dir.h"

enum {
    APPLICATION_ID = 0x57656972, /* "Weir" */
    STATEMENTS_MOST = 64,
    BUSY_TIMEOUT_MS = 30000,
    BUSY_PAUSE_MS = 5,
    WAL_KEPT_BYTES = 16 << 20,
    CHECKPOINT_FRAMES = 1000,
    WAL_HEADER_BYTES = 32,
    FRAME_HEADER_BYTES = 24,
};

struct sql {
    const struct sql_schema *schema;
    char *folder, *path;
    struct lock lock;
    sqlite3 *db; /* NULL until needed, and after a failure */
    struct {
        const char *text;
        sqlite3_stmt *statement;
    } prepared[STATEMENTS_MOST];
    size_t prepared_count;
    bool failed, too_new, disk_full, blank;
    struct error failure;
};

static bool keeps_formats;

void sql_keep_formats(void)
{
    keeps_formats = true;
}

void sql_fail(struct sql *sql, int code)
{
    if (sql->failed)
        return;
    sql->failed = true;
    switch (code & 0xff) {
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        error_format(&sql->failure,
                     "%s is damaged, and has been left as it is; restore it from a backup, or move it "
                     "away to start an empty one",
                     sql->path);
        break;
    case SQLITE_FULL:
        sql->disk_full = true;
        error_format(&sql->failure, "cannot write %s: the disk is full; free some space", sql->path);
        break;
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
    case SQLITE_READONLY:
        error_format(&sql->failure, "cannot use %s: %s; check its permissions and the disk's free space",
                     sql->path, sqlite3_errstr(code));
        break;
    case SQLITE_NOMEM:
        error_format(&sql->failure, "cannot use %s: out of memory", sql->path);
        break;
    case SQLITE_BUSY:
        error_format(&sql->failure, "another process has kept %s locked for %d s; try again when it is done",
                     sql->path, BUSY_TIMEOUT_MS / 1000);
        break;
    default:
        error_format(&sql->failure, "cannot use %s: %s", sql->path, sqlite3_errmsg(sql->db));
    }
}

static bool check(struct sql *sql, int code)
{
    if (code != SQLITE_OK)
        sql_fail(sql, code);
    return !sql->failed;
}

static sqlite3_stmt *prepare(struct sql *sql, const char *text)
{
    for (size_t i = 0; i < sql->prepared_count; i++)
        if (sql->prepared[i].text == text)
            return sql->prepared[i].statement;
    sqlite3_stmt *statement;
    if (!check(sql, sqlite3_prepare_v3(sql->db, text, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL)))
        return NULL;
    assert(sql->prepared_count < STATEMENTS_MOST);
    sql->prepared[sql->prepared_count].text = text;
    return sql->prepared[sql->prepared_count++].statement = statement;
}

static int bind_value(sqlite3_stmt *statement, int position, const struct sql_value *value)
{
    const char *bytes = value->bytes.ptr ? value->bytes.ptr : ""; /* a null pointer would bind NULL */
    if (value->type == SQL_IS_INT)
        return sqlite3_bind_int64(statement, position, value->number);
    return sqlite3_bind_blob64(statement, position, bytes, value->bytes.len, SQLITE_STATIC);
}

sqlite3_stmt *sql_query_values(struct sql *sql, const char *text, const struct sql_value *values)
{
    LOCK_ASSERT_HELD(&sql->lock);
    sqlite3_stmt *statement = sql->failed ? NULL : prepare(sql, text);
    if (!statement)
        return NULL;
    sqlite3_reset(statement);
    for (int i = 0; values[i].type != SQL_IS_END; i++)
        check(sql, bind_value(statement, i + 1, &values[i]));
    return statement;
}

bool sql_next(struct sql *sql, sqlite3_stmt *row)
{
    if (sql->failed)
        return false;
    const int code = sqlite3_step(row);
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        sql_fail(sql, code);
    return code == SQLITE_ROW;
}

int64_t sql_run_values(struct sql *sql, const char *text, const struct sql_value *values)
{
    sql_next(sql, sql_query_values(sql, text, values));
    return sql->failed ? 0 : sqlite3_changes64(sql->db);
}

/* A statement that was not read to its end would keep its snapshot of the file past the transaction. */
static void reset_statements(struct sql *sql)
{
    for (size_t i = 0; i < sql->prepared_count; i++)
        sqlite3_reset(sql->prepared[i].statement);
}

static void run_script(struct sql *sql, const char *script)
{
    if (!sql->failed)
        check(sql, sqlite3_exec(sql->db, script, NULL, NULL, NULL));
}

/* The file's version, if it is one that this program can read or bring up to date. */
static int read_version(struct sql *sql, int newest)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT user_version, application_id, "
                                       "(SELECT count(*) FROM sqlite_schema) "
                                       "FROM pragma_user_version, pragma_application_id");
    if (!sql_next(sql, row))
        return newest;
    const int version = sqlite3_column_int(row, 0);
    const bool ours = sql_u64(row, 1) == APPLICATION_ID && version > 0;
    const bool empty = version == 0 && sql_u64(row, 2) == 0;
    sqlite3_reset(row);
    if (!ours && !empty) {
        sql_damaged(sql);
    } else if (version > newest) {
        sql->failed = sql->too_new = true;
        error_format(&sql->failure,
                     "%s has format %d, and this version of Weir reads up to format %d; run the newer "
                     "version that wrote it, or restore a backup",
                     sql->path, version, newest);
    }
    return sql->failed ? newest : version;
}

/* Two processes that do this at once get SQLITE_BUSY without the usual wait, as waiting could deadlock. */
static void enter_wal_mode(struct sql *sql)
{
    int code = SQLITE_BUSY;
    for (int waited_ms = 0; waited_ms < BUSY_TIMEOUT_MS; waited_ms += sqlite3_sleep(BUSY_PAUSE_MS)) {
        code = sqlite3_exec(sql->db, "PRAGMA journal_mode = WAL", NULL, NULL, NULL);
        if (code != SQLITE_BUSY)
            break;
    }
    check(sql, code);
}

/* Before SQLite 3.51.3, a commit that restarts the WAL just as a checkpoint begins makes later checkpoints
 * skip commits (sqlite.org/wal.html#walresetbug). So every checkpoint runs while a second connection holds
 * the write lock. No mode of SQLite's own will do: each goes on as PASSIVE if it cannot get that lock.
 * Closing the last connection also checkpoints, but with the whole file locked.
 *
 * Returns that connection, for the caller to close. NULL if another is writing, who checkpoints in turn. */
static sqlite3 *lock_out_writers(const struct sql *sql)
{
    sqlite3 *guard;
    if (sqlite3_open_v2(sql->path, &guard, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) == SQLITE_OK &&
        sqlite3_db_config(guard, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) == SQLITE_OK &&
        sqlite3_exec(guard, "BEGIN IMMEDIATE", NULL, NULL, NULL) == SQLITE_OK)
        return guard;
    sqlite3_close(guard);
    return NULL;
}

static void checkpoint(struct sql *sql)
{
    sqlite3 *guard = lock_out_writers(sql);
    if (guard)
        sqlite3_wal_checkpoint_v2(sql->db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    sqlite3_close(guard);
}

/* Takes the place of SQLite's automatic checkpoints. */
static int on_commit(void *sql, sqlite3 *db, const char *name, int frames)
{
    (void)db;
    (void)name;
    if (frames >= CHECKPOINT_FRAMES)
        checkpoint(sql);
    return SQLITE_OK;
}

/* What a write put in the WAL before the disk filled stays there, and would leave other files no room. It
 * lies after the last committed frame, where nobody reads and only a writer writes. */
static void give_back_room(struct sql *sql)
{
    sqlite3_exec(sql->db, "ROLLBACK", NULL, NULL, NULL); /* SQLite may have done so already */
    sqlite3 *guard = lock_out_writers(sql);
    sqlite3_stmt *page_size = NULL;
    sqlite3_file *wal;
    int frames;
    if (guard &&
        sqlite3_wal_checkpoint_v2(sql->db, NULL, SQLITE_CHECKPOINT_PASSIVE, &frames, NULL) == SQLITE_OK &&
        frames >= 0 && sqlite3_file_control(sql->db, NULL, SQLITE_FCNTL_JOURNAL_POINTER, &wal) == SQLITE_OK &&
        sqlite3_prepare_v2(guard, "PRAGMA page_size", -1, &page_size, NULL) == SQLITE_OK &&
        sqlite3_step(page_size) == SQLITE_ROW)
        wal->pMethods->xTruncate(wal, WAL_HEADER_BYTES +
                                          frames * (FRAME_HEADER_BYTES + sqlite3_column_int64(page_size, 0)));
    sqlite3_finalize(page_size);
    sqlite3_close(guard);
}

/* give_back_room needs disk space while the WAL holds earlier commits, so a large write checkpoints first. */
static void begin_write(struct sql *sql, enum sql_access access)
{
    if (access == SQL_LARGE_WRITE && !sql->failed)
        checkpoint(sql);
    sql_run(sql, "BEGIN IMMEDIATE");
}

static void migrate(struct sql *sql, int newest)
{
    char stamp[96];
    snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
             APPLICATION_ID, newest);
    begin_write(sql, SQL_LARGE_WRITE);
    /* Read again under the lock: another process may have got here first. */
    for (int version = read_version(sql, newest); version < newest; version++) {
        run_script(sql, sql->schema->migrations[version]);
        if (sql->schema->convert)
            sql->schema->convert(sql, version + 1);
    }
    run_script(sql, stamp);
}

static void finalize_statements(struct sql *sql)
{
    while (sql->prepared_count)
        sqlite3_finalize(sql->prepared[--sql->prepared_count].statement);
}

/* A database whose name is empty is a temporary file. */
static void switch_to_copy(struct sql *sql)
{
    sqlite3 *original = sql->db;
    finalize_statements(sql);
    if (check(sql, sqlite3_open_v2("", &sql->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL))) {
        sqlite3_backup *copying = sqlite3_backup_init(sql->db, "main", original, "main");
        const int code = copying ? sqlite3_backup_step(copying, -1) : SQLITE_NOMEM;
        sqlite3_backup_finish(copying);
        if (code != SQLITE_DONE)
            sql_fail(sql, code);
    }
    sqlite3_close(original);
}

static void open_file(struct sql *sql)
{
    sql->blank = false;
    /* SQLite would make it readable by all. Its journals take the file's own mode and owner. */
    sql->failed = !data_dir_create_file(sql->folder, sql->schema->file, &sql->failure);
    if (sql->failed ||
        !check(sql, sqlite3_open_v2(sql->path, &sql->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)))
        return;
    sqlite3_busy_timeout(sql->db, BUSY_TIMEOUT_MS);
    sqlite3_wal_hook(sql->db, on_commit, sql);
    /* Even a reader needs the WAL's index file, and could not make a new one on a full disk. */
    sqlite3_file_control(sql->db, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){1});

    int newest = 0;
    while (sql->schema->migrations[newest])
        newest++;
    const int version = read_version(sql, newest);
    sql->blank = version == 0;

    char settings[200];
    snprintf(settings, sizeof settings,
             "PRAGMA synchronous = %s; PRAGMA cache_size = -%u; PRAGMA journal_size_limit = %d; "
             "PRAGMA secure_delete = FAST; PRAGMA page_size = %u",
             sql->schema->durable ? "FULL" : "NORMAL", MAX(sql->schema->cache_mb, 2) * 1024, WAL_KEPT_BYTES,
             MAX(sql->schema->page_kb, 4) * 1024);
    run_script(sql, settings);
    if (!sql->failed)
        enter_wal_mode(sql); /* on every opening, since a copy made by VACUUM INTO has left it */
    if (keeps_formats && version > 0 && version < newest)
        switch_to_copy(sql);
    if (version < newest)
        migrate(sql, newest);
    sql->blank &= sql->failed;
}

static void close_file(struct sql *sql)
{
    finalize_statements(sql);
    if (sql->db && sql->disk_full)
        give_back_room(sql);
    if (sql->db && sql->failed)
        sqlite3_db_config(sql->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(sql->db);
    sql->db = NULL;
}

static bool unlock(struct sql *sql, struct error *error)
{
    const bool ok = !sql->failed;
    if (!ok) {
        *error = sql->failure;
        close_file(sql); /* which rolls back */
        sql->failed = sql->disk_full = false;
    }
    lock_release(&sql->lock);
    return ok;
}

bool sql_begin(struct sql *sql, enum sql_access access, struct error *error)
{
    lock_take(&sql->lock);
    if (!sql->db)
        open_file(sql);
    if (access == SQL_READ)
        sql_run(sql, "BEGIN");
    else
        begin_write(sql, access);
    return !sql->failed || unlock(sql, error);
}

bool sql_end(struct sql *sql, struct error *error)
{
    reset_statements(sql);
    sql_run(sql, "COMMIT");
    return unlock(sql, error);
}

bool sql_cancel(struct sql *sql, struct error *error)
{
    reset_statements(sql);
    sql_run(sql, "ROLLBACK");
    return unlock(sql, error);
}

bool sql_check(struct sql *sql, struct error *error)
{
    if (sql_begin(sql, SQL_READ, error) && sql_end(sql, error))
        return true;
    if (!sql->too_new)
        log_error("%s", error->text);
    return !sql->too_new;
}

bool sql_is_too_new(struct sql *sql, struct error *error)
{
    return !(sql_begin(sql, SQL_READ, error) && sql_end(sql, error)) && sql->too_new;
}

bool sql_is_blank(const struct sql *sql)
{
    return sql->blank;
}

void sql_sync(struct sql *sql)
{
    lock_take(&sql->lock);
    if (sql->db)
        checkpoint(sql);
    lock_release(&sql->lock);
}

/* SQLite ignores a WAL that it finds beside an empty file, so a crash part of the way leaves nothing old. */
void sql_remove(struct sql *sql)
{
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    lock_take(&sql->lock);
    close_file(sql);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s", sql->path, suffixes[i]);
        unlink(path);
    }
    lock_release(&sql->lock);
}

struct sql *sql_new(const char *data_dir, const struct sql_schema *schema, struct error *error)
{
    struct sql *sql = calloc(1, sizeof *sql);
    char *folder = strdup(data_dir);
    if (!sql || !folder || asprintf(&sql->path, "%s/%s", data_dir, schema->file) < 0) {
        free(folder);
        free(sql);
        error_format(error, "out of memory");
        return NULL;
    }
    sql->schema = schema;
    sql->folder = folder;
    lock_init(&sql->lock, LOCK_SQLITE);
    return sql;
}

void sql_free(struct sql *sql)
{
    if (!sql)
        return;
    close_file(sql);
    lock_fini(&sql->lock);
    free(sql->folder);
    free(sql->path);
    free(sql);
}
