#include "unit.h"

#include "base/json_writer.h"
#include "base/rfc3339.h"
#include "http/problem.h"

static void expect_nested(bool spaced, const char *expected)
{
    struct buf out = {0};
    struct json_writer json = {.out = &out, .spaced = spaced};
    json_write_open(&json, NULL, '{');
    json_write_open(&json, "a", '[');
    json_write_close(&json, ']');
    json_write_open(&json, "b", '[');
    json_write_u64(&json, NULL, UINT64_MAX);
    json_write_null(&json, NULL);
    json_write_close(&json, ']');
    json_write_name(&json, SPAN("\""));
    json_write_bool(&json, NULL, false);
    json_write_end_line(&json);
    assert_string_equal(buf_text(&out), expected);
    buf_fini(&out);
}

TEST(commas_go_between_values_alone)
{
    expect_nested(false, "{\"a\":[],\"b\":[18446744073709551615,null],\"\\\"\":false}\n");
    expect_nested(true, "{\"a\": [], \"b\": [18446744073709551615, null], \"\\\"\": false}\n");
}

TEST(quotes_backslashes_and_control_characters_are_escaped)
{
    struct buf out = {0};
    json_quote(&out, SPAN("\"é\\\n\0\x1f/\t"));
    assert_string_equal(buf_text(&out), "\"\\\"é\\\\\\n\\u0000\\u001F/\\t\"");
    buf_fini(&out);
}

TEST(a_detail_that_is_not_utf8_is_left_out_of_a_problem)
{
    struct buf out = {0};
    problem_put_body(&out, 404, "half a pair: \xed\xa0\x80");
    assert_string_equal(buf_text(&out),
                        "{\"type\":\"about:blank\",\"title\":\"Not Found\",\"status\":404}\n");
    buf_fini(&out);
}

TEST(a_time_that_is_written_reads_back)
{
    char text[RFC3339_SIZE];
    struct parsed_time time;
    assert_span_equal(rfc3339_format_s(951782400, text), "2000-02-29T00:00:00Z");
    assert_span_equal(rfc3339_format(UINT64_C(1924970461007000000), text), "2030-12-31T18:01:01.007Z");
    assert_true(rfc3339_parse(span_of(text), &RFC3339_SYNTAX, &time));
    assert_int_equal(time.unix_s, 1924970461);
    assert_int_equal(time.fraction_ns, 7000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commas_go_between_values_alone),
        cmocka_unit_test(quotes_backslashes_and_control_characters_are_escaped),
        cmocka_unit_test(a_detail_that_is_not_utf8_is_left_out_of_a_problem),
        cmocka_unit_test(a_time_that_is_written_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
