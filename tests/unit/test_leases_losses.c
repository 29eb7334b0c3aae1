/* Nothing is refilled when a gateway crashes, or the store loses its values or its time. */
#include "fleet_calls.h"

static void resync(size_t gateway)
{
    engine_resync(sim.gateways[gateway].engine);
    sim_run(200 * MS);
}

TEST(a_crash_in_an_outage_refills_no_budget_and_loses_no_charge_or_ban)
{
    const struct rationed *limit = LIMIT(WEIR_FIXED_WINDOW, 90, 30 * DAY, .months = 1);
    struct rationed login = *LIMIT(WEIR_SLIDING_WINDOW, 1, HOUR, .ban = {1, MINUTE, DAY, 0});
    login.subject++;
    assert_int_equal(calls(0, limit, 60) + calls(0, &login, 1), 61);
    sim.is_silent = true;
    assert_false(call(0, &login));
    for (passed = 0; unavailable < 10; calls(0, limit, 3))
        kill_and_restart(0);
    assert_int_equal(passed, 10);
    assert_false(call(0, &login));
    assert_true(last.charges[0].outcome.banned);

    sim.is_silent = false;
    assert_int_equal(left_at(1, limit), 20);
    assert_false(call(1, &login));
    assert_true(last.charges[0].outcome.banned);
}

TEST(a_crash_at_any_moment_of_writing_back_charges_once)
{
    struct rationed limit = *LIMIT(WEIR_SLIDING_WINDOW, 90, HOUR);
    for (uint64_t steps = 0; steps < 150; steps++) {
        fleet_down(NULL);
        fleet_up(NULL);
        sim.is_silent = true;
        sim_ask(&sim.gateways[0], &limit, 1, 0);
        sim_run(SECOND);
        assert_int_equal(calls(0, &limit, 10), 10);
        sim_run(SECOND);
        sim.is_silent = false;
        sim_run(steps % 75 * SIM_STEP * (1 + steps / 75 * 3));
        kill_and_restart(0);
        kill_and_restart(0);
        assert_int_equal(left_at(1, &limit), 80);
    }
}

TEST(a_crash_loses_under_a_hundredth_of_a_large_budget)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 3000, HOUR);
    sim.is_silent = true;
    assert_int_equal(calls(0, limit, 500), 500);
    kill_and_restart(0);
    assert_in_range(calls(0, limit, 1000), 500, 529);
}

TEST(what_an_emptied_store_had_is_written_back_once_in_whatever_order)
{
    for (size_t first = 0; first < 6; first++) {
        struct rationed limit = *LIMIT(WEIR_SLIDING_WINDOW + first % 2, 90, DAY);
        limit.subject += first;
        assert_int_equal(calls(0, &limit, 10) + calls(1, &limit, 20), 30);
        sim_run(first < 3 ? SECOND : 70 * SECOND);
        empty_the_store();
        for (size_t i = 0; i < 3; i++)
            resync((first + i) % 3);
        assert_int_equal(left_at(2, &limit), 60);
    }
}

TEST(what_was_spent_since_the_store_was_emptied_is_added)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 90, DAY);
    calls(0, limit, 30);
    sim_run(70 * SECOND);
    empty_the_store();
    calls(1, limit, 5);
    calls(0, limit, 1);
    assert_int_equal(left_at(2, limit), 54);
}

TEST(what_is_spent_while_gateways_restore_a_budget_is_counted_and_the_restoring_ends)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        fleet_down(NULL);
        fleet_up(NULL);
        sim.seed = seed;
        const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW + seed % 2, 90, DAY);
        uint64_t restored = 0;
        for (int i = 0; i < 60; i++, sim_run(50 * MS)) {
            if (i == 20)
                empty_the_store();
            assert_true(call(below(3), limit));
        }
        for (size_t gateway = 0; gateway < 3; gateway++)
            restored += engine_stats(sim.gateways[gateway].engine).restored;
        assert_in_range(restored, 1, 3);
        assert_int_equal(left_at(0, limit), 30);
    }
}

TEST(a_store_that_falls_behind_is_caught_up_even_after_another_write)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 90, DAY);
    struct buf replica = {0};
    calls(1, limit, 10);
    buf_add(&replica, buf_span(&sim.store[2].value));
    calls(0, limit, 80);
    buf_fini(&sim.store[2].value);
    sim.store[2].value = replica;
    sim_run(SECOND);
    assert_true(call(1, limit));
    assert_false(call(0, limit));
    assert_false(call(1, limit));
}

TEST(a_refund_is_not_taken_for_a_loss_however_long_ago_it_was)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 90, DAY);
    call_with(0, limit, 1, 90);
    struct request charged = last;
    assert_int_equal(left_at(1, limit), 0);
    sim_settle(&charged, 0, 0);
    sim_run(90 * SECOND);
    assert_int_equal(left_at(1, limit), 90);
    assert_int_equal(engine_stats(sim.gateways[1].engine).restored, 0);
}

TEST(a_step_of_the_stores_clock_refills_no_calendar_window_and_freezes_none)
{
    const struct rationed *month = LIMIT(WEIR_FIXED_WINDOW, 5, 30 * DAY, .months = 1);
    struct rationed quick = *LIMIT(WEIR_FIXED_WINDOW, 1, 2 * SECOND);
    quick.subject++;
    assert_int_equal(calls(0, month, 6), 5);
    sim.store_error_ns = (int64_t)(40 * DAY);
    empty_the_store();
    for (int back = 0; back < 2; back++, sim.store_error_ns = 0) {
        sim_run(2 * SECOND);
        gateway_crash(&sim.gateways[2]);
        gateway_start(&sim.gateways[2]);
        assert_int_equal(calls(2, month, 1) + calls(1, month, 1) + calls(0, month, 1), 0);
        assert_true(call(2, &quick));
    }
}

TEST(calendar_windows_follow_a_step_that_the_gateways_own_clocks_agree_with)
{
    const struct rationed *month = LIMIT(WEIR_FIXED_WINDOW, 5, 30 * DAY, .months = 1);
    assert_int_equal(calls(0, month, 6), 5);
    sim.store_error_ns = sim.gateways[0].wall_error_ns = (int64_t)(40 * DAY);
    sim_run(2 * SECOND);
    assert_int_equal(calls(0, month, 6), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FLEET(a_crash_in_an_outage_refills_no_budget_and_loses_no_charge_or_ban),
        WITH_FLEET(a_crash_at_any_moment_of_writing_back_charges_once),
        WITH_FLEET(a_crash_loses_under_a_hundredth_of_a_large_budget),
        WITH_FLEET(what_an_emptied_store_had_is_written_back_once_in_whatever_order),
        WITH_FLEET(what_was_spent_since_the_store_was_emptied_is_added),
        WITH_FLEET(what_is_spent_while_gateways_restore_a_budget_is_counted_and_the_restoring_ends),
        WITH_FLEET(a_store_that_falls_behind_is_caught_up_even_after_another_write),
        WITH_FLEET(a_refund_is_not_taken_for_a_loss_however_long_ago_it_was),
        WITH_FLEET(a_step_of_the_stores_clock_refills_no_calendar_window_and_freezes_none),
        WITH_FLEET(calendar_windows_follow_a_step_that_the_gateways_own_clocks_agree_with),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
