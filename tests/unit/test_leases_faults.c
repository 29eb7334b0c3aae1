/* Nobody under a limit is told that it is over, and nothing is refilled, whatever befalls a simulated fleet.
 */
#include "fleet_calls.h"

enum { STORMS = 60 };

static void set_round_trip(uint64_t least_ns, uint64_t most_ns)
{
    for (size_t i = 0; i < sim.gateway_count; i++) {
        sim.gateways[i].least_delay_ns = least_ns / 2;
        sim.gateways[i].delay_ns = (most_ns - least_ns) / 2 + 1;
    }
}

static void kill_and_restart(size_t gateway)
{
    gateway_crash(&sim.gateways[gateway]);
    gateway_resume(&sim.gateways[gateway]);
}

static uint64_t failures(void)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < sim.gateway_count; i++)
        sum += engine_stats(sim.gateways[i].engine).budgets.failures;
    return sum;
}

/* One request at a time, on any gateway. */
static void trickle(const struct rationed *limits, size_t count, uint64_t ns, uint64_t every_ns)
{
    for (uint64_t i = 0; i < ns / every_ns; i++, sim_run(every_ns))
        sim_ask(&sim.gateways[below(3)], limits, count, 1);
    sim_run(TIMEOUT);
}

static void empty_the_store(void)
{
    for (size_t i = 0; i < SUBJECTS; i++)
        buf_clear(&sim.store[i].value);
}

static void resync(size_t gateway)
{
    engine_resync(sim.gateways[gateway].engine);
    sim_run(200 * MS);
}

TEST(a_slow_store_refuses_nobody_is_reported_and_hears_of_every_charge_once)
{
    struct rationed limits[] = {*LIMIT(WEIR_SLIDING_WINDOW, 100000, HOUR),
                                *LIMIT(WEIR_FIXED_WINDOW, 500, DAY)};
    limits[1].subject++;
    set_round_trip(100 * MS, 140 * MS);
    trickle(limits, 2, 5 * SECOND, 25 * MS);
    assert_int_equal(passed, 200);
    assert_true(failures() > 0);
    assert_true(engine_stats(sim.gateways[0].engine).is_slow);

    set_round_trip(0, 2 * MS);
    sim_run(4 * SECOND);
    assert_false(engine_stats(sim.gateways[0].engine).budgets.failing);
    assert_int_equal(left_at(0, &limits[0]), 100000 - 200);
    assert_int_equal(left_at(0, &limits[1]), 500 - 200);
}

static struct list running;

static void keep_running(struct request *request)
{
    if (!request->query.verdict.allowed) {
        keep_last(request);
        return;
    }
    passed++;
    list_append(&running, &request->link);
}

/* Each client sends its next request, to any gateway, as soon as the last has ended. */
static void run_clients(const struct rationed *limit, uint64_t clients, uint64_t ns)
{
    list_init(&running);
    sim.answered = keep_running;
    uint64_t asked = passed + refused + unavailable;
    uint64_t ended = passed;
    for (uint64_t step = 0; step < ns / SIM_STEP || !list_empty(&sim.waiting) || !list_empty(&running);
         step++, sim_run(SIM_STEP)) {
        for (; step < ns / SIM_STEP && asked < ended + refused + unavailable + clients; asked++)
            sim_ask(&sim.gateways[below(3)], limit, 1, 1);
        assert_true(passed - ended <= limit->limit.count);
        LIST_EACH (link, &running) {
            struct request *request = CONTAINER_OF(link, struct request, link);
            if (below(20))
                continue;
            sim_settle(request, 0, 0);
            list_remove(link);
            free(request);
            ended++;
        }
    }
    sim.answered = keep_last;
}

TEST(a_roomy_concurrency_limit_needs_no_nearby_store)
{
    const struct rationed *limit = LIMIT(WEIR_CONCURRENT, 500, 0);
    set_round_trip(40 * MS, 42 * MS);
    run_clients(limit, 12, SECOND);
    const uint64_t warming_up = failures();
    run_clients(limit, 12, 10 * SECOND);
    assert_int_equal(refused + unavailable, 0);
    assert_int_equal(failures(), warming_up);
    assert_true(passed > 10000);
    sim_run(SECOND);
    assert_int_equal(left_at(0, limit), 500);
}

