/* What time a gateway takes it to be, as the system clock steps and the machine reboots. */
#include "keys/key.h"
#include "limiter/table.h"
#include "limiter_fixture.h"
#include "store/clock_state.h"

static struct clock_state own;
static struct clock_reading machine;

/* Each reading is taken by a new process. */
static enum clock_step run_for(uint64_t ns)
{
    struct buf bytes = {0};
    clock_state_write(&own, &bytes);
    own = (struct clock_state){0};
    assert_true(clock_state_read(&own, buf_span(&bytes)));
    buf_fini(&bytes);

    machine.monotonic_ns += ns;
    machine.system_ns += ns;
    clock_state_advance(&own, machine, true);
    return clock_state_follow(&own);
}

static void step(uint64_t ns)
{
    machine.system_ns += ns;
    assert_int_equal(run_for(0), CLOCK_STEP_NONE);
}

static void reboot(uint64_t off_ns)
{
    machine.boot++;
    machine.monotonic_ns = 0;
    step(off_ns);
}

static int set_up(void **state)
{
    machine = (struct clock_reading){1, DAY, START};
    own = clock_state_at(START);
    run_for(0);
    return limiter_up(state);
}

static void assert_times(uint64_t steady_ns, uint64_t wall_ns)
{
    assert_int_equal(own.steady_ns - START, steady_ns);
    assert_int_equal(clock_state_wall(&own) - START, wall_ns);
}

TEST(steps_that_are_taken_back_change_nothing_however_many)
{
    for (uint64_t i = 0; i < 10; i++) {
        const uint64_t size_ns = i < 5 ? 40 * DAY : -(40 * DAY);
        step(size_ns);
        run_for(4 * MINUTE);
        step(-size_ns);
    }
    assert_times(40 * MINUTE, 40 * MINUTE);
}

TEST(a_step_that_lasts_is_followed_and_is_no_time_passed)
{
    step(DAY);
    run_for(4 * MINUTE);
    step(DAY);
    assert_int_equal(run_for(4 * MINUTE), CLOCK_STEP_NONE);
    assert_int_equal(run_for(MINUTE), CLOCK_STEP_TAKEN);
    assert_times(9 * MINUTE, 2 * DAY + 9 * MINUTE);

    clock_set(own.steady_ns - clock_monotonic_ns(), own.lead);
    assert_true(clock_wall_ns() >= START + 2 * DAY && clock_expiry_ns(DAY) < START + DAY);
    clock_set(own.steady_ns + DAY - clock_monotonic_ns(), own.lead);
    assert_true(clock_expiry_ns(DAY) >= START + 3 * DAY);
}

TEST(a_short_reboot_counts_at_once_and_a_long_one_when_the_clock_has_had_time_to_be_set)
{
    reboot(2 * MINUTE);
    assert_times(2 * MINUTE, 2 * MINUTE);
    reboot(3 * DAY);
    run_for(4 * MINUTE);
    assert_times(6 * MINUTE, 6 * MINUTE);
    run_for(MINUTE);
    assert_times(3 * DAY + 7 * MINUTE, 3 * DAY + 7 * MINUTE);
}

TEST(a_machine_that_boots_with_a_wrong_clock_counts_only_the_true_gap)
{
    reboot(40 * DAY + MINUTE);
    run_for(MINUTE);
    step(-(40 * DAY));
    assert_times(2 * MINUTE, 2 * MINUTE);
    reboot(MINUTE - START);
    run_for(MINUTE);
    step(START);
    assert_times(4 * MINUTE, 4 * MINUTE);
}

TEST(a_machine_with_the_same_boot_id_and_a_longer_uptime_is_no_time_passed)
{
    machine.monotonic_ns += 40 * DAY;
    run_for(MINUTE);
    assert_times(MINUTE, MINUTE);
    run_for(DAY);
    assert_times(DAY + MINUTE, DAY + MINUTE);
}

TEST(a_month_stays_spent_through_a_lasting_step_back_and_its_correction)
{
    const struct weir_rule *month = RULE("month", WEIR_FIXED_WINDOW, 5, 30 * DAY, .months = 1);
    now = (struct weir_time){START, START};
    assert_int_equal(passes_of(month, "a", 6), 5);

    step(-(70 * DAY));
    assert_int_equal(run_for(CLOCK_PATIENCE_NS), CLOCK_STEP_TAKEN);
    table_move_windows(limiter, START, now.wall_ns = clock_state_wall(&own));
    assert_in_range(ask(month, "a", 1).outcome.wait_ns, 1, 31 * DAY);

    step(70 * DAY);
    assert_int_equal(run_for(CLOCK_PATIENCE_NS), CLOCK_STEP_RETURN);
    table_move_windows(limiter, now.wall_ns, clock_state_wall(&own));
    now.wall_ns = clock_state_wall(&own);
    assert_in_range(ask(month, "a", 1).outcome.wait_ns, 1, 31 * DAY);
}

TEST(a_key_goes_by_the_system_clock_until_a_gap_is_counted)
{
    clock_set(START - clock_monotonic_ns(), (struct clock_lead){0});
    clock_set_system_ahead((int64_t)(3 * DAY), true);
    const uint64_t now_s = clock_wall_ns() / NS_PER_S;
    const struct key old = {.expires_s = (START + DAY) / NS_PER_S};
    const struct key new = {.expires_s = (clock_latest_ns() + HOUR) / NS_PER_S};
    assert_int_equal(key_status(&old, now_s), KEY_EXPIRED);
    assert_int_equal(key_status(&new, now_s), KEY_ACTIVE);

    clock_set_system_ahead((int64_t)(3 * DAY), false);
    assert_int_equal(key_status(&old, now_s), KEY_ACTIVE);
}

TEST(a_damaged_state_is_not_read)
{
    struct buf bytes = {0};
    clock_state_write(&own, &bytes);
    for (size_t i = 0; i < bytes.len; i++) {
        assert_false(clock_state_read(&own, span_take(buf_span(&bytes), i)));
        bytes.ptr[i] ^= 1;
        assert_false(clock_state_read(&own, buf_span(&bytes)));
        bytes.ptr[i] ^= 1;
    }
    buf_fini(&bytes);
}

#define CLOCK_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, limiter_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CLOCK_TEST(steps_that_are_taken_back_change_nothing_however_many),
        CLOCK_TEST(a_step_that_lasts_is_followed_and_is_no_time_passed),
        CLOCK_TEST(a_short_reboot_counts_at_once_and_a_long_one_when_the_clock_has_had_time_to_be_set),
        CLOCK_TEST(a_machine_that_boots_with_a_wrong_clock_counts_only_the_true_gap),
        CLOCK_TEST(a_machine_with_the_same_boot_id_and_a_longer_uptime_is_no_time_passed),
        CLOCK_TEST(a_month_stays_spent_through_a_lasting_step_back_and_its_correction),
        CLOCK_TEST(a_key_goes_by_the_system_clock_until_a_gap_is_counted),
        CLOCK_TEST(a_damaged_state_is_not_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
