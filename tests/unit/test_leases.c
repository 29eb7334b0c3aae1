/* What a fleet promises, one promise at a time, on three simulated gateways. */
#include "fleet_calls.h"

TEST(a_slow_caller_spends_all_of_its_budget_through_any_gateways_and_is_told_the_truth)
{
    for (enum weir_kind kind = WEIR_TOKEN_BUCKET; kind <= WEIR_FIXED_WINDOW; kind++) {
        struct rationed limit = *LIMIT(kind, 150, DAY);
        limit.subject += kind;
        for (uint64_t left = 150; left-- > 0; sim_run(50 * MS)) {
            assert_true(call(below(3), &limit));
            assert_int_equal(last.charges[0].outcome.remaining, left);
        }
        assert_false(call(below(3), &limit));
    }
}

TEST(under_overload_all_of_a_window_is_spent_and_no_more)
{
    flood(LIMIT(WEIR_SLIDING_WINDOW, 10000, HOUR), 3 * SECOND, 1);
    assert_int_equal(passed, 10000);
}

TEST(under_overload_a_bucket_gives_its_burst_and_its_rate)
{
    flood(LIMIT(WEIR_TOKEN_BUCKET, 1000, SECOND, .burst = 2000), 5 * SECOND, 1);
    assert_in_range(passed, 6930, 7250);
}

TEST(a_busy_subject_seldom_needs_the_store_and_gives_back_what_it_did_not_use)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 1000000, HOUR);
    flood(limit, 3 * SECOND, 1);
    assert_int_equal(refused, 0);
    assert_true(sim.swaps < passed / 100);
    const uint64_t spent = passed;
    assert_int_equal(left_at(0, limit), 1000000 - spent);
}

TEST(leases_follow_a_change_of_rate)
{
    for (int step = 0; step < 200; step++, sim_run(SIM_STEP))
        sim_ask(&sim.gateways[step % 3], LIMIT(WEIR_SLIDING_WINDOW, 1000000, HOUR), 1, 1);
    sim.swaps = 0;
    flood(LIMIT(WEIR_SLIDING_WINDOW, 10000, HOUR), 2 * SECOND, 1);
    assert_int_equal(passed, 10000);
    assert_in_range(sim.swaps, 0, 1000);
}

TEST(a_lease_ends_with_its_calendar_window)
{
    const struct rationed *limit = LIMIT(WEIR_FIXED_WINDOW, 100000, 10 * SECOND);
    sim_run(limit->limit.period_ns - (sim.now_ns + 50 * MS) % limit->limit.period_ns);
    while (sim.now_ns % limit->limit.period_ns > SECOND) {
        call(0, limit);
        sim_run(SIM_STEP);
    }
    sim_run(5 * MS);
    assert_int_equal(calls(0, limit, 10), 10);
    assert_in_range(left_at(1, limit), 100000 - 11, 100000 - 10);
}

TEST(a_refusal_is_remembered)
{
    flood(LIMIT(WEIR_SLIDING_WINDOW, 5, HOUR), 2 * SECOND, 1);
    assert_int_equal(passed, 5);
    assert_true(sim.swaps < refused / 100);
}

TEST(a_client_that_waits_as_told_passes_on_any_gateway)
{
    for (enum weir_kind kind = WEIR_TOKEN_BUCKET; kind <= WEIR_LEAKY_BUCKET; kind++) {
        const struct rationed *limit = LIMIT(kind, 3, 5 * SECOND, .burst = 3, .queue = 2);
        for (int round = 0; round < 5; round++) {
            while (call(below(3), limit))
                continue;
            assert_true(last.query.verdict.retry_ns <= 5 * SECOND);
            sim_run(divide_up(last.query.verdict.retry_ns, SECOND) * SECOND + 2 * MS);
            assert_true(call(below(3), limit));
        }
    }
}

