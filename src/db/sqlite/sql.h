/* One SQLite file in data_dir, in WAL mode, with a versioned schema. Each kind of data has a file of its own,
 * so that none waits for another's writes or shares its damage.
 *
 * All work happens between sql_begin and sql_end, which hold the connection's lock. The first failure sticks:
 * later statements do nothing and yield no rows, and sql_end rolls back and reports it. So a caller checks
 * twice, however much it runs:
 *
 *     if (!sql_begin(sql, SQL_WRITE, error))
 *         return false;
 *     sql_run(sql, "DELETE FROM t WHERE at < ?", SQL_INT(at));
 *     for (sqlite3_stmt *row = sql_query(sql, "SELECT name FROM t"); sql_next(sql, row);)
 *         use(sql_span(row, 0));
 *     return sql_end(sql, error);
 *
 * A file that is damaged or of a newer format is never changed, moved or replaced. After a failure the next
 * sql_begin opens the file afresh, so work resumes once the disk has room or the file is mended. */
#pragma once

#include <sqlite3.h>

#include "base/error.h"
#include "base/span.h"

struct sql;

struct sql_schema {
    const char *file; /* "keys.db" */
    /* Script N takes the file from version N to N + 1, and version 0 is empty. Ends with NULL. */
    const char *const *migrations;
    bool durable; /* a commit survives a power cut, at the price of a sync; any survives a killed process */
    unsigned cache_mb; /* the most that SQLite keeps in memory; 0 for 2 MB */
    unsigned page_kb;  /* in a new file; 0 for 4 */
    /* Does what a script cannot, after the one that leads to `version`. May be NULL. */
    void (*convert)(struct sql *sql, int version);
};

/* Touches no file yet. `schema` must outlast it. A reader that must not wait for a writer takes a second. */
struct sql *sql_new(const char *data_dir, const struct sql_schema *schema, struct error *error);
void sql_free(struct sql *sql);

/* From now on this process upgrades only a temporary copy of a file in an older format, and so must not write
 * to one. The version of Weir that wrote the file can still open it. Call it before any thread starts. */
void sql_keep_formats(void);

/* For a gateway's start: opens the file now. False only if a newer Weir wrote it; other trouble is logged. */
bool sql_check(struct sql *sql, struct error *error);

/* The same, but it logs nothing. */
bool sql_is_too_new(struct sql *sql, struct error *error);

/* After sql_begin has failed: whether the file was found to hold nothing, as when it is new and the disk is
 * full. */
bool sql_is_blank(const struct sql *sql);

/* Makes earlier commits survive a power cut, in a file that is not `durable` and has no other writer. */
void sql_sync(struct sql *sql);

/* Deletes a file that is only a copy, and that nobody else has open. The next sql_begin makes an empty one.
 */
void sql_remove(struct sql *sql);

/* A large write is one that may fill the disk by itself. If it does, the room is given back. */
enum sql_access { SQL_READ, SQL_WRITE, SQL_LARGE_WRITE };

/* Waits up to 30 s for another process's write. If it fails there is no sql_end to call. */
bool sql_begin(struct sql *sql, enum sql_access access, struct error *error);

/* Commits, unless something failed. */
bool sql_end(struct sql *sql, struct error *error);

/* In place of sql_end: rolls back. False if something had failed. */
bool sql_cancel(struct sql *sql, struct error *error);

struct sql_value {
    enum { SQL_IS_END, SQL_IS_INT, SQL_IS_BLOB } type;
    int64_t number;
    struct span bytes; /* not copied: must last while the statement runs */
};

#define SQL_INT(value) ((struct sql_value){.type = SQL_IS_INT, .number = (int64_t)(value)})
#define SQL_BLOB(span) ((struct sql_value){.type = SQL_IS_BLOB, .bytes = (span)})
#define SQL_DIGEST(digest) SQL_BLOB(((struct span){(const char *)(digest), sizeof *(digest)}))

/* sql_query(sql, TEXT, VALUE...) binds a statement for sql_next. TEXT is a literal: it is prepared once and
 * found again by its address. The rows need not be read to the end. */
#define sql_query(sql, ...) SQL_CALL(sql_query_values, sql, __VA_ARGS__, {.type = SQL_IS_END})

/* sql_run(sql, TEXT, VALUE...) runs a statement that yields no rows, and returns how many it changed. */
#define sql_run(sql, ...) SQL_CALL(sql_run_values, sql, __VA_ARGS__, {.type = SQL_IS_END})

#define SQL_CALL(function, sql, text, ...) function(sql, text, (const struct sql_value[]){__VA_ARGS__})
sqlite3_stmt *sql_query_values(struct sql *sql, const char *text, const struct sql_value *values);
int64_t sql_run_values(struct sql *sql, const char *text, const struct sql_value *values);

/* Steps to the next row. False at the end, and after any failure. */
bool sql_next(struct sql *sql, sqlite3_stmt *row);

/* Fails the transaction, as SQLite would with this result code. */
void sql_fail(struct sql *sql, int code);

/* For a row that makes no sense. Is false. */
static inline bool sql_damaged(struct sql *sql)
{
    sql_fail(sql, SQLITE_CORRUPT);
    return false;
}

static inline uint64_t sql_u64(sqlite3_stmt *row, int column)
{
    return (uint64_t)sqlite3_column_int64(row, column);
}

/* Text or a blob, good until the next step. */
static inline struct span sql_span(sqlite3_stmt *row, int column)
{
    const char *bytes = sqlite3_column_blob(row, column);
    return (struct span){bytes, (size_t)sqlite3_column_bytes(row, column)};
}
