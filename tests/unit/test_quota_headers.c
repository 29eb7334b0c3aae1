#include "unit.h"

#include <jansson.h>
#include <math.h>

#include "client/quota_headers.h"

static void check_figure(const json_t *test, const char *name, int64_t got, double unit)
{
    const json_t *wanted = json_object_get(json_object_get(test, "expect"), name);
    assert_non_null(wanted);
    if (json_is_null(wanted) ? got != UNKNOWN
                             : got < 0 || fabs((double)got / unit - json_number_value(wanted)) > 1e-6)
        fail_msg("%s: %s is %g", json_string_value(json_object_get(test, "name")), name, (double)got / unit);
}

TEST(every_dialect_is_read)
{
    json_t *file = json_load_file("unit/data/dialects.json", 0, NULL), *test, *header;
    size_t number, line;
    assert_true(json_array_size(json_object_get(file, "cases")) >= 45);
    json_array_foreach (json_object_get(file, "cases"), number, test) {
        struct http_field fields[16];
        struct http_head head = {.fields = fields};
        json_array_foreach (json_object_get(test, "headers"), line, header) {
            http_add_field(&head, span_of(json_string_value(json_array_get(header, 0))),
                           span_of(json_string_value(json_array_get(header, 1))));
        }
        struct quota_headers quotas;
        quota_headers_read(&quotas, &head, json_integer_value(json_object_get(test, "now")) * NS_PER_S);
        const struct weir_allowance got = quota_headers_allowance(&quotas);
        check_figure(test, "limit", got.limit, 1);
        check_figure(test, "remaining", got.remaining, 1);
        check_figure(test, "reset_in_s", got.reset_ns, 1e9);
        check_figure(test, "retry_after_s", got.retry_after_ns, 1e9);
    }
    json_decref(file);
}

static int64_t milliseconds_until(const char *text)
{
    const int64_t delay_ns = time_value_read(span_of(text), 1800000437 * NS_PER_S, true).delay_ns;
    return delay_ns == UNKNOWN ? UNKNOWN : delay_ns / (int64_t)NS_PER_MS;
}

TEST(times_are_read_with_their_zones_and_fractions)
{
    assert_int_equal(milliseconds_until("2027-01-15T09:07:19.25+01:00"), 2250);
    assert_int_equal(milliseconds_until("2027-01-15T08:08Z"), 43000);
    assert_int_equal(milliseconds_until("2027-01-15T08:08:00"), UNKNOWN);
    assert_int_equal(milliseconds_until("0s"), 0);
    assert_int_equal(milliseconds_until("0.6"), 600);
    assert_int_equal(milliseconds_until("1h0m0.5s"), 3600500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dialect_is_read),
        cmocka_unit_test(times_are_read_with_their_zones_and_fractions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
