/* What servers other than the APIs' own makers send. tests/e2e/test_llm.py has the usual answers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "llm/meter.h"

static const struct prompt ASKED_FOR_USAGE = {.input = 100, .for_usage.inserted = SPAN_INIT("true")};

/* Gives the stream a byte at a time. */
static struct tokens pass_stream(const char *stream, const char *expected)
{
    struct meter meter;
    struct buf edited = {0};
    meter_init(&meter, &ASKED_FOR_USAGE, NULL, true);
    for (; *stream; stream++)
        meter_add(&meter, (struct span){stream, 1}, &edited);
    meter_end(&meter, &edited);
    assert_string_equal(buf_text(&edited), expected);
    const struct tokens tokens = meter_tokens(&meter);
    meter_fini(&meter);
    buf_fini(&edited);
    return tokens;
}

static struct tokens read_plain(const char *answer)
{
    struct meter meter;
    meter_init(&meter, &ASKED_FOR_USAGE, NULL, false);
    meter_add(&meter, span_of(answer), NULL);
    const struct tokens tokens = meter_tokens(&meter);
    meter_fini(&meter);
    return tokens;
}

#define COUNTS "{\"prompt_tokens\": 9, \"completion_tokens\": 2}"
#define CHOICES "\"choices\": [{\"delta\": {\"content\": \"hi\"}}]"

static void usage_is_taken_out_wherever_it_stands(void **state)
{
    (void)state;
    pass_stream("data: {\"usage\": null, " CHOICES "}\n\n", "data: { " CHOICES "}\n\n");
    pass_stream("data: {\"id\": 1, \"usage\": null, " CHOICES "}\n\n", "data: {\"id\": 1, " CHOICES "}\n\n");
    pass_stream("data: {\"choices\": [], \"filter\": 1, \"usage\": null}\n\n",
                "data: {\"choices\": [], \"filter\": 1}\n\n");
    const struct tokens tokens =
        pass_stream("data: {" CHOICES ", \"usage\": " COUNTS "}\n\n", "data: {" CHOICES "}\n\n");
    assert_true(tokens.input == 9 && tokens.output == 2);
}

static void lines_end_in_any_way(void **state)
{
    (void)state;
    assert_int_equal(pass_stream("id: 1\r\ndata:{\"usage\":\r\ndata:" COUNTS "}\r\n\r\ndata: [DONE]\r\n\r\n",
                                 "data: [DONE]\r\n\r\n")
                         .input,
                     9);
    assert_int_equal(pass_stream("data: {\"usage\":" COUNTS "}\r\rdata: [DONE]", "data: [DONE]").input, 9);
}

static void a_comment_does_not_wait_for_an_event(void **state)
{
    (void)state;
    struct meter meter;
    struct buf edited = {0};
    meter_init(&meter, &ASKED_FOR_USAGE, NULL, true);
    meter_add(&meter, SPAN(": thinking\ndata: {"), &edited);
    assert_string_equal(buf_text(&edited), ": thinking\n");
    meter_fini(&meter);
    buf_fini(&edited);
}

static void an_event_too_long_to_hold_passes_whole_and_is_counted(void **state)
{
    (void)state;
    struct buf stream = {0};
    buf_printf(&stream, "data: {\"image\": \"%*s\", \"usage\": " COUNTS "}\n\n", EVENT_HELD_MAX, "");
    assert_int_equal(pass_stream(buf_text(&stream), buf_text(&stream)).input, 9);
    buf_fini(&stream);
}

