#include "unit.h"

#include "base/clock.h"
#include "base/units.h"

#define S NS_PER_S
#define DAY (86400 * S)

TEST(a_rate_means_the_same_however_it_is_spelled)
{
    static const struct {
        const char *text;
        struct rate rate;
    } cases[] = {
        {"10/s", {10, S, 0}},
        {"10r/s", {10, S, 0}},
        {" 10 RPS ", {10, S, 0}},
        {"100/m", {100, 60 * S, 0}},
        {"100/M", {100, 60 * S, 0}},
        {"100 / minute", {100, 60 * S, 0}},
        {"100 requests a minute", {100, 60 * S, 0}},
        {"5/15min", {5, 900 * S, 0}},
        {"5 every 1.5 hours", {5, 5400 * S, 0}},
        {"100 Per Hour", {100, 3600 * S, 0}},
        {"10_000/h", {10000, 3600 * S, 0}},
        {"1,000,000/day", {1000000, DAY, 0}},
        {"1.5k/d", {1500, DAY, 0}},
        {"1/100ms", {1, S / 10, 0}},
        {"50000/month", {50000, 30 * DAY, 1}},
        {"9/3 months", {9, 90 * DAY, 3}},
        {"9/30d", {9, 30 * DAY, 0}},
        {"9/year", {9, 365 * DAY, 12}},
        {"9/2 years", {9, 730 * DAY, 24}},
        {"9/12 months", {9, 360 * DAY, 12}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rate rate;
        struct error error;
        if (!rate_parse(span_of(cases[i].text), &rate, &error))
            fail_msg("%s: %s", cases[i].text, error.text);
        assert_int_equal(rate.count, cases[i].rate.count);
        assert_int_equal(rate.period_ns, cases[i].rate.period_ns);
        assert_int_equal(rate.months, cases[i].rate.months);
    }
}

TEST(a_doubtful_rate_is_refused)
{
    static const char *const cases[] = {
        "",
        "10",
        "10/",
        "/s",
        "0/s",
        "-1/s",
        "0.5/s",
        "10.000/h",
        "1,5/s",
        "0,500/s",
        "10 000/h",
        "1e3/s",
        "10/0s",
        "10/15",
        "10/s/s",
        "10/fortnight",
        "10/s burst 5",
        "10/1,500s",
        "18446744073709551616/s",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (rate_parse(span_of(cases[i]), &(struct rate){0}, &(struct error){0}))
            fail_msg("accepted \"%s\"", cases[i]);
}

#define REFUSED UINT64_MAX

static uint64_t parsed(bool (*parse)(struct span, uint64_t *, struct error *), const char *text)
{
    uint64_t value;
    return parse(span_of(text), &value, &(struct error){0}) ? value : REFUSED;
}

TEST(durations_need_their_units_in_order)
{
    assert_int_equal(parsed(duration_parse, "250ms"), S / 4);
    assert_int_equal(parsed(duration_parse, "1.5 Hours"), 5400 * S);
    assert_int_equal(parsed(duration_parse, "1h 30m"), 5400 * S);
    assert_int_equal(parsed(duration_parse, "0"), 0);
    assert_int_equal(parsed(duration_parse, "30"), REFUSED);
    assert_int_equal(parsed(duration_parse, "1h30"), REFUSED);
    assert_int_equal(parsed(duration_parse, "1s1s"), REFUSED);
    assert_int_equal(parsed(duration_parse, "1,500s"), REFUSED);
    assert_int_equal(parsed(duration_parse, "99999999999d"), REFUSED);
}

TEST(sizes_and_counts_are_exact)
{
    assert_int_equal(parsed(size_parse, "512"), 512);
    assert_int_equal(parsed(size_parse, "32KiB"), 32768);
    assert_int_equal(parsed(size_parse, "256MB"), 256000000);
    assert_int_equal(parsed(size_parse, "1.5 g"), UINT64_C(3) << 29);
    assert_int_equal(parsed(size_parse, "1.5"), REFUSED);
    assert_int_equal(parsed(size_parse, "1,5GB"), REFUSED);
    assert_int_equal(parsed(size_parse, "99999999999TB"), REFUSED);
    assert_int_equal(parsed(count_parse, "10,000"), 10000);
    assert_int_equal(parsed(count_parse, "2M"), 2000000);
    assert_int_equal(parsed(count_parse, "1.0005k"), REFUSED);
    assert_int_equal(parsed(count_parse, "0x10"), REFUSED);
}

TEST(what_is_formatted_reads_back)
{
    static const uint64_t units[] = {NS_PER_MS, S, 60 * S, 3600 * S, DAY};
    uint64_t seed = 1;
    struct buf text = {0};
    for (int i = 0; i < 2000; i++) {
        struct rate rate = {.count = test_random(&seed) % 1000000 + 1};
        rate.period_ns = (test_random(&seed) % 90 + 1) * units[test_random(&seed) % COUNT_OF(units)];
        struct rate again;
        buf_clear(&text);
        rate_format(&text, rate);
        assert_true(rate_parse(buf_span(&text), &again, &(struct error){0}));
        assert_true(again.count == rate.count && again.period_ns == rate.period_ns && !again.months);
        buf_clear(&text);
        size_format(&text, rate.count << 8);
        assert_int_equal(parsed(size_parse, buf_text(&text)), rate.count << 8);
    }
    buf_fini(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rate_means_the_same_however_it_is_spelled),
        cmocka_unit_test(a_doubtful_rate_is_refused),
        cmocka_unit_test(durations_need_their_units_in_order),
        cmocka_unit_test(sizes_and_counts_are_exact),
        cmocka_unit_test(what_is_formatted_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
