#include "replies/sqlite/rows.h"

#include "base/clock.h"
#include "replies/room.h"

enum { EVERYONE = 0, SWEEP_ROWS = 256 };

/* `shares` has a row for each occupant, under its number. Unverified ones are also counted all together, and
 * by network, under FIRST_NETWORK less its number. */
enum { UNVERIFIED = -1, FIRST_NETWORK = -2 };

#define ADD_TO_SHARE(id, bytes)                                                                              \
    " INSERT INTO shares VALUES (" id ", " bytes ")"                                                         \
    "   ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes;"

/* Triggers that count an `event`, which adds `bytes` to the occupant of `row`. */
#define SHARE_TRIGGERS(name, event, row, bytes)                                                              \
    "CREATE TRIGGER share_" name " AFTER " event " ON records WHEN " row ".occupant BEGIN" ADD_TO_SHARE(     \
        row ".occupant", bytes) "END;"                                                                       \
                                "CREATE TRIGGER unverified_" name " AFTER " event " ON records"              \
                                " WHEN " row ".occupant AND " row                                            \
                                ".occupant < 1 << 30 BEGIN" ADD_TO_SHARE("-1", bytes)                        \
                                    ADD_TO_SHARE("-2 - (" row ".occupant >> 16)", bytes) "END;"

/* `sizes` has the bytes stored for each caller, and under 0 for all. Triggers keep it true. */
static const char *const migrations[] = {
    "CREATE TABLE records (id BLOB NOT NULL UNIQUE, caller INTEGER NOT NULL, bytes INTEGER NOT NULL,"
    "  expires_ms INTEGER NOT NULL, request BLOB NOT NULL, state INTEGER NOT NULL, body BLOB,"
    "  body_len INTEGER, body_whole INTEGER, status INTEGER, fields BLOB, trailers BLOB, reply BLOB);"
    "CREATE INDEX records_expiry ON records (expires_ms);"
    "CREATE TABLE sizes (caller INTEGER PRIMARY KEY, bytes INTEGER NOT NULL);"
    "INSERT INTO sizes VALUES (0, 0);"
    "CREATE TRIGGER record_added AFTER INSERT ON records BEGIN"
    "  INSERT INTO sizes VALUES (new.caller, new.bytes) ON CONFLICT DO UPDATE SET bytes = bytes + new.bytes;"
    "  UPDATE sizes SET bytes = bytes + new.bytes WHERE caller = 0;"
    "END;"
    "CREATE TRIGGER record_grown AFTER UPDATE OF bytes ON records BEGIN"
    "  UPDATE sizes SET bytes = bytes + new.bytes - old.bytes WHERE caller = new.caller;"
    "  UPDATE sizes SET bytes = bytes + new.bytes - old.bytes WHERE caller = 0;"
    "END;"
    "CREATE TRIGGER record_deleted AFTER DELETE ON records BEGIN"
    "  UPDATE sizes SET bytes = bytes - old.bytes WHERE caller = old.caller;"
    "  UPDATE sizes SET bytes = bytes - old.bytes WHERE caller = 0;"
    "  DELETE FROM sizes WHERE caller = old.caller AND bytes = 0;"
    "END;",
    "ALTER TABLE records ADD COLUMN print BLOB;"
    "ALTER TABLE records ADD COLUMN signature BLOB;"
    "CREATE INDEX records_signature ON records (signature) WHERE signature IS NOT NULL;",
    "ALTER TABLE records ADD COLUMN occupant INTEGER NOT NULL DEFAULT 0;"
    "DROP INDEX records_expiry;"
    "CREATE INDEX records_expiry ON records (expires_ms, occupant);"
    "CREATE TABLE shares (id INTEGER PRIMARY KEY, bytes INTEGER NOT NULL);"
    "CREATE TRIGGER share_emptied AFTER UPDATE ON shares WHEN new.bytes = 0 BEGIN"
    "  DELETE FROM shares WHERE id = new.id;"
    "END;"
    /* clang-format off */
    SHARE_TRIGGERS("added", "INSERT", "new", "new.bytes")
    SHARE_TRIGGERS("grown", "UPDATE OF bytes", "new", "new.bytes - old.bytes")
    SHARE_TRIGGERS("deleted", "DELETE", "old", "-old.bytes"),
    /* clang-format on */
    NULL,
};

const struct sql_schema record_rows_schema = {"idempotency.db", migrations, .durable = true, .cache_mb = 16};