TEST(a_refusal_on_one_subject_gives_back_the_other)
{
    struct rationed limits[] = {*LIMIT(WEIR_SLIDING_WINDOW, 10, HOUR), *LIMIT(WEIR_SLIDING_WINDOW, 5, HOUR)};
    for (size_t i = 0; i < 13; i++, sim_run(10 * MS)) {
        limits[1].subject = i < 8 ? 3 : 4;
        assert_int_equal(call_with(i % 3, limits, 2, 1), i < 5 || i >= 8);
    }
}

TEST(reservations_are_settled_both_ways)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 1000, HOUR);
    call_with(0, limit, 1, 400);
    sim_settle(&last, 0, 100);
    assert_int_equal(last.charges[0].outcome.remaining, 900);
    assert_int_equal(left_at(1, limit), 900);
    call_with(1, limit, 1, 400);
    sim_settle(&last, 0, 700);
    assert_int_equal(left_at(2, limit), 200);
}

TEST(a_busy_caller_on_one_gateway_is_never_told_of_more_than_is_left_however_it_settles)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 100000, HOUR);
    for (uint64_t left = 100000; left > 1050; sim_run(below(10) * MS)) {
        const uint64_t cost = below(20) ? below(100) : below(1000);
        assert_true(call_with(0, limit, 1, 50));
        assert_in_range(last.charges[0].outcome.remaining, (left - 50) / 2, left - 50);
        sim_settle(&last, 0, cost);
        left -= cost;
    }
}

TEST(a_fast_caller_that_goes_round_the_gateways_is_not_refused_early)
{
    while (call(passed % 3, LIMIT(WEIR_SLIDING_WINDOW, 3000, HOUR)))
        assert_in_range(last.charges[0].outcome.remaining, 0, 3000 - passed);
    assert_int_equal(passed, 3000);
}

TEST(a_fast_caller_is_never_told_of_more_than_is_left_in_whatever_order_it_visits_the_gateways)
{
    const uint64_t counts[] = {100, 500, 1000, 5000};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct rationed limit = *LIMIT(WEIR_SLIDING_WINDOW, counts[i], HOUR);
        limit.subject += i;
        size_t gateway = 0;
        for (passed = 0; call(gateway, &limit); gateway = below(20) ? gateway : below(3), sim_run(SIM_STEP))
            assert_in_range(last.charges[0].outcome.remaining, 0, counts[i] - passed);
        assert_int_equal(passed, counts[i]);
    }
}

TEST(a_caller_is_never_told_of_more_than_is_left_while_another_gateway_spends_far_faster)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 10000000, HOUR);
    uint64_t spent = 0;
    for (int step = 0; step < 10000; step++, sim_run(SIM_STEP)) {
        sim_ask(&sim.gateways[1], limit, 1, 100);
        spent += 100;
        if (step % 37)
            continue;
        const uint64_t before = passed_at[0];
        sim_ask(&sim.gateways[0], limit, 1, 1);
        spent++;
        if (passed_at[0] > before)
            assert_in_range(last.charges[0].outcome.remaining, 10000000 - spent - 400000, 10000000 - spent);
    }
    assert_int_equal(refused, 0);
}

TEST(a_busy_subject_costs_the_store_six_writes_a_second)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 10000000, HOUR);
    for (uint64_t step = 0; step < 20 * SECOND / SIM_STEP; step++, sim_run(SIM_STEP))
        if (below(20) == 0)
            sim_ask(&sim.gateways[0], limit, 1, 1);
    assert_true(passed > 1900);
    assert_in_range(sim.swaps, 0, 20 * 6 + 10);
}

TEST(a_gateway_that_stalls_does_not_blame_the_store_or_the_caller)
{
    sim_ask(&sim.gateways[0], LIMIT(WEIR_SLIDING_WINDOW, 9, HOUR), 1, 1);
    sim.now_ns += SECOND;
    CONTAINER_OF(sim.waiting.next, struct request, link)->asked_ns = sim.now_ns;
    sim_run(TIMEOUT);
    assert_int_equal(passed, 1);
    assert_int_equal(last.charges[0].outcome.remaining, 8);
}

