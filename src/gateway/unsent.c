#include "gateway/unsent.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "db/sqlite/sql.h"
#include "policy/caller.h"
#include "policy/redact.h"

/* A part's `spent` is -1 if it is yet to be sent. */
static const char *const MIGRATIONS[] = {
    "CREATE TABLE additions (id INTEGER PRIMARY KEY, caller_kind INTEGER NOT NULL, caller BLOB NOT NULL,"
    " account BLOB NOT NULL, model BLOB NOT NULL, model_is_priced INTEGER NOT NULL, day INTEGER NOT NULL,"
    " billed INTEGER NOT NULL, billed_money INTEGER NOT NULL) STRICT;"
    "CREATE TABLE parts (addition INTEGER NOT NULL, name BLOB NOT NULL, period_ns INTEGER NOT NULL,"
    " months INTEGER NOT NULL, subject INTEGER NOT NULL, cost INTEGER NOT NULL, included INTEGER NOT NULL,"
    " is_money INTEGER NOT NULL, spent_before INTEGER NOT NULL, first_end_s INTEGER NOT NULL,"
    " end_ns INTEGER NOT NULL, spent INTEGER NOT NULL, doubt_gateway INTEGER NOT NULL,"
    " doubt_token INTEGER NOT NULL, doubt_ns INTEGER NOT NULL, doubt_units INTEGER NOT NULL) STRICT;"
    "CREATE INDEX parts_by_addition ON parts (addition)",
    NULL,
};

static const struct sql_schema SCHEMA = {.file = "fleet-overage.db", .migrations = MIGRATIONS};

#define NOT_SENT UINT64_MAX

/* As usage does with the text that callers choose. The text is the addition's own copy. */
static void hide_keys(const struct keyring *keyring, const struct usage_event *event)
{
    redact_keys(keyring, (char *)event->statement.model.ptr, event->statement.model.len);
    if (event->caller_kind != USAGE_SUBJECT)
        return;
    const struct span name = span_skip(event->caller, strlen(SUBJECT_PREFIX));
    redact_keys(keyring, (char *)name.ptr, name.len);
    redact_keys(keyring, (char *)event->statement.account.ptr, event->statement.account.len);
}

static void save_addition(struct sql *sql, struct addition *addition)
{
    const struct usage_event *event = &addition->event;
    const struct overage billed = addition_overage(addition);
    sql_run(sql, "INSERT INTO additions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", SQL_INT(event->caller_kind),
            SQL_BLOB(event->caller), SQL_BLOB(event->statement.account), SQL_BLOB(event->statement.model),
            SQL_INT(event->statement.model_is_priced), SQL_INT(event->statement.day), SQL_INT(billed.units),
            SQL_INT(billed.money));
    EACH_PART (part, addition) {
        const struct weir_limit *limit = &part->charge.rule->limit;
        sql_run(
            sql,
            "INSERT INTO parts SELECT max(id), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ? FROM additions",
            SQL_BLOB(span_of(limit->name)), SQL_INT(limit->period_ns), SQL_INT(limit->months),
            SQL_INT(part->charge.subject), SQL_INT(part->cost), SQL_INT(part->included),
            SQL_INT(part->is_money), SQL_INT(part->reading.spent), SQL_INT(part->reading.first_end_s),
            SQL_INT(part->reading.end_ns), SQL_INT(part->is_estimate ? NOT_SENT : part->spent),
            SQL_INT(part->query.doubt.gateway), SQL_INT(part->query.doubt.token),
            SQL_INT(part->query.doubt.at_ns), SQL_INT(part->query.doubt.units));
    }
}

static bool has_estimate(struct addition *addition)
{
    EACH_PART (part, addition)
        if (part->is_estimate)
            return true;
    return false;
}

static bool save_all(struct sql *sql, const struct keyring *keyring, struct list *additions,
                     struct error *error)
{
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    LIST_EACH (link, additions) {
        struct addition *addition = CONTAINER_OF(link, struct addition, link);
        if (has_estimate(addition)) {
            hide_keys(keyring, &addition->event);
            save_addition(sql, addition);
        }
    }
    return sql_end(sql, error);
}

void unsent_save(const char *data_dir, const struct keyring *keyring, struct list *additions)
{
    if (list_empty(additions))
        return;
    struct error error;
    struct sql *sql = sql_new(data_dir, &SCHEMA, &error);
    if (!sql || !save_all(sql, keyring, additions, &error))
        log_error("the latest overage may be too low: %s", error.text);
    sql_free(sql);
}

/* No rule may be added while the file is locked, so an addition has one of these for each part, after them.
 */
struct saved_limit {
    char name[WEIR_MAX_NAME + 1];
    uint64_t period_ns;
    uint32_t months;
};

static struct saved_limit *limits_of(struct addition *addition)
{
    return (void *)(addition->parts + addition->count);
}

