/* Nobody under a limit is told that it is over when a store is slow, or a gateway is dead or cut off. */
#include "fleet_calls.h"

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
    sim_run(SECOND);
    assert_true(engine_stats(sim.gateways[0].engine).budgets.failing);
    assert_false(engine_stats(sim.gateways[0].engine).budgets.is_behind); /* so a backup may go ahead */
    sim_run(3 * SECOND);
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

TEST(a_gateway_that_has_never_met_the_store_admits_nothing_and_refuses_nobody)
{
    sim.is_silent = true;
    gateway_crash(&sim.gateways[0]);
    gateway_start(&sim.gateways[0]);
    assert_int_equal(calls(0, LIMIT(WEIR_SLIDING_WINDOW, 90, HOUR), 5), 0);
    assert_int_equal(unavailable, 5);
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
        WITH_FLEET(a_gateway_that_has_never_met_the_store_admits_nothing_and_refuses_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