TEST(a_queue_is_spaced_evenly_across_gateways)
{
    const uint64_t first_ns = sim.now_ns;
    for (uint64_t i = 0; i < 6; i++) {
        assert_true(call(i % 3, LIMIT(WEIR_LEAKY_BUCKET, 2, SECOND, .queue = 5)));
        assert_in_range(sim.now_ns + last.query.verdict.delay_ns - first_ns + 5 * MS, i * 500 * MS,
                        i * 500 * MS + 10 * MS);
    }
}

TEST(a_far_gateway_gets_its_turn_at_a_subject_that_near_ones_keep_writing)
{
    sim.gateways[2].delay_ns = 15 * MS;
    flood(LIMIT(WEIR_LEAKY_BUCKET, 1000000, SECOND, .queue = 1000000), 2 * SECOND, 1);
    assert_int_equal(refused, 0);
}

TEST(slots_last_while_their_gateway_lives_and_lapse_when_it_dies)
{
    const struct rationed *limit = LIMIT(WEIR_CONCURRENT, 2, 0);
    assert_int_equal(calls(0, limit, 1) + calls(1, limit, 1), 2);
    struct request running = last;
    sim_run(20 * SECOND);
    assert_false(call(2, limit));
    sim_settle(&running, 0, 0);
    gateway_crash(&sim.gateways[0]);
    gateway_start(&sim.gateways[0]);
    assert_int_equal(left_at(2, limit), 1);
    sim_run(5 * SECOND);
    assert_int_equal(calls(2, limit, 3), 2);
}

TEST(a_caller_that_sends_one_request_at_a_time_always_finds_its_slot)
{
    for (size_t i = 0; i < 200; i++) {
        assert_true(call(below(3), LIMIT(WEIR_CONCURRENT, 1, 0)));
        sim_settle(&last, 0, 0);
    }
}

TEST(a_gateway_that_dies_strands_one_lease_and_one_that_stops_strands_none)
{
    const struct rationed *limit = LIMIT(WEIR_FIXED_WINDOW, 1000000, DAY);
    for (int step = 0; step < 4000; step++, sim_run(SIM_STEP))
        sim_ask(&sim.gateways[step % 2], limit, 1, 1);
    engine_wind_down(sim.gateways[1].engine);
    while (engine_is_swapping(sim.gateways[1].engine))
        sim_run(SIM_STEP);
    for (size_t i = 0; i < 2; i++) {
        gateway_crash(&sim.gateways[i]);
        gateway_start(&sim.gateways[i]);
    }
    const uint64_t spent = passed;
    assert_in_range(1000000 - spent - left_at(2, limit), 1, 450);
}

TEST(offences_on_any_gateway_add_up_to_a_ban_on_all)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 1, SECOND, .ban = {3, MINUTE, HOUR, 0});
    for (size_t i = 0; i < 4; i++)
        call(i % 3, limit);
    assert_true(last.charges[0].outcome.ban_began);
    assert_int_equal(sim.bans_announced, 1);
    sim_run(2 * SECOND);
    assert_false(call(2, limit));
    assert_int_equal(divide_up(last.query.verdict.retry_ns, SECOND), 3598);
}

TEST(in_an_outage_each_gateway_has_its_share_and_writes_it_back)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 40, HOUR);
    calls(0, limit, 10);
    assert_int_equal(left_at(1, limit) + left_at(2, limit), 60);

    sim.is_silent = true;
    assert_int_equal(calls(0, limit, 1), 1);
    const uint64_t noticed_ns = sim.now_ns;
    assert_int_equal(calls(0, limit, 20), 9);
    assert_int_equal(sim.now_ns, noticed_ns);
    assert_int_equal(calls(1, limit, 5), 5);
    sim_settle(&last, 0, 0);
    assert_true(engine_stats(sim.gateways[0].engine).budgets.failing);

    sim_run(5 * SECOND);
    sim.is_silent = false;
    assert_int_equal(left_at(2, limit), 16);
    assert_false(engine_stats(sim.gateways[0].engine).budgets.failing);
}

