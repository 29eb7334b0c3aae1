#include "unit.h"

#include "base/json_reader.h"

/* A string of 200 bytes with `special` at `at`, followed by more text. Returns the length that is read, or
 * -1. */
static int read_with(struct span special, size_t at)
{
    char text[400];
    memset(text, 'a', sizeof text);
    text[0] = text[201] = '"';
    put_span(text + 1 + at, special);
    struct json_reader reader = {.rest = {text, sizeof text}};
    const size_t len = json_read_string(&reader).len;
    return reader.failed ? -1 : (int)len;
}

TEST(a_long_string_is_checked_alike_at_every_offset)
{
    static const char *const VALID[] = {"\\\"", "\\\\\\\"", "\\u00e9\\n", "\xf0\x9f\x99\x82\xc3\xa9", "\x7f"};
    static const char *const INVALID[] = {"\n", "\\x", "\\u12z", "\xc3", "\x80", "\\n\xed\xa0\x80"};
    for (size_t at = 0; at < 190; at++) {
        for (size_t i = 0; i < COUNT_OF(VALID); i++)
            assert_int_equal(read_with(span_of(VALID[i]), at), 200);
        for (size_t i = 0; i < COUNT_OF(INVALID); i++)
            assert_int_equal(read_with(span_of(INVALID[i]), at), -1);
        assert_int_equal(read_with(SPAN("\\\\\""), at), at + 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_long_string_is_checked_alike_at_every_offset)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
