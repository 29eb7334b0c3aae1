/* One capacity among three gateways. */
#include "capacity_sim.h"

static struct sim *fleet_with(uint64_t seed, struct seating_settings settings)
{
    struct sim *sim = sim_new(seed, 3, settings);
    sim_run(sim, SECOND);
    return sim;
}

static void add_everywhere(struct sim *sim, struct crowd crowd)
{
    for (crowd.gateway = 0; crowd.gateway < 3; crowd.gateway++)
        sim_add(sim, crowd);
}

TEST(the_one_gateway_with_load_gets_every_seat)
{
    struct sim *sim = fleet_with(1, (struct seating_settings){.seats = 8});
    sim_add(sim, (struct crowd){1, 40, .gateway = 1, .service_ns = 20 * MS});
    sim_measure(sim, 2 * SECOND);
    assert_near(sim_in_service(sim), 8, 0.01);
    assert_int_equal(sim->most_in_flight, 8);
    assert_between(sim->syncs, 0, 2 * 110);
    sim_free(sim);
}

TEST(a_tenant_gains_nothing_by_calling_more_gateways)
{
    for (uint32_t seats = 1; seats <= 16; seats = seats * 2 + (seats == 2)) {
        struct sim *sim = fleet_with(seats, (struct seating_settings){.seats = seats});
        add_everywhere(sim, (struct crowd){1, 30, .service_ns = 20 * MS});
        sim_add(sim, (struct crowd){2, 15, .gateway = 0, .service_ns = 50 * MS, .is_uneven = true});
        sim_add(sim, (struct crowd){3, 15, .weight = 3, .gateway = 2, .service_ns = 10 * MS});
        sim_measure(sim, 10 * SECOND);
        const double used = sim_in_service(sim);
        assert_between(used, seats - 0.15, seats);
        assert_int_equal(sim->most_in_flight, seats);
        assert_near(sim_seats_of(sim, 1), used / 5, 0.06);
        assert_near(sim_seats_of(sim, 2), used / 5, 0.06);
        assert_near(sim_seats_of(sim, 3), used * 3 / 5, 0.06);
        sim_free(sim);
    }
}

TEST(a_fraction_of_a_seat_is_had_in_turns)
{
    for (uint64_t service_ns = 10 * MS; service_ns <= SECOND; service_ns *= 10) {
        struct sim *sim = fleet_with(1, (struct seating_settings){.seats = 4});
        sim_add(sim, (struct crowd){1, 20, .weight = 10, .gateway = 0, .service_ns = service_ns});
        sim_add(sim, (struct crowd){2, 10, .gateway = 1, .service_ns = service_ns});
        sim_measure(sim, MAX(5 * SECOND, 50 * service_ns));
        assert_near(sim_seats_of(sim, 2), 4.0 / 11, 0.08);
        sim_free(sim);
    }
}

TEST(a_quiet_tenant_is_served_soon_at_a_gateway_that_has_no_seat)
{
    EACH_SEED(seed)
    {
        struct sim *sim = fleet_with(seed, (struct seating_settings){.seats = 8});
        sim_add(sim, (struct crowd){1, 200, .gateway = 0, .service_ns = 20 * MS});
        sim_run(sim, SECOND);
        for (uint64_t tenant = 2; tenant < 12; tenant++)
            sim_add(sim, (struct crowd){tenant, 1, .gateway = tenant % 3, .service_ns = 20 * MS,
                                        .pause_ns = 200 * MS});
        sim_measure(sim, 6 * SECOND);
        for (uint64_t tenant = 2; tenant < 12; tenant++)
            assert_between(sim->tenants[tenant].worst_ns, 20 * MS, 75 * MS);
        assert_between(sim_in_service(sim), 7.6, 8);
        assert_int_equal(sim->most_in_flight, 8);
        sim_free(sim);
    }
}