static void read_part(sqlite3_stmt *row, struct addition *addition, size_t at)
{
    struct saved_limit *limit = &limits_of(addition)[at];
    const struct span name = sql_span(row, 1);
    put_span(limit->name, (struct span){name.ptr, MIN(name.len, WEIR_MAX_NAME)});
    limit->period_ns = sql_u64(row, 2);
    limit->months = (uint32_t)sql_u64(row, 3);

    const struct weir_time now = weir_now();
    const struct total_reading reading = {sql_u64(row, 8), sql_u64(row, 9), .end_ns = sql_u64(row, 10)};
    struct part *part = &addition->parts[at];
    *part = (struct part){
        .addition = addition,
        .included = sql_u64(row, 6),
        .is_money = sql_u64(row, 7),
        .reading = reading,
        .ends_ns = now.steady_ns + reading.end_ns - now.wall_ns,
        .cost = sql_u64(row, 5),
        .stage = sql_u64(row, 11) == NOT_SENT ? PART_WAITING : PART_ADDED,
        .spent = sql_u64(row, 11),
        .charge = {.subject = sql_u64(row, 4), .flags = CHARGE_TOTAL | CHARGE_FAVOURED},
        .query = {&part->charge, 1, .window = &part->reading,
                  .doubt = {sql_u64(row, 12), sql_u64(row, 13), sql_u64(row, 14), sql_u64(row, 15)}},
    };
}

static bool find_rules(struct addition *addition, struct weir_limiter *limiter)
{
    const struct saved_limit *saved = limits_of(addition);
    for (struct part *part = addition->parts; part < addition->parts + addition->count; part++, saved++) {
        const struct weir_limit limit = {.name = saved->name,
                                         .kind = WEIR_FIXED_WINDOW,
                                         .count = WEIR_MAX_COUNT,
                                         .period_ns = saved->period_ns,
                                         .months = saved->months};
        if (!(part->charge.rule = weir_rule(limiter, &limit)))
            return false;
        part->window_ms = total_window_ms(part->charge.rule, &part->reading);
    }
    return true;
}

static struct span keep(char **end, struct span text)
{
    const struct span copy = {*end, text.len};
    *end = put_span(*end, text);
    return copy;
}

static void read_addition(struct sql *sql, sqlite3_stmt *row, struct list *additions)
{
    const struct span caller = sql_span(row, 2), account = sql_span(row, 3), model = sql_span(row, 4);
    const size_t count = MIN(sql_u64(row, 9), WEIR_MAX_CHARGES);
    const size_t size = sizeof(struct addition) + count * (sizeof(struct part) + sizeof(struct saved_limit));
    struct addition *addition = calloc(1, size + caller.len + account.len + model.len);
    if (!addition) {
        sql_fail(sql, SQLITE_NOMEM);
        return;
    }
    *addition = (struct addition){.billed = {sql_u64(row, 7), sql_u64(row, 8)}, .count = count};
    list_append(additions, &addition->link);
    char *end = (char *)addition + size;
    struct usage_event *event = &addition->event;
    event->caller_kind = (enum usage_caller_kind)sql_u64(row, 1);
    event->caller = keep(&end, caller);
    event->statement = (struct usage_statement){(uint32_t)sql_u64(row, 6), .stands_alone = true,
                                                .model_is_priced = sql_u64(row, 5)};
    event->statement.account = keep(&end, account);
    event->statement.model = keep(&end, model);

    sqlite3_stmt *part = sql_query(sql, "SELECT * FROM parts WHERE addition = ?", SQL_INT(sql_u64(row, 0)));
    for (size_t at = 0; at < count && sql_next(sql, part); at++)
        read_part(part, addition, at);
}

/* They leave the file before they are sent, so that a crash bills none of them twice. */
static bool take_all(struct sql *sql, struct list *additions, struct error *error)
{
    if (!sql_begin(sql, SQL_WRITE, error))
        return false;
    sqlite3_stmt *row = sql_query(
        sql, "SELECT *, (SELECT count(*) FROM parts WHERE addition = id) FROM additions ORDER BY id");
    while (sql_next(sql, row))
        read_addition(sql, row, additions);
    sql_run(sql, "DELETE FROM parts");
    sql_run(sql, "DELETE FROM additions");
    return sql_end(sql, error);
}

void unsent_take(const char *data_dir, struct weir_limiter *limiter, struct list *additions)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", data_dir, SCHEMA.file);
    if (access(path, F_OK) != 0)
        return;
    struct error error;
    struct sql *sql = sql_new(data_dir, &SCHEMA, &error);
    const bool were_taken = sql && take_all(sql, additions, &error);
    if (were_taken)
        sql_remove(sql);
    else
        log_warn("overage from an outage waits for the next start: %s", error.text);
    sql_free(sql);
    LIST_EACH (link, additions) {
        struct addition *addition = CONTAINER_OF(link, struct addition, link);
        if (!were_taken || !find_rules(addition, limiter)) {
            list_remove(link);
            free(addition);
        }
    }
}