static enum record_result read_row(struct sql *sql, const struct digest *id, struct record *found,
                                   uint64_t now_ms)
{
    enum { STATE, REQUEST, BODY, BODY_LEN, BODY_WHOLE, STATUS, FIELDS, TRAILERS, REPLY, PRINT };
    sqlite3_stmt *row = sql_query(sql,
                                  "SELECT state, request, body, body_len, body_whole, status, fields, "
                                  "trailers, reply, print FROM records WHERE id = ? AND expires_ms > ?",
                                  SQL_DIGEST(id), SQL_INT(now_ms));
    *found = (struct record){.state = RECORD_ABSENT};
    if (!sql_next(sql, row))
        return RECORD_OK;
    const uint64_t state = sql_u64(row, STATE), status = sql_u64(row, STATUS);
    if (!record_ending_is_sound(state, status)) {
        sql_damaged(sql);
        return RECORD_FAILED;
    }
    found->state = (enum record_state)state;
    found->status = (unsigned)status;
    RECORD_READ_FIELD(&found->request, sql_span(row, REQUEST));
    RECORD_READ_FIELD(&found->fingerprint, sql_span(row, PRINT));
    RECORD_READ_FIELD(&found->body.digest, sql_span(row, BODY));
    found->body.len = sql_u64(row, BODY_LEN);
    found->body.whole = sql_u64(row, BODY_WHOLE);
    buf_add(&found->fields, sql_span(row, FIELDS));
    buf_add(&found->trailers, sql_span(row, TRAILERS));
    buf_add(&found->reply, sql_span(row, REPLY));
    return found->fields.failed || found->trailers.failed || found->reply.failed ? RECORD_FAILED : RECORD_OK;
}

static bool is_duplicate(struct sql *sql, const struct record_query *query, uint64_t now_ms)
{
    const struct body_fingerprint *body = &query->mine.body;
    struct digest start = {0}; /* as in a record that was restored from a shared store */
    memcpy(start.bytes, query->signature.bytes, RECORD_SIGNATURE_BYTES);
    sqlite3_stmt *row = sql_query(
        sql, "SELECT body_whole AND body != ? FROM records WHERE signature IN (?, ?) AND expires_ms > ?",
        SQL_DIGEST(&body->digest), SQL_DIGEST(&query->signature), SQL_DIGEST(&start), SQL_INT(now_ms));
    for (size_t count = 1; sql_next(sql, row); count++)
        if (!body->whole || !sql_u64(row, 0) || count == RECORDS_PER_SIGNATURE)
            return true;
    return false;
}

enum record_result record_rows_read(struct sql *sql, struct record_query *query, uint64_t now_ms)
{
    struct record *found = &query->found;
    enum record_result result = read_row(sql, &query->id, found, now_ms);
    if (result != RECORD_OK || found->state != RECORD_ABSENT)
        return result;
    if (!digest_equal(&query->alias.id, &query->id)) {
        result = read_row(sql, &query->alias.id, found, now_ms);
        if (result != RECORD_OK ||
            (found->state != RECORD_ABSENT && digest_equal(&found->request, &query->alias.request)))
            return result;
        record_drop_reply(found);
        *found = (struct record){.state = RECORD_ABSENT};
    }
    return record_has_signature(query) && is_duplicate(sql, query, now_ms) ? RECORD_DUPLICATE : RECORD_OK;
}

static struct sql_value signature_of(const struct record_query *query)
{
    return record_has_signature(query) ? SQL_DIGEST(&query->signature) : SQL_INT(0);
}

static uint64_t bytes_of(struct sql *sql, uint64_t caller)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT bytes FROM sizes WHERE caller = ?", SQL_INT(caller));
    return sql_next(sql, row) ? sql_u64(row, 0) : 0;
}

static uint64_t share_of(struct sql *sql, int64_t id)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT bytes FROM shares WHERE id = ?", SQL_INT(id));
    return sql_next(sql, row) ? sql_u64(row, 0) : 0;
}

static struct record_standing standing_of(struct sql *sql, const struct record_query *query)
{
    const uint64_t used = bytes_of(sql, EVERYONE);
    struct record_standing standing = {{used, used, used, used, query->caps.max_total_bytes}, used};
    /* Most of the time there would be room even if everything were this caller's. */
    if (record_room_for_claim(&standing, query) == RECORD_OK && record_room_for_reply(&standing, query))
        return standing;
    const int64_t network = query->occupant >> OCCUPANT_NETWORK_SHIFT;
    standing.caller = bytes_of(sql, query->caller);
    standing.shares.own = share_of(sql, query->occupant);
    standing.shares.network = share_of(sql, FIRST_NETWORK - network);
    standing.shares.unverified = share_of(sql, UNVERIFIED);
    return standing;
}

/* When enough records will have expired for the query's claim. */
static uint64_t room_at_ms(struct sql *sql, const struct record_query *query, struct record_standing standing)
{
    sqlite3_stmt *row =
        sql_query(sql, "SELECT expires_ms, caller, occupant, bytes FROM records ORDER BY expires_ms LIMIT ?",
                  SQL_INT(RECORD_RELEASES_SEEN));
    while (sql_next(sql, row)) {
        record_standing_release(&standing, query, sql_u64(row, 1), (uint32_t)sql_u64(row, 2),
                                sql_u64(row, 3));
        if (record_room_for_claim(&standing, query) == RECORD_OK)
            return sql_u64(row, 0);
    }
    row = sql_query(sql, "SELECT max(expires_ms) FROM records");
    return sql_next(sql, row) ? sql_u64(row, 0) : 0;
}

static void delete_row(struct sql *sql, const struct digest *id)
{
    sql_run(sql, "DELETE FROM records WHERE id = ?", SQL_DIGEST(id));
}