TEST(more_tenants_than_a_report_lists_get_their_shares)
{
    struct sim *sim = fleet_with(1, (struct seating_settings){.seats = 30});
    for (uint64_t tenant = 1; tenant <= 300; tenant++)
        sim_add(sim, (struct crowd){tenant, 2, .gateway = tenant > 200, .service_ns = 10 * MS});
    sim_run(sim, 500 * MS);
    sim_measure(sim, 2 * SECOND);
    for (uint64_t tenant = 1; tenant <= 300; tenant++)
        assert_near(sim_seats_of(sim, tenant), 0.1, 0.1);
    sim_free(sim);
}

TEST(with_seats_to_spare_requests_seldom_wait)
{
    struct sim *sim = fleet_with(1, (struct seating_settings){.seats = 100});
    add_everywhere(sim, (struct crowd){1, 20, .service_ns = 10 * MS, .pause_ns = 20 * MS});
    sim_run(sim, 5 * SECOND);
    for (size_t i = 0; i < 3; i++)
        assert_between(sim->gateways[i].seating.counts.delayed, 0, 20);
    sim_free(sim);
}

TEST(a_dead_gateways_seats_come_back)
{
    struct sim *sim = fleet_with(1, (struct seating_settings){.seats = 9});
    add_everywhere(sim, (struct crowd){1, 20, .service_ns = 20 * MS});
    sim_run(sim, SECOND);
    sim->gateways[1].is_dead = true;
    sim_run(sim, 2100 * MS);
    sim_measure(sim, SECOND);
    assert_near(sim_in_service(sim), 9, 0.02);
    assert_int_equal(sim->most_in_flight, 9);
    sim_free(sim);
}

static void cut_off_all(struct sim *sim, bool is_cut_off)
{
    for (size_t i = 0; i < 3; i++) {
        while (sim->gateways[i].returns_ns > sim->now_ns)
            sim_run(sim, STEP_NS);
        sim->gateways[i].is_cut_off = is_cut_off;
    }
}

TEST(the_figure_holds_through_an_outage_and_after_it)
{
    EACH_SEED(seed)
    {
        struct sim *sim = fleet_with(seed, (struct seating_settings){.seats = 8});
        sim_add(sim, (struct crowd){1, 40, .gateway = 0, .service_ns = 20 * MS});
        sim_measure(sim, 2 * SECOND);
        cut_off_all(sim, true);
        add_everywhere(sim, (struct crowd){2, 10, .service_ns = 20 * MS});
        sim_run(sim, 3 * SECOND);
        assert_int_equal(sim->in_flight, 8);
        cut_off_all(sim, false);
        sim_run(sim, 2 * SECOND);
        assert_int_equal(sim->most_in_flight, 8);
        sim_measure(sim, 2 * SECOND);
        assert_near(sim_seats_of(sim, 1), 4, 0.1);
        sim_free(sim);
    }
}

/* As it does when its clock steps. */
TEST(the_figure_holds_when_the_store_forgets_every_gateway)
{
    EACH_SEED(seed)
    {
        struct sim *sim = fleet_with(seed, (struct seating_settings){.seats = 3});
        for (size_t i = 0; i < 3; i++)
            sim_add(sim, (struct crowd){i + 1, 2, .gateway = i, .service_ns = 50 * MS, .pause_ns = 60 * MS});
        for (int step = 0; step < 30; step++) {
            for (size_t i = 0; i < 3; i++)
                sim->gateways[i].seen_ns = 0;
            sim_measure(sim, 1200 * MS);
            assert_int_equal(sim->most_in_flight, 3);
        }
        sim_free(sim);
    }
}

TEST(an_idle_gateway_gets_a_seat_while_the_store_keeps_stalling_and_a_peer_is_gone)
{
    struct sim *sim = fleet_with(1, (struct seating_settings){.seats = 8});
    for (int stall = 0; stall < 8; stall++) {
        cut_off_all(sim, true);
        sim_run(sim, 550 * MS);
        sim->gateways[1].is_dead = true;
        cut_off_all(sim, false);
        if (stall == 5)
            sim_add(sim, (struct crowd){1, 1, .service_ns = 20 * MS});
        sim_run(sim, 250 * MS);
    }
    assert_between(sim->tenants[1].served, 50, 100);
    sim_free(sim);
}