TEST(in_an_outage_a_spent_budget_stays_spent_and_a_tiny_one_still_serves)
{
    struct rationed limit = *LIMIT(WEIR_SLIDING_WINDOW, 2, HOUR);
    calls(0, &limit, 2);
    sim_run(30 * SECOND);
    sim.is_silent = true;
    assert_int_equal(calls(0, &limit, 3), 0);
    limit.subject++;
    assert_int_equal(calls(0, &limit, 3), 1);
}

TEST(what_gateways_admit_beyond_a_limit_too_small_to_divide_is_a_debt_afterwards)
{
    const struct rationed *limit = LIMIT(WEIR_TOKEN_BUCKET, 1, HOUR, .burst = 1);
    sim.is_silent = true;
    assert_int_equal(calls(0, limit, 3) + calls(1, limit, 3) + calls(2, limit, 3), 3);
    sim.is_silent = false;
    sim_run(2 * SECOND);
    assert_false(call(0, limit));
    assert_int_equal(divide_up(last.query.verdict.retry_ns, HOUR), 3);
}

TEST(a_gateway_that_is_first_back_at_the_store_does_not_take_itself_for_the_only_one)
{
    struct rationed limit = *LIMIT(WEIR_SLIDING_WINDOW, 30, HOUR);
    sim.gateway_count = 1;
    heartbeat(&sim.gateways[0]);
    sim.is_silent = true;
    assert_int_equal(calls(0, &limit, 40), 10);

    sim.is_silent = false;
    sim_run(3 * SECOND);
    sim.is_silent = true;
    limit.subject++;
    assert_int_equal(calls(0, &limit, 40), 30);
    sim.gateway_count = 3;
}

TEST(a_fleet_that_denies_says_that_the_store_is_why)
{
    sim_end();
    sim_start(1, 1, true);
    sim.answered = keep_last;
    sim.is_silent = true;
    assert_false(call(0, LIMIT(WEIR_SLIDING_WINDOW, 9, HOUR)));
    assert_true(last.query.unavailable);
    sim.is_silent = false;
    assert_int_equal(left_at(0, LIMIT(WEIR_SLIDING_WINDOW, 9, HOUR)), 9);
}

TEST(lost_and_repeated_messages_charge_each_request_once)
{
    const struct rationed *limit = LIMIT(WEIR_FIXED_WINDOW, 1000000, DAY);
    sim.mishaps = 500;
    for (int step = 0; step < 20000; step++, sim_run(SIM_STEP))
        if (below(step < 10000 ? 3 : 100) == 0)
            sim_ask(&sim.gateways[below(3)], limit, 1, 1);
    sim.mishaps = 0;
    sim_run(2 * SECOND);
    const uint64_t spent = passed;
    assert_true(engine_stats(sim.gateways[0].engine).budgets.failures > 0);
    assert_int_equal(left_at(0, limit), 1000000 - spent);
}

TEST(no_step_of_a_clock_admits_more_or_locks_anybody_out)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 3, 5 * SECOND);
    const int64_t steps[] = {(int64_t)HOUR, -(int64_t)HOUR};
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(calls(0, limit, 4), 3);
        sim.store_error_ns = steps[i];
        sim.gateways[1].wall_error_ns = -steps[i];
        sim_run(2 * SECOND);
        gateway_crash(&sim.gateways[2]);
        gateway_start(&sim.gateways[2]);
        assert_int_equal(calls(0, limit, 1) + calls(1, limit, 1) + calls(2, limit, 1), 0);
        sim_run(4 * SECOND);
    }
    assert_int_equal(calls(2, limit, 4), 3);
}

TEST(a_value_that_is_no_state_is_left_alone)
{
    buf_add(&sim.store[2].value, SPAN("\2from a newer version"));
    sim.store[2].expires_ns = WEIR_NEVER;
    assert_int_equal(calls(0, LIMIT(WEIR_SLIDING_WINDOW, 9, HOUR), 9), 3);
    sim_run(SECOND);
    assert_span_equal(buf_span(&sim.store[2].value), "\2from a newer version");
    assert_true(engine_stats(sim.gateways[0].engine).unreadable > 0);
}