static bool insert_row(struct sql *sql, const struct record_query *query)
{
    const uint64_t life_ns = query->caps.keep_ns + clock_uncounted_ns();
    return sql_run(sql,
                   "INSERT OR IGNORE INTO records (id, caller, bytes, expires_ms, request, state, print, "
                   "signature, occupant) VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?)",
                   SQL_DIGEST(&query->id), SQL_INT(query->caller), SQL_INT(RECORD_OVERHEAD_BYTES),
                   SQL_INT(divide_up(clock_steady_ns() + life_ns, NS_PER_MS)),
                   SQL_DIGEST(&query->mine.request), SQL_INT(RECORD_LOST),
                   SQL_BLOB(request_fingerprint_span(&query->mine.fingerprint)), signature_of(query),
                   SQL_INT(query->occupant)) == 1;
}

enum record_result record_rows_claim(struct sql *sql, struct record_query *query, uint64_t now_ms)
{
    const enum record_result read = record_rows_read(sql, query, now_ms);
    if (read != RECORD_OK)
        return read;
    if (query->found.state != RECORD_ABSENT)
        return RECORD_TAKEN;
    const struct record_standing standing = standing_of(sql, query);
    const enum record_result room = record_room_for_claim(&standing, query);
    if (room != RECORD_OK) {
        const uint64_t at_ms = room_at_ms(sql, query, standing);
        query->wait_ms = at_ms - MIN(at_ms, now_ms);
    }
    if (room != RECORD_OK || insert_row(sql, query))
        return room;
    delete_row(sql, &query->id); /* expired, and not yet swept */
    return insert_row(sql, query) ? RECORD_OK : RECORD_FAILED;
}

static void write_ending(struct sql *sql, const struct record_query *query, struct record record)
{
    if (record.state != RECORD_SAVED)
        record.fields = record.reply = record.trailers = (struct buf){0};
    sql_run(sql,
            "UPDATE records SET bytes = ?, state = ?, body = ?, body_len = ?, body_whole = ?, status = ?, "
            "fields = ?, trailers = ?, reply = ?, print = ?, signature = nullif(?, 0) WHERE id = ?",
            SQL_INT(RECORD_OVERHEAD_BYTES + record_reply_bytes(&record)), SQL_INT(record.state),
            SQL_DIGEST(&record.body.digest), SQL_INT(record.body.len), SQL_INT(record.body.whole),
            SQL_INT(record.status), SQL_BLOB(buf_span(&record.fields)), SQL_BLOB(buf_span(&record.trailers)),
            SQL_BLOB(buf_span(&record.reply)), SQL_BLOB(request_fingerprint_span(&record.fingerprint)),
            signature_of(query), SQL_DIGEST(&query->id));
}

void record_rows_conclude(struct sql *sql, const struct record_query *query)
{
    struct record record = query->mine;
    if (record.state == RECORD_ABSENT) {
        delete_row(sql, &query->id);
        return;
    }
    const struct record_standing standing = standing_of(sql, query);
    if (record.state == RECORD_SAVED && !record_room_for_reply(&standing, query))
        record.state = RECORD_TOO_LARGE;
    write_ending(sql, query, record);
}

bool record_rows_restore(struct sql *sql, const struct record_query *query)
{
    if (!insert_row(sql, query))
        return false;
    write_ending(sql, query, query->mine);
    return true;
}

bool record_rows_each(struct sql *sql, uint64_t now_ms, record_visitor *visit, void *context,
                      struct error *error)
{
    bool ok = true;
    sqlite3_stmt *row =
        sql_query(sql, "SELECT id, caller, expires_ms, signature, occupant FROM records WHERE expires_ms > ?",
                  SQL_INT(now_ms));
    while (ok && sql_next(sql, row)) {
        struct record_query query = {.caller = sql_u64(row, 1),
                                     .occupant = (uint32_t)sql_u64(row, 4),
                                     .caps.keep_ns = (sql_u64(row, 2) - now_ms) * NS_PER_MS};
        RECORD_READ_FIELD(&query.id, sql_span(row, 0));
        RECORD_READ_FIELD(&query.signature, sql_span(row, 3));
        if (read_row(sql, &query.id, &query.mine, now_ms) == RECORD_OK)
            ok = visit(context, &query, error);
        else
            ok = error_set(error, "out of memory");
        record_drop_reply(&query.mine);
    }
    return ok;
}

void record_rows_measure(struct sql *sql, struct record_store *store)
{
    store->stored_bytes = bytes_of(sql, EVERYONE);
    store->unverified_bytes = share_of(sql, UNVERIFIED);
}

bool record_rows_sweep(struct sql *sql, uint64_t now_ms)
{
    return sql_run(sql,
                   "DELETE FROM records WHERE rowid IN "
                   "(SELECT rowid FROM records WHERE expires_ms <= ? LIMIT ?)",
                   SQL_INT(now_ms), SQL_INT(SWEEP_ROWS)) == SWEEP_ROWS;
}