TEST(as_many_clients_as_slots_are_never_refused_and_more_never_get_more)
{
    const uint64_t counts[] = {3, 12, 40, 100};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        refused = unavailable = 0;
        run_clients(LIMIT(WEIR_CONCURRENT, counts[i], 0), 2, SECOND);
        run_clients(LIMIT(WEIR_CONCURRENT, counts[i], 0), counts[i], 2 * SECOND);
        assert_int_equal(refused + unavailable, 0);
        run_clients(LIMIT(WEIR_CONCURRENT, counts[i], 0), 10 * counts[i], SECOND);
        assert_true(refused > 0);
    }
}

TEST(the_last_units_are_waited_for_while_another_gateway_has_them_on_lease)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 100000, HOUR);
    for (int i = 0; i < 20; i++)
        assert_true(call_with(0, limit, 1, 1000));
    for (int i = 0; i < 8; i++)
        assert_true(call_with(1, limit, 1, 10000));
    assert_false(call(2, limit));
    assert_int_equal(refused, 1);
}

TEST(a_dead_gateways_lease_refuses_nobody_for_as_long_as_it_counts)
{
    for (enum weir_kind kind = WEIR_SLIDING_WINDOW; kind <= WEIR_FIXED_WINDOW; kind++) {
        fleet_down(NULL);
        fleet_up(NULL);
        const struct rationed *limit = LIMIT(kind, 2000, 2 * MINUTE, .ban = {1, MINUTE, HOUR, 0});
        calls(0, limit, 300);
        gateway_crash(&sim.gateways[0]);
        gateway_start(&sim.gateways[0]);
        calls(1, limit, 1700);
        sim_run(20 * SECOND);
        assert_int_equal(calls(0, limit, 20) + calls(2, limit, 20), 0);
        assert_in_range(passed, 1000, 1999);
        assert_int_equal(refused, 0);
        assert_in_range(last.query.verdict.retry_ns, 1, SECOND);

        sim_run(2 * MINUTE);
        assert_int_equal(calls(1, limit, 2000), 2000);
        assert_false(call(1, limit));
        assert_int_equal(refused, 1);
    }
}

TEST(a_gateway_gives_back_its_lease_however_long_it_was_cut_off)
{
    const struct rationed *limit = LIMIT(WEIR_FIXED_WINDOW, 2000, DAY);
    calls(0, limit, 300);
    sim.gateways[0].is_cut_off = true;
    sim_run(70 * SECOND);
    calls(1, limit, 1700);
    assert_in_range(passed, 1000, 1999);
    assert_int_equal(refused, 0);
    sim.gateways[0].is_cut_off = false;
    sim_run(2 * SECOND);
    calls(1, limit, 1000);
    assert_int_equal(passed, 2000);
    assert_false(last.query.unavailable);
}

TEST(slots_that_are_overdue_for_renewal_refuse_nobody)
{
    const struct rationed *limit = LIMIT(WEIR_CONCURRENT, 1, 0);
    assert_true(call(0, limit));
    for (int i = 0; i < 50; i++, sim_run(100 * MS))
        call(1, limit);
    assert_int_equal(refused, 50);
    sim.gateways[0].is_cut_off = true;
    sim_run(HOLDING_OVERDUE_NS);
    assert_false(call(1, limit));
    assert_int_equal(unavailable, 1);
}

TEST(a_request_that_another_subject_refuses_costs_nobody_else_a_place)
{
    struct rationed limits[] = {*LIMIT(WEIR_SLIDING_WINDOW, 1, HOUR), *LIMIT(WEIR_SLIDING_WINDOW, 1, HOUR)};
    limits[1].subject = 7;
    assert_true(call(2, &limits[1]));
    for (size_t rival = 0; rival < 3; rival++) {
        limits[0].subject = 2 + rival;
        gateway_crash(&sim.gateways[0]);
        gateway_start(&sim.gateways[0]);
        sim_ask(&sim.gateways[0], limits, 2, 1);
        sim_run(SIM_STEP);
        call(rival, limits);
        assert_int_equal(passed, 2 + rival);
    }
}

