#include "base/file.h"
#include "usage_rig.h"

static char log_path[64];

static struct log *start_log(void)
{
    struct error error;
    snprintf(log_path, sizeof log_path, "%s/log", rig.folder);
    struct log *log = log_new(log_path, &error);
    assert_non_null(log);
    usage_log_to(rig.usage, log, NULL);
    return log;
}

/* Returns its lines, which last until the next report. */
static json_t *end_log(struct log *log)
{
    struct error error;
    struct buf text = {0};
    usage_log_to(rig.usage, NULL, NULL);
    log_free(log);
    assert_true(file_read(log_path, 1 << 24, &text, &error));
    rig.report = json_array();
    for (struct span rest = buf_span(&text); rest.len;) {
        const struct span line = span_cut(&rest, '\n');
        assert_int_equal(json_array_append_new(rig.report, json_loadb(line.ptr, line.len, 0, NULL)), 0);
    }
    buf_fini(&text);
    return rig.report;
}

TEST(repeats_within_a_second_fold_into_one_line)
{
    struct log *log = start_log();
    record(refusal("k_a", "/users/1"), 3);
    record(request("k_a", "/users/1"), 1);
    record(refusal(NULL, "/users/1"), 1);
    record(refusal("k_a", "/users/2"), 4);
    pass_ms(1000);
    record(refusal("k_a", "/users/1"), 2);
    json_t *lines = end_log(log);
    assert_int_equal(json_array_size(lines), 3);
    assert_string_equal(text_at(lines, "0.time"), "2027-01-15T08:00:00.000Z");
    assert_string_equal(text_at(lines, "0.key_id"), "k_a");
    assert_string_equal(text_at(lines, "0.endpoint"), "GET /users/{id}");
    assert_int_equal(number_at(lines, "0.count"), 7);
    assert_true(json_is_null(at(lines, "1.key_id")));
    assert_int_equal(number_at(lines, "2.count"), 2);
}

TEST(the_rate_is_bounded_and_the_rest_is_counted)
{
    struct log *log = start_log();
    struct usage_event event = refusal(NULL, "/");
    for (uint32_t i = 0; i < 10000; i++) {
        memcpy(event.address.bytes + 12, &i, sizeof i);
        record(event, 1);
    }
    json_t *lines = end_log(log), *last = json_array_get(lines, REFUSAL_LINES_PER_S);
    assert_int_equal(json_array_size(lines), REFUSAL_LINES_PER_S + 1);
    assert_string_equal(text_at(last, "event"), "more_refusals");
    assert_int_equal(number_at(last, "count"), 10000 - REFUSAL_LINES_PER_S);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(repeats_within_a_second_fold_into_one_line),
        RIG_TEST(the_rate_is_bounded_and_the_rest_is_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