TEST(at_the_memory_cap_copies_are_dropped_but_never_in_an_outage)
{
    struct rationed limit = *LIMIT(WEIR_SLIDING_WINDOW, 3, HOUR);
    weir_limiter_set_memory(sim.gateways[0].limiter, 1);
    for (limit.subject = 2; limit.subject < 5; limit.subject++)
        assert_int_equal(calls(0, &limit, 2), 2);
    assert_int_equal(engine_stats(sim.gateways[0].engine).budgets.table.subjects, 1);
    limit.subject = 2;
    assert_int_equal(calls(0, &limit, 2), 1);

    sim.is_silent = true;
    assert_false(call(0, &limit));
    for (limit.subject = 5; limit.subject < SUBJECTS; limit.subject++) {
        assert_false(call(0, &limit));
        assert_true(last.charges[0].outcome.overflow);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FLEET(a_slow_caller_spends_all_of_its_budget_through_any_gateways_and_is_told_the_truth),
        WITH_FLEET(under_overload_all_of_a_window_is_spent_and_no_more),
        WITH_FLEET(under_overload_a_bucket_gives_its_burst_and_its_rate),
        WITH_FLEET(a_busy_subject_seldom_needs_the_store_and_gives_back_what_it_did_not_use),
        WITH_FLEET(leases_follow_a_change_of_rate),
        WITH_FLEET(a_lease_ends_with_its_calendar_window),
        WITH_FLEET(a_refusal_is_remembered),
        WITH_FLEET(a_client_that_waits_as_told_passes_on_any_gateway),
        WITH_FLEET(a_refusal_on_one_subject_gives_back_the_other),
        WITH_FLEET(reservations_are_settled_both_ways),
        WITH_FLEET(a_busy_caller_on_one_gateway_is_never_told_of_more_than_is_left_however_it_settles),
        WITH_FLEET(a_fast_caller_that_goes_round_the_gateways_is_not_refused_early),
        WITH_FLEET(a_fast_caller_is_never_told_of_more_than_is_left_in_whatever_order_it_visits_the_gateways),
        WITH_FLEET(a_caller_is_never_told_of_more_than_is_left_while_another_gateway_spends_far_faster),
        WITH_FLEET(a_busy_subject_costs_the_store_six_writes_a_second),
        WITH_FLEET(a_gateway_that_stalls_does_not_blame_the_store_or_the_caller),
        WITH_FLEET(a_queue_is_spaced_evenly_across_gateways),
        WITH_FLEET(a_far_gateway_gets_its_turn_at_a_subject_that_near_ones_keep_writing),
        WITH_FLEET(slots_last_while_their_gateway_lives_and_lapse_when_it_dies),
        WITH_FLEET(a_caller_that_sends_one_request_at_a_time_always_finds_its_slot),
        WITH_FLEET(a_gateway_that_dies_strands_one_lease_and_one_that_stops_strands_none),
        WITH_FLEET(offences_on_any_gateway_add_up_to_a_ban_on_all),
        WITH_FLEET(in_an_outage_each_gateway_has_its_share_and_writes_it_back),
        WITH_FLEET(in_an_outage_a_spent_budget_stays_spent_and_a_tiny_one_still_serves),
        WITH_FLEET(what_gateways_admit_beyond_a_limit_too_small_to_divide_is_a_debt_afterwards),
        WITH_FLEET(a_gateway_that_is_first_back_at_the_store_does_not_take_itself_for_the_only_one),
        WITH_FLEET(a_fleet_that_denies_says_that_the_store_is_why),
        WITH_FLEET(lost_and_repeated_messages_charge_each_request_once),
        WITH_FLEET(no_step_of_a_clock_admits_more_or_locks_anybody_out),
        WITH_FLEET(a_value_that_is_no_state_is_left_alone),
        WITH_FLEET(at_the_memory_cap_copies_are_dropped_but_never_in_an_outage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