TEST(a_gateway_that_is_cut_off_adds_its_share_and_no_more)
{
    for (enum weir_kind kind = WEIR_TOKEN_BUCKET; kind <= WEIR_FIXED_WINDOW; kind++) {
        struct rationed limit = *LIMIT(kind, 1500, 1000 * DAY);
        limit.subject += kind;
        passed = passed_at[2] = 0;
        sim.gateways[2].is_cut_off = true;
        flood(&limit, 2 * SECOND, 1);
        assert_int_equal(passed_at[2], 500);
        sim.gateways[2].is_cut_off = false;
        flood(&limit, SECOND, 1);
        assert_int_equal(passed, 2000);
    }
}

TEST(a_share_that_is_used_up_is_no_refusal_and_no_offence)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 9, HOUR, .ban = {1, MINUTE, HOUR, 0});
    sim.is_silent = true;
    assert_int_equal(calls(0, limit, 3), 3);
    assert_true(last.charges[0].outcome.wait_ns <= SECOND);
    assert_int_equal(calls(0, limit, 20), 0);
    assert_int_equal(unavailable, 20);
    sim.is_silent = false;
    sim_run(SECOND);
    assert_int_equal(calls(0, limit, 6), 6);

    sim.is_silent = true;
    assert_false(call(0, limit));
    assert_int_equal(refused, 1);
    assert_true(last.charges[0].outcome.ban_began);
}

TEST(a_budget_that_is_spent_refuses_whatever_is_unsure_beside_it)
{
    struct rationed limits[] = {*LIMIT(WEIR_SLIDING_WINDOW, 3, DAY), *LIMIT(WEIR_SLIDING_WINDOW, 1, HOUR)};
    limits[1].subject++;
    assert_true(call_with(0, limits, 2, 1));
    sim.is_silent = true;
    assert_false(call_with(0, limits, 2, 1));
    assert_int_equal(refused, 1);
    assert_false(last.charges[0].outcome.refused);
    assert_int_equal(divide_up(last.query.verdict.retry_ns, MINUTE), 60);
}

TEST(charges_that_are_written_back_expire_when_they_would_have)
{
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW, 30, 10 * SECOND);
    sim.gateways[0].is_cut_off = true;
    assert_int_equal(calls(0, limit, 10), 10);
    sim_run(6 * SECOND);
    assert_true(call(1, limit));
    sim.gateways[0].is_cut_off = false;
    assert_int_equal(left_at(1, limit), 19);
    sim_run(2 * SECOND + 500 * MS);
    assert_int_equal(left_at(1, limit), 29);
}

TEST(a_staggered_change_of_a_limit_charges_nothing_that_was_not_used)
{
    const struct rationed shapes[] = {
        *LIMIT(WEIR_FIXED_WINDOW, 3000, DAY),   *LIMIT(WEIR_FIXED_WINDOW, 3000, 30 * DAY, .months = 1),
        *LIMIT(WEIR_SLIDING_WINDOW, 3000, DAY), *LIMIT(WEIR_SLIDING_WINDOW, 9000, HOUR),
        *LIMIT(WEIR_TOKEN_BUCKET, 3000, DAY),   *LIMIT(WEIR_TOKEN_BUCKET, 9000, 30 * DAY)};
    for (size_t pair = 0; pair < COUNT_OF(shapes) * COUNT_OF(shapes); pair++) {
        const struct rationed *from = &shapes[pair / COUNT_OF(shapes)];
        const struct rationed *to = &shapes[pair % COUNT_OF(shapes)];
        fleet_down(NULL);
        fleet_up(NULL);
        /* One gateway after another changes, changes back, and changes again. */
        const unsigned changed[] = {0, 1, 3, 7, 6, 4, 0, 2, 3, 7};
        for (size_t step = 0; step < 100 * COUNT_OF(changed); step++, sim_run(3 * MS)) {
            const size_t gateway = below(3);
            sim_ask(&sim.gateways[gateway], changed[step / 100] >> gateway & 1 ? to : from, 1, 1);
        }
        sim_run(TIMEOUT);
        assert_int_equal(passed, 1000);
        assert_int_equal(to->limit.count - left_at(0, to), 1000);
    }
}

