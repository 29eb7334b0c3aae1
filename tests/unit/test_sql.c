#include <signal.h>
#include <sys/resource.h>

#include "db/sqlite/sql.h"
#include "folder.h"

#define CREATE "CREATE TABLE t (n INTEGER UNIQUE, text TEXT)"
static const struct sql_schema first = {"t.db", (const char *const[]){CREATE, NULL}, .durable = true};
static const struct sql_schema second = {
    "t.db", (const char *const[]){CREATE, "UPDATE t SET n = n + 100", NULL}, .durable = true};

static struct error error;

static bool insert(struct sql *sql, int n, struct span text)
{
    if (!sql_begin(sql, SQL_WRITE, &error))
        return false;
    sql_run(sql, "INSERT INTO t VALUES (?, ?)", SQL_INT(n), SQL_BLOB(text));
    return sql_end(sql, &error);
}

static uint64_t sum(struct sql *sql)
{
    assert_true(sql_begin(sql, SQL_READ, &error));
    sqlite3_stmt *row = sql_query(sql, "SELECT total(n) FROM t");
    assert_true(sql_next(sql, row));
    const uint64_t total = sql_u64(row, 0);
    assert_true(sql_end(sql, &error));
    return total;
}

TEST(a_failure_undoes_the_whole_transaction)
{
    struct sql *sql = sql_new(*state, &first, &error);
    assert_true(sql_begin(sql, SQL_WRITE, &error));
    for (int i = 0; i < 3; i++)
        assert_int_equal(sql_run(sql, "INSERT INTO t VALUES (?, '')", SQL_INT(i == 2 ? 8 : 7)), i == 0);
    assert_false(sql_end(sql, &error));
    assert_non_null(strstr(error.text, "UNIQUE"));
    assert_int_equal(sum(sql), 0);
    sql_free(sql);
}

TEST(a_reader_sees_commits_though_it_left_rows_unread)
{
    struct sql *reader = sql_new(*state, &first, &error), *writer = sql_new(*state, &first, &error);
    assert_int_equal(sum(reader), 0);
    assert_true(insert(writer, 5, SPAN("'); DROP TABLE t; --")));
    assert_int_equal(sum(reader), 5);
    sql_free(reader);
    sql_free(writer);
}

TEST(an_older_file_is_migrated_once_and_a_newer_one_refused)
{
    struct sql *sql = sql_new(*state, &first, &error);
    assert_true(insert(sql, 1, SPAN("")));
    sql_free(sql);
    for (int i = 0; i < 2; i++) {
        sql = sql_new(*state, &second, &error);
        assert_int_equal(sum(sql), 101);
        sql_free(sql);
    }
    sql = sql_new(*state, &first, &error);
    assert_false(sql_check(sql, &error));
    assert_non_null(strstr(error.text, "has format 2, and this version of Weir reads up to format 1"));
    sql_free(sql);
}

TEST(writing_resumes_when_there_is_room_again)
{
    static const char large[1 << 18];
    struct sql *sql = sql_new(*state, &first, &error);
    assert_true(insert(sql, 1, SPAN("")));

    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof large / 2, before.rlim_max});
    const bool inserted = insert(sql, 2, (struct span){large, sizeof large});
    setrlimit(RLIMIT_FSIZE, &before);

    assert_false(inserted);
    assert_non_null(strstr(error.text, "free space"));
    assert_true(insert(sql, 4, (struct span){large, sizeof large}));
    assert_int_equal(sum(sql), 5);
    sql_free(sql);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_failure_undoes_the_whole_transaction),
        FOLDER_TEST(a_reader_sees_commits_though_it_left_rows_unread),
        FOLDER_TEST(an_older_file_is_migrated_once_and_a_newer_one_refused),
        FOLDER_TEST(writing_resumes_when_there_is_room_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