TEST(nothing_starts_in_an_outage_if_that_is_denied)
{
    struct sim *sim = fleet_with(1, (struct seating_settings){.seats = 8, .deny_on_failure = true});
    add_everywhere(sim, (struct crowd){1, 10, .service_ns = 20 * MS});
    cut_off_all(sim, true);
    sim_run(sim, 100 * MS);
    sim_measure(sim, 2 * SECOND);
    assert_int_equal(sim->most_in_flight, 0);
    sim_free(sim);
}

TEST(a_rate_is_the_fleets_and_is_shared_by_tenant)
{
    for (uint64_t per_second = 5; per_second <= 500; per_second *= 10) {
        struct sim *sim =
            fleet_with(per_second, (struct seating_settings){.interval_ns = SECOND / per_second});
        add_everywhere(sim, (struct crowd){1, 30, .service_ns = 20 * MS});
        sim_add(sim, (struct crowd){2, 30, .weight = 3, .gateway = 1, .service_ns = 20 * MS});
        sim_run(sim, 2 * SECOND);
        sim_measure(sim, 20 * SECOND);
        assert_near(sim->tenants[1].served, 5.0 * per_second, 0.1);
        assert_near(sim->tenants[2].served, 15.0 * per_second, 0.05);
        assert_between(sim_most_starts_in(sim, SECOND), 0, per_second * 1.01 + 1);
        cut_off_all(sim, true);
        sim_run(sim, SECOND);
        sim_measure(sim, 10 * SECOND);
        assert_near(sim->start_count, 10.0 * per_second, 0.05);
        sim_free(sim);
    }
}

TEST(one_gateway_can_use_the_whole_rate_and_still_lets_a_quiet_tenant_in)
{
    for (uint64_t per_second = 5; per_second <= 500; per_second *= 10) {
        const uint64_t interval_ns = SECOND / per_second;
        struct sim *sim = fleet_with(1, (struct seating_settings){.interval_ns = interval_ns});
        sim_add(sim, (struct crowd){1, 60, .service_ns = 20 * MS});
        sim_add(sim, (struct crowd){2, 1, .gateway = 2, .service_ns = 20 * MS, .pause_ns = SECOND});
        sim_measure(sim, 20 * SECOND);
        assert_near(sim->start_count, 20.0 * per_second, 0.03);
        assert_between(sim->tenants[2].worst_ns, 0, 3 * interval_ns + 120 * MS);
        sim_free(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_one_gateway_with_load_gets_every_seat),
        cmocka_unit_test(a_tenant_gains_nothing_by_calling_more_gateways),
        cmocka_unit_test(a_fraction_of_a_seat_is_had_in_turns),
        cmocka_unit_test(a_quiet_tenant_is_served_soon_at_a_gateway_that_has_no_seat),
        cmocka_unit_test(more_tenants_than_a_report_lists_get_their_shares),
        cmocka_unit_test(with_seats_to_spare_requests_seldom_wait),
        cmocka_unit_test(a_dead_gateways_seats_come_back),
        cmocka_unit_test(the_figure_holds_through_an_outage_and_after_it),
        cmocka_unit_test(the_figure_holds_when_the_store_forgets_every_gateway),
        cmocka_unit_test(an_idle_gateway_gets_a_seat_while_the_store_keeps_stalling_and_a_peer_is_gone),
        cmocka_unit_test(nothing_starts_in_an_outage_if_that_is_denied),
        cmocka_unit_test(a_rate_is_the_fleets_and_is_shared_by_tenant),
        cmocka_unit_test(one_gateway_can_use_the_whole_rate_and_still_lets_a_quiet_tenant_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
