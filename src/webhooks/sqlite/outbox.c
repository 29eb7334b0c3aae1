#include "webhooks/sqlite/outbox.h"

#include <stdlib.h>

#include "base/clock.h"
#include "db/sqlite/sql.h"

static const char *const migrations[] = {
    "CREATE TABLE ids (id BLOB PRIMARY KEY, keep_ms INTEGER NOT NULL) WITHOUT ROWID;"
    "CREATE INDEX ids_by_age ON ids (keep_ms);"
    "CREATE TABLE events (id BLOB NOT NULL UNIQUE, body BLOB NOT NULL, stored_ms INTEGER NOT NULL,"
    " due_ms INTEGER NOT NULL, tries INTEGER NOT NULL);"
    "CREATE INDEX events_by_turn ON events (due_ms);",
    NULL,
};

static const struct sql_schema SCHEMA = {"webhooks.db", migrations, .durable = true};

struct sqlite_outbox {
    struct outbox base;
    struct sql *sql;
    bool has_claimed;
};

static struct sqlite_outbox *self_of(struct outbox *outbox)
{
    return CONTAINER_OF(outbox, struct sqlite_outbox, base);
}

static uint64_t count_waiting(struct sql *sql)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT count(*) FROM events");
    return sql_next(sql, row) ? sql_u64(row, 0) : 0;
}

static bool add(struct outbox *outbox, const struct list *events, size_t *taken, struct error *error)
{
    struct sql *sql = self_of(outbox)->sql;
    const uint64_t now_ms = clock_wall_ns() / NS_PER_MS;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    uint64_t waiting = count_waiting(sql);
    *taken = 0;
    for (const struct list *link = events->next;
         link != events && *taken < OUTBOX_BATCH && waiting < OUTBOX_MOST; link = link->next, ++*taken) {
        const struct webhook_event *event = CONTAINER_OF(link, struct webhook_event, link);
        const struct span id = span_of(event->id), body = {event->body, event->len};
        if (sql_run(sql, "INSERT OR IGNORE INTO ids VALUES (?, ?)", SQL_BLOB(id),
                    SQL_INT(MAX(event->keep_ms, now_ms) + OUTBOX_ID_KEPT_MS)) > 0)
            waiting += sql_run(sql, "INSERT OR IGNORE INTO events VALUES (?1, ?2, ?3, ?3, 0)", SQL_BLOB(id),
                               SQL_BLOB(body), SQL_INT(now_ms)) > 0;
    }
    return sql_end(sql, error);
}

static void read_due(struct sql *sql, uint64_t now_ms, size_t most, struct list *events)
{
    sqlite3_stmt *row =
        sql_query(sql,
                  "SELECT id, body, stored_ms, tries, (SELECT keep_ms FROM ids WHERE ids.id = events.id)"
                  " FROM events WHERE due_ms <= ? ORDER BY due_ms, rowid LIMIT ?",
                  SQL_INT(now_ms), SQL_INT(most));
    while (sql_next(sql, row)) {
        struct webhook_event *event = event_new(sql_span(row, 0), sql_span(row, 1));
        if (!event) {
            sql_fail(sql, SQLITE_NOMEM);
            return;
        }
        event->age_ms = now_ms - MIN(now_ms, sql_u64(row, 2));
        event->keep_ms = sql_u64(row, 4);
        event->tries = (unsigned)sql_u64(row, 3) + 1;
        list_append(events, &event->link);
    }
}