TEST(while_gateways_disagree_on_a_limit_a_caller_is_held_to_both_and_to_no_less)
{
    const struct rationed shapes[] = {
        *LIMIT(WEIR_FIXED_WINDOW, 100, SECOND), *LIMIT(WEIR_FIXED_WINDOW, 300, 3 * SECOND),
        *LIMIT(WEIR_SLIDING_WINDOW, 100, SECOND), *LIMIT(WEIR_SLIDING_WINDOW, 200, 2 * SECOND),
        *LIMIT(WEIR_TOKEN_BUCKET, 100, SECOND, .burst = 100)};
    for (size_t pair = 0; pair < COUNT_OF(shapes) * COUNT_OF(shapes); pair++) {
        const struct rationed *limits[] = {&shapes[pair / COUNT_OF(shapes)],
                                           &shapes[pair % COUNT_OF(shapes)]};
        fleet_down(NULL);
        fleet_up(NULL);
        for (size_t step = 0; step < 1000; step++, sim_run(12 * MS))
            sim_ask(&sim.gateways[step % 3], limits[step % 3 == 0], 1, 1);
        assert_int_equal(refused + unavailable, 0);
    }

    /* The shorter limit does not make the longer forget. */
    const struct rationed *daily = LIMIT(WEIR_SLIDING_WINDOW, 10, DAY);
    sim_run(20 * SECOND);
    for (int i = 0; i < 5; i++, sim_run(2 * SECOND))
        assert_true(call(0, daily) && call(1, &shapes[0]));
    assert_false(call(0, daily));
}

