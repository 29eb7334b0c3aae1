/* Usage, when the gateway's clock has followed a step. */
#include "usage_rig.h"

static uint64_t admitted(const char *caller, uint64_t last_s)
{
    return number_at(report(caller, last_s), "totals.admitted");
}

TEST(an_hour_that_is_lived_twice_counts_both_times)
{
    for (size_t round = 0; round < 2; round++) {
        rig.now_ms = START_S * 1000;
        for (size_t minute = 0; minute < 70; minute++, pass_ms(55000)) {
            record(request("k_a", "/"), 1);
            pass_ms(5000);
        }
    }
    for (size_t i = 0; i < 2; i++, pass_ms(10 * MINUTE * UINT64_C(1000))) {
        assert_int_equal(admitted("k_a", 7 * DAY), 140);
        assert_int_equal(admitted("k_a", DAY), 140);
        assert_int_equal(admitted(NULL, 90 * MINUTE), 140);
    }
}

TEST(a_step_forward_that_is_taken_back_deletes_nothing)
{
    record(request("k_a", "/"), 3);
    pass_ms(2000 * HOUR);
    for (size_t level = 0; level < HISTORY_LEVELS; level++)
        rig.usage->extra_s[level] = 40 * DAY;
    pass_ms(UINT64_C(40000) * DAY);
    rig.now_ms -= UINT64_C(40000) * DAY;
    assert_int_equal(admitted("k_a", 7 * DAY), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(an_hour_that_is_lived_twice_counts_both_times),
        RIG_TEST(a_step_forward_that_is_taken_back_deletes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
