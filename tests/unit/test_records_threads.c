#include <uv.h>

#include "base/clock.h"
#include "folder.h"
#include "replies/sqlite/records.h"

static const struct idempotency_caps roomy = {3600 * NS_PER_S, 1 << 20, 1 << 20, 1 << 20};

static uv_loop_t loop;
static struct record_store *store;
static struct record_client *client;
static size_t answers;

static void start(const char *folder)
{
    struct error error;
    uv_loop_init(&loop);
    store = sqlite_records_new(folder, &error);
    assert_non_null(store);
    client = store->open_client(store, &loop);
}

static void stop(void)
{
    record_client_close(client);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    sqlite_records_free(store);
}

static void count_answer(struct record_query *query)
{
    (void)query;
    answers++;
}

static void await(size_t count)
{
    for (answers = 0; answers < count;)
        uv_run(&loop, UV_RUN_ONCE);
}

static struct record_query query_for(const char *name, uint64_t caller, struct idempotency_caps caps)
{
    return (struct record_query){.id = digest_of(span_of(name)),
                                 .caller = caller,
                                 .occupant = OCCUPANT_VERIFIED | (uint32_t)caller,
                                 .caps = caps,
                                 .answered = count_answer};
}

static void conclude(struct record_query *query, enum record_state state, const char *reply)
{
    query->mine.state = state;
    query->mine.status = 201;
    buf_add(&query->mine.reply, span_of(reply));
    record_submit(client, query, RECORD_CONCLUDE);
    await(1);
    assert_int_equal(query->result, RECORD_OK);
    record_drop_reply(&query->mine);
}

/* Claims a record and, if it gets it, saves a reply of five bytes. */
static enum record_result run(const char *name, uint64_t caller, struct idempotency_caps caps)
{
    struct record_query query = query_for(name, caller, caps);
    record_submit(client, &query, RECORD_CLAIM);
    await(1);
    const enum record_result result = query.result;
    if (result == RECORD_OK)
        conclude(&query, RECORD_SAVED, "reply");
    record_drop_reply(&query.found);
    return result;
}

static enum record_state state_of(const char *name)
{
    struct record_query query = query_for(name, 1, roomy);
    record_submit(client, &query, RECORD_RECALL);
    await(1);
    assert_int_equal(query.result, RECORD_OK);
    assert_span_equal(buf_span(&query.found.reply), query.found.state == RECORD_SAVED ? "reply" : "");
    record_drop_reply(&query.found);
    return query.found.state;
}

TEST(one_of_many_claims_wins_and_the_rest_see_it_running)
{
    static struct record_query queries[100];
    start(*state);
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        queries[i] = query_for("a", 1, roomy);
        record_submit(client, &queries[i], RECORD_CLAIM);
    }
    await(COUNT_OF(queries));
    assert_int_equal(queries[0].result, RECORD_OK);
    for (size_t i = 1; i < COUNT_OF(queries); i++)
        assert_true(queries[i].result == RECORD_TAKEN && queries[i].found.state == RECORD_RUNNING);
    conclude(&queries[0], RECORD_ABSENT, "");
    assert_int_equal(run("a", 1, roomy), RECORD_OK);
    stop();

    start(*state);
    assert_int_equal(state_of("a"), RECORD_SAVED);
    assert_int_equal(state_of("b"), RECORD_ABSENT);
    stop();
}

TEST(a_cap_refuses_new_records_and_drops_none)
{
    struct idempotency_caps caps = roomy;
    caps.max_caller_bytes = UINT64_C(2) * (RECORD_OVERHEAD_BYTES + 5);
    caps.max_total_bytes = UINT64_C(3) * (RECORD_OVERHEAD_BYTES + 5);
    start(*state);
    assert_int_equal(run("a", 1, caps), RECORD_OK);
    assert_int_equal(run("b", 1, caps), RECORD_OK);
    assert_int_equal(run("c", 1, caps), RECORD_CALLER_FULL);
    assert_int_equal(run("d", 2, caps), RECORD_OK);
    stop();

    start(*state);
    assert_int_equal(run("e", 3, caps), RECORD_STORE_FULL);
    assert_int_equal(run("a", 1, caps), RECORD_TAKEN);
    assert_int_equal(state_of("d"), RECORD_SAVED);
    stop();
}

TEST(requests_in_flight_pass_a_cap_by_one_reply_at_most)
{
    struct idempotency_caps caps = roomy;
    caps.max_caller_bytes = UINT64_C(2) * RECORD_OVERHEAD_BYTES;
    struct record_query queries[] = {query_for("a", 1, caps), query_for("b", 1, caps)};
    start(*state);
    record_submit(client, &queries[0], RECORD_CLAIM);
    record_submit(client, &queries[1], RECORD_CLAIM);
    await(2);
    conclude(&queries[0], RECORD_SAVED, "reply");
    conclude(&queries[1], RECORD_SAVED, "reply");
    assert_int_equal(state_of("a"), RECORD_SAVED);
    assert_int_equal(state_of("b"), RECORD_TOO_LARGE);
    stop();
}

TEST(an_expired_record_frees_its_key_and_its_room)
{
    struct idempotency_caps brief = roomy;
    brief.keep_ns = 1;
    start(*state);
    assert_int_equal(run("a", 1, brief), RECORD_OK);
    uv_sleep(2);
    assert_int_equal(run("a", 1, brief), RECORD_OK);

    brief.max_total_bytes = RECORD_OVERHEAD_BYTES;
    for (int waited_ms = 0; run("b", 2, brief) != RECORD_OK; waited_ms += 20) {
        assert_true(waited_ms < 30000);
        uv_sleep(20);
    }
    stop();
}

TEST(a_record_made_after_a_reboot_outlasts_the_time_that_is_then_skipped)
{
    const uint64_t off_ns = 72 * roomy.keep_ns;
    start(*state);
    assert_int_equal(run("before", 1, roomy), RECORD_OK);
    clock_set_system_ahead((int64_t)off_ns, true);
    assert_int_equal(run("after", 1, roomy), RECORD_OK);

    clock_set(clock_steady_ns() + off_ns - clock_monotonic_ns(), (struct clock_lead){0});
    clock_set_system_ahead(0, false);
    assert_int_equal(state_of("before"), RECORD_ABSENT);
    assert_int_equal(state_of("after"), RECORD_SAVED);
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(one_of_many_claims_wins_and_the_rest_see_it_running),
        FOLDER_TEST(a_cap_refuses_new_records_and_drops_none),
        FOLDER_TEST(requests_in_flight_pass_a_cap_by_one_reply_at_most),
        FOLDER_TEST(an_expired_record_frees_its_key_and_its_room),
        FOLDER_TEST(a_record_made_after_a_reboot_outlasts_the_time_that_is_then_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