TEST(a_refund_finds_its_charge_after_the_limit_has_changed)
{
    call_with(0, LIMIT(WEIR_FIXED_WINDOW, 10, DAY), 1, 4);
    struct request running_long = last;
    assert_true(call(1, LIMIT(WEIR_SLIDING_WINDOW, 10, HOUR)));
    sim_settle(&running_long, 0, 0);
    assert_int_equal(left_at(2, LIMIT(WEIR_SLIDING_WINDOW, 10, HOUR)), 9);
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

TEST(a_gateway_that_has_never_met_the_store_admits_nothing_and_refuses_nobody)
{
    sim.is_silent = true;
    gateway_crash(&sim.gateways[0]);
    gateway_start(&sim.gateways[0]);
    assert_int_equal(calls(0, LIMIT(WEIR_SLIDING_WINDOW, 90, HOUR), 5), 0);
    assert_int_equal(unavailable, 5);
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

static uint64_t ceiling;
/* Requests that the store may have charged: those whose gateway was killed, and those that gave up waiting,
 * until their gateway can give their units back. */
static uint64_t stranded, given_up;

static uint64_t count_waiting(const struct gateway *gateway)
{
    uint64_t count = 0;
    LIST_EACH (link, &sim.waiting)
        count += !gateway || CONTAINER_OF(link, struct request, link)->gateway == gateway;
    return count;
}

static void check_refusal(struct request *request)
{
    given_up += request->query.unavailable && request->answered_ns > request->asked_ns;
    if (!request->query.verdict.allowed && !request->query.unavailable)
        assert_in_range(passed + count_waiting(NULL) + stranded + given_up, ceiling, UINT32_MAX);
    keep_last(request);
}

static void upset(bool may_crash)
{
    const size_t index = below(3);
    const uint64_t choice = below(4000);
    if (choice < 2) {
        sim.gateways[index].is_cut_off = !sim.gateways[index].is_cut_off;
    } else if (choice < 4) {
        sim.is_silent = below(3) == 0;
    } else if (choice < 6) {
        set_round_trip(0, below(2) ? 2 * MS : below(300) * MS);
    } else if (choice < 8 && may_crash && !engine_is_swapping(sim.gateways[index].engine) &&
               is_heard(&sim.gateways[index])) {
        stranded += count_waiting(&sim.gateways[index]);
        kill_and_restart(index);
    }
}

TEST(in_any_storm_a_refusal_is_true_and_the_ceiling_is_passed_by_two_shares_at_most)
{
    for (uint64_t seed = 0; seed < STORMS; seed++) {
        fleet_down(NULL);
        fleet_up(NULL);
        sim.seed = seed;
        sim.answered = check_refusal;
        ceiling = seed % 2 ? 90 : 1500;
        stranded = given_up = 0;
        const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW + below(2), ceiling, DAY);
        for (int step = 0; step < 16000; step++, sim_run(SIM_STEP)) {
            if (below(10000) < ceiling)
                sim_ask(&sim.gateways[below(3)], limit, 1, 1);
            upset(ceiling <= 100);
        }
        sim.is_silent = sim.gateways[0].is_cut_off = sim.gateways[1].is_cut_off = sim.gateways[2].is_cut_off =
            false;
        set_round_trip(0, 2 * MS);
        sim_run(2 * SECOND);
        assert_in_range(passed, 0, ceiling + 2 * ceiling / 3);
        const uint64_t spent = MIN(passed, ceiling);
        assert_in_range(ceiling - left_at(0, limit), spent, spent + stranded);
    }
}

static void storm_with_leases(uint64_t seed, bool loses_values)
{
    fleet_down(NULL);
    fleet_up(NULL);
    sim.seed = seed;
    sim.answered = check_refusal;
    ceiling = 1500;
    stranded = given_up = 0;
    const struct rationed *limit = LIMIT(WEIR_SLIDING_WINDOW + below(2), ceiling, DAY);
    for (int step = 0; step < 12000; step++, sim_run(SIM_STEP)) {
        const size_t index = below(3);
        if (below(5) == 0)
            sim_ask(&sim.gateways[below(3)], limit, 1, 1);
        upset(false);
        if (below(3000) == 0) {
            stranded += count_waiting(&sim.gateways[index]);
            kill_and_restart(index);
        }
        if (loses_values && below(4000) == 0)
            empty_the_store();
    }
}

TEST(a_refusal_is_true_when_gateways_with_leases_are_killed_or_the_store_is_emptied)
{
    for (uint64_t seed = 0; seed < 2 * (uint64_t)STORMS; seed++)
        storm_with_leases(seed, seed >= STORMS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FLEET(a_slow_store_refuses_nobody_is_reported_and_hears_of_every_charge_once),
        WITH_FLEET(a_roomy_concurrency_limit_needs_no_nearby_store),
        WITH_FLEET(as_many_clients_as_slots_are_never_refused_and_more_never_get_more),
        WITH_FLEET(the_last_units_are_waited_for_while_another_gateway_has_them_on_lease),
        WITH_FLEET(a_dead_gateways_lease_refuses_nobody_for_as_long_as_it_counts),
        WITH_FLEET(a_gateway_gives_back_its_lease_however_long_it_was_cut_off),
        WITH_FLEET(slots_that_are_overdue_for_renewal_refuse_nobody),
        WITH_FLEET(a_request_that_another_subject_refuses_costs_nobody_else_a_place),
        WITH_FLEET(a_gateway_that_is_cut_off_adds_its_share_and_no_more),
        WITH_FLEET(a_share_that_is_used_up_is_no_refusal_and_no_offence),
        WITH_FLEET(a_budget_that_is_spent_refuses_whatever_is_unsure_beside_it),
        WITH_FLEET(charges_that_are_written_back_expire_when_they_would_have),
        WITH_FLEET(a_staggered_change_of_a_limit_charges_nothing_that_was_not_used),
        WITH_FLEET(while_gateways_disagree_on_a_limit_a_caller_is_held_to_both_and_to_no_less),
        WITH_FLEET(a_refund_finds_its_charge_after_the_limit_has_changed),
        WITH_FLEET(a_crash_in_an_outage_refills_no_budget_and_loses_no_charge_or_ban),
        WITH_FLEET(a_crash_at_any_moment_of_writing_back_charges_once),
        WITH_FLEET(a_crash_loses_under_a_hundredth_of_a_large_budget),
        WITH_FLEET(a_gateway_that_has_never_met_the_store_admits_nothing_and_refuses_nobody),
        WITH_FLEET(what_an_emptied_store_had_is_written_back_once_in_whatever_order),
        WITH_FLEET(what_was_spent_since_the_store_was_emptied_is_added),
        WITH_FLEET(what_is_spent_while_gateways_restore_a_budget_is_counted_and_the_restoring_ends),
        WITH_FLEET(a_store_that_falls_behind_is_caught_up_even_after_another_write),
        WITH_FLEET(a_refund_is_not_taken_for_a_loss_however_long_ago_it_was),
        WITH_FLEET(a_step_of_the_stores_clock_refills_no_calendar_window_and_freezes_none),
        WITH_FLEET(calendar_windows_follow_a_step_that_the_gateways_own_clocks_agree_with),
        WITH_FLEET(in_any_storm_a_refusal_is_true_and_the_ceiling_is_passed_by_two_shares_at_most),
        WITH_FLEET(a_refusal_is_true_when_gateways_with_leases_are_killed_or_the_store_is_emptied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