static bool claim(struct outbox *outbox, size_t most, struct list *events, uint64_t *waiting,
                  struct error *error)
{
    struct sqlite_outbox *self = self_of(outbox);
    struct sql *sql = self->sql;
    const uint64_t now_ms = clock_wall_ns() / NS_PER_MS;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    /* One gateway has the file, so the claims from before its start are void. */
    sql_run(sql, "UPDATE events SET due_ms = ? WHERE due_ms > ?", SQL_INT(now_ms),
            SQL_INT(now_ms + (self->has_claimed ? OUTBOX_LONGEST_PAUSE_MS : 0)));
    sql_run(sql, "DELETE FROM ids WHERE id IN (SELECT id FROM ids WHERE keep_ms < ? LIMIT 1000)",
            SQL_INT(now_ms));
    read_due(sql, now_ms, most, events);
    LIST_EACH (link, events)
        sql_run(sql, "UPDATE events SET due_ms = ?, tries = tries + 1 WHERE id = ?",
                SQL_INT(now_ms + OUTBOX_CLAIM_MS),
                SQL_BLOB(span_of(CONTAINER_OF(link, struct webhook_event, link)->id)));
    *waiting = count_waiting(sql);
    const bool ok = sql_end(sql, error);
    self->has_claimed |= ok;
    return ok;
}

static bool release(struct outbox *outbox, const char *id, uint64_t pause_ms, struct error *error)
{
    struct sql *sql = self_of(outbox)->sql;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    if (pause_ms == OUTBOX_DONE)
        sql_run(sql, "DELETE FROM events WHERE id = ?", SQL_BLOB(span_of(id)));
    else
        sql_run(sql, "UPDATE events SET due_ms = ? WHERE id = ?",
                SQL_INT(clock_wall_ns() / NS_PER_MS + pause_ms), SQL_BLOB(span_of(id)));
    return sql_end(sql, error);
}

static bool visit_rows(struct sql *sql, sqlite3_stmt *row, outbox_visitor *visit, void *context)
{
    while (sql_next(sql, row))
        if (!visit(context, &(struct outbox_entry){sql_span(row, 0), sql_span(row, 1), sql_u64(row, 2),
                                                   sql_u64(row, 3), sql_u64(row, 4)}))
            return false;
    return true;
}

static bool each(struct outbox *outbox, outbox_visitor *visit, void *context, struct error *error)
{
    static const char WAITING[] = "SELECT id, body, keep_ms, stored_ms, tries FROM events LEFT JOIN ids "
                                  "USING (id) ORDER BY events.rowid";
    static const char SENT[] =
        "SELECT id, '', keep_ms, 0, 0 FROM ids WHERE id NOT IN (SELECT id FROM events)";
    struct sql *sql = self_of(outbox)->sql;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    const bool ok = visit_rows(sql, sql_query(sql, WAITING), visit, context) &&
                    visit_rows(sql, sql_query(sql, SENT), visit, context);
    return sql_end(sql, error) && ok;
}

static bool restore(struct outbox *outbox, const struct outbox_entry *entries, size_t count, uint64_t *added,
                    struct error *error)
{
    struct sql *sql = self_of(outbox)->sql;
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    for (const struct outbox_entry *entry = entries; entry < entries + count; entry++) {
        if (!sql_run(sql, "INSERT OR IGNORE INTO ids VALUES (?, ?)", SQL_BLOB(entry->id),
                     SQL_INT(entry->keep_ms)))
            continue;
        ++*added;
        if (entry->body.len)
            sql_run(sql, "INSERT OR IGNORE INTO events VALUES (?1, ?2, ?3, ?3, ?4)", SQL_BLOB(entry->id),
                    SQL_BLOB(entry->body), SQL_INT(entry->stored_ms), SQL_INT(entry->tries));
    }
    return sql_end(sql, error);
}

struct outbox *sqlite_outbox_new(const char *data_dir, struct error *error)
{
    struct sqlite_outbox *self = malloc(sizeof *self);
    error_format(error, "out of memory");
    if (!self)
        return NULL;
    *self = (struct sqlite_outbox){{add, claim, release, each, restore},
                                   .sql = sql_new(data_dir, &SCHEMA, error)};
    if (self->sql)
        return &self->base;
    free(self);
    return NULL;
}

void sqlite_outbox_free(struct outbox *outbox)
{
    if (!outbox)
        return;
    sql_free(self_of(outbox)->sql);
    free(self_of(outbox));
}