static void events_of_one_shape_are_read_like_any_others(void **state)
{
    (void)state;
    const char *const texts[] = {"a",
                                 "",
                                 "caf\xc3\xa9 au lait",
                                 "\\\"}}],\\\"usage\\\":{}",
                                 "\\\\",
                                 "b\"}}],\"x\":[{\"y\":{\"z\":\"",
                                 "c\n\ndata: {\"d\":\"",
                                 "e\\\n",
                                 "f"};
    struct buf stream = {0}, edited = {0};
    for (size_t at = 0; at < 4 * COUNT_OF(texts); at++)
        buf_printf(
            &stream,
            "data: {\"sequence_number\":%zu,\"choices\":[{\"delta\":{\"content\":\"%s\"}}],\"usage\":null,"
            "\"obfuscation\":\"%.*s\"}%s",
            at * 7, at % 2 ? texts[at / 2 % COUNT_OF(texts)] : "word", (int)(1 + at % 5), "abcde",
            at < 2 * COUNT_OF(texts) ? "\n\n" : "\r\n\r\n");
    struct meter meter;
    meter_init(&meter, &ASKED_FOR_USAGE, NULL, true);
    meter_add(&meter, buf_span(&stream), &edited);
    assert_int_equal(meter.shape.hole_count, 3);
    assert_int_equal(meter_tokens(&meter).output, pass_stream(buf_text(&stream), buf_text(&edited)).output);
    meter_fini(&meter);
    buf_fini(&stream);
    buf_fini(&edited);
}

static void counts_of_zero_do_not_make_a_cut_stream_free(void **state)
{
    (void)state;
    const struct tokens tokens =
        pass_stream("data: {" CHOICES ", \"usage\": {\"prompt_tokens\": 0, \"completion_tokens\": 0}}\n\n",
                    "data: {" CHOICES "}\n\n");
    assert_true(tokens.input == 100 && tokens.output == 1);
}

static void a_total_covers_what_the_parts_leave_out(void **state)
{
    (void)state;
    struct tokens tokens = read_plain("{\"usage\": {\"total_tokens\": 12}}");
    assert_true(tokens.input == 12 && tokens.output == 0);
    tokens =
        read_plain("{\"usage\": {\"prompt_tokens\": 9, \"completion_tokens\": 2, \"total_tokens\": 50}}");
    assert_true(tokens.input == 9 && tokens.output == 41);
}

static void cached_tokens_given_in_two_dialects_count_once(void **state)
{
    (void)state;
    const struct tokens tokens =
        read_plain("{\"usage\": {\"prompt_tokens\": 90, \"cache_read_input_tokens\": 80, "
                   "\"prompt_tokens_details\": {\"cached_tokens\": 80}}}");
    assert_true(tokens.input == 90 && tokens.cached_input == 80);
}

static void an_image_is_not_estimated_by_its_bytes_but_text_is(void **state)
{
    (void)state;
    struct buf body = {0}, scratch = {0};
    struct prompt prompt;
    const struct llm llm = {LLM_OPENAI, 4096};
    const char *const forms[] = {"{\"image_url\": {\"url\": \"data:%0*d\"}}",
                                 "{\"source\": {\"data\": \"%0*d\"}}", "{\"content\": \"data:%0*d\"}",
                                 "{\"source\": {\"data\": \"a %0*d\"}}"};
    for (size_t at = 0; at < COUNT_OF(forms); at++) {
        const char *digits = strchr(forms[at], '%');
        buf_clear(&body);
        buf_printf(&body, "{\"input\":%.*s%0*d%s}", (int)(digits - forms[at]), forms[at], 400000, 0,
                   digits + strlen("%0*d"));
        assert_null(prompt_read(&prompt, &llm, SPAN("/v1/responses"), buf_span(&body), &scratch));
        assert_in_range(prompt.input, at < 2 ? 1500 : 100000, at < 2 ? 1510 : 100010);
    }
    buf_fini(&body);
    buf_fini(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(usage_is_taken_out_wherever_it_stands),
        cmocka_unit_test(lines_end_in_any_way),
        cmocka_unit_test(a_comment_does_not_wait_for_an_event),
        cmocka_unit_test(an_event_too_long_to_hold_passes_whole_and_is_counted),
        cmocka_unit_test(events_of_one_shape_are_read_like_any_others),
        cmocka_unit_test(counts_of_zero_do_not_make_a_cut_stream_free),
        cmocka_unit_test(a_total_covers_what_the_parts_leave_out),
        cmocka_unit_test(cached_tokens_given_in_two_dialects_count_once),
        cmocka_unit_test(an_image_is_not_estimated_by_its_bytes_but_text_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
