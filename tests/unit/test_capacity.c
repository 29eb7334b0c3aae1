/* The seating on one gateway, with a figure that is given. */
#include "capacity_sim.h"

static struct sim *with_seats(uint64_t seed, uint32_t seats)
{
    return sim_new(seed, 1, (struct seating_settings){.seats = seats});
}

TEST(one_tenant_alone_gets_every_seat_and_no_more)
{
    struct sim *sim = with_seats(1, 8);
    sim_add(sim, (struct crowd){1, 50, .service_ns = 20 * MS});
    sim_measure(sim, 2 * SECOND);
    assert_int_equal(sim->most_in_flight, 8);
    assert_near(sim_seats_of(sim, 1), 8, 0.01);
    sim_free(sim);
}

TEST(quiet_tenants_wait_for_one_request_at_most)
{
    EACH_SEED(seed)
    {
        struct sim *sim = with_seats(seed, 8);
        sim_add(sim, (struct crowd){1, 200, .service_ns = 20 * MS});
        sim_run(sim, SECOND);
        for (uint64_t tenant = 2; tenant < 12; tenant++)
            sim_add(sim, (struct crowd){tenant, 1, .service_ns = 20 * MS, .pause_ns = 200 * MS});
        sim_measure(sim, 6 * SECOND);
        for (uint64_t tenant = 2; tenant < 12; tenant++)
            assert_between(sim->tenants[tenant].worst_ns, 20 * MS, 42 * MS);
        assert_near(sim_in_service(sim), 8, 0.01);
        sim_free(sim);
    }
}

TEST(time_goes_by_weight_however_few_the_seats)
{
    for (uint32_t seats = 1; seats <= 16; seats *= 4) {
        struct sim *sim = with_seats(seats, seats);
        sim_add(sim, (struct crowd){1, 20, .weight = 10, .service_ns = 10 * MS, .is_uneven = true});
        sim_add(sim, (struct crowd){2, 100, .weight = 1, .service_ns = 10 * MS, .is_uneven = true});
        sim_add(sim, (struct crowd){3, 20, .weight = 3, .service_ns = 30 * MS});
        sim_measure(sim, 10 * SECOND);
        assert_near(sim_seats_of(sim, 1), seats * 10.0 / 14, 0.03);
        assert_near(sim_seats_of(sim, 2), seats * 1.0 / 14, 0.05);
        sim_free(sim);
    }
}

TEST(slow_requests_count_for_more)
{
    for (uint64_t slow_ns = 100 * MS; slow_ns <= 10 * SECOND; slow_ns *= 10) {
        struct sim *sim = with_seats(1, 8);
        sim_add(sim, (struct crowd){1, 30, .service_ns = 10 * MS});
        sim_run(sim, SECOND);
        sim_add(sim, (struct crowd){2, 30, .service_ns = slow_ns});
        sim_measure(sim, MAX(4 * SECOND, 5 * slow_ns));
        assert_near(sim_seats_of(sim, 1), 4, 0.1);
        assert_near(sim_seats_of(sim, 2), 4, 0.1);
        sim_free(sim);
    }
}

TEST(a_tenant_that_sends_one_at_a_time_pays_for_slow_requests_too)
{
    struct sim *sim = with_seats(1, 1);
    sim_add(sim, (struct crowd){1, 10, .service_ns = 10 * MS});
    sim_add(sim, (struct crowd){2, 1, .service_ns = 200 * MS});
    sim_measure(sim, 10 * SECOND);
    assert_near(sim_seats_of(sim, 2), 0.5, 0.05);
    sim_free(sim);
}

TEST(nobody_saves_up_and_nobody_owes_for_time_that_was_free)
{
    struct sim *sim = with_seats(1, 8);
    sim_add(sim, (struct crowd){1, 7, .service_ns = 50 * MS});
    sim_add(sim, (struct crowd){2, 1, .service_ns = 5 * MS, .pause_ns = SECOND});
    sim_run(sim, 20 * SECOND);
    sim_add(sim, (struct crowd){1, 30, .service_ns = 50 * MS});
    sim_add(sim, (struct crowd){2, 30, .service_ns = 50 * MS});
    sim_measure(sim, SECOND);
    assert_near(sim_seats_of(sim, 1), 4, 0.1);
    sim_free(sim);
}

TEST(a_stream_of_new_tenants_does_not_shut_out_an_old_one)
{
    struct sim *sim = with_seats(1, 8);
    sim_add(sim, (struct crowd){1, 20, .service_ns = 10 * MS});
    sim_add(sim, (struct crowd){2, 40, .service_ns = 10 * MS, .is_anonymous = true});
    sim_measure(sim, 10 * SECOND);
    assert_between(sim_seats_of(sim, 1), 8.0 / 41 * 0.8, 4);
    assert_between(sim->tenants[2].worst_ns, 0, 200 * MS);
    assert_int_equal(sim->gateways->seating.queue.idle_tenants, FAIR_QUEUE_MOST_IDLE);
    sim_free(sim);
}

TEST(a_rate_is_even_and_shared_by_weight)
{
    for (uint64_t per_second = 5; per_second <= 500; per_second *= 10) {
        struct sim *sim = sim_new(1, 1, (struct seating_settings){.interval_ns = SECOND / per_second});
        sim_add(sim, (struct crowd){1, 30, .weight = 3, .service_ns = 20 * MS});
        sim_add(sim, (struct crowd){2, 30, .service_ns = 100 * MS});
        sim_measure(sim, 20 * SECOND);
        assert_near(sim->tenants[1].served, 15.0 * per_second, 0.05);
        assert_near(sim->tenants[2].served, 5.0 * per_second, 0.08);
        assert_between(sim_most_starts_in(sim, SECOND), per_second, per_second * 1.005 + (per_second > 20));
        sim_free(sim);
    }
}

TEST(with_seats_and_a_rate_the_scarcer_is_shared)
{
    struct sim *sim = sim_new(1, 1, (struct seating_settings){.seats = 4, .interval_ns = MS});
    sim_add(sim, (struct crowd){1, 30, .service_ns = 20 * MS});
    sim_add(sim, (struct crowd){2, 30, .service_ns = 100 * MS});
    sim_measure(sim, 10 * SECOND);
    assert_near(sim_seats_of(sim, 1), 2, 0.05);
    sim_configure(sim, (struct seating_settings){.seats = 4, .interval_ns = 100 * MS});
    sim_measure(sim, 10 * SECOND);
    assert_near(sim->tenants[1].served, 50, 0.1);
    sim_free(sim);
}

TEST(a_new_figure_counts_what_already_runs)
{
    struct sim *sim = with_seats(1, 8);
    sim_add(sim, (struct crowd){1, 30, .service_ns = SECOND});
    sim_run(sim, 100 * MS);
    sim_configure(sim, (struct seating_settings){.seats = 10});
    sim_measure(sim, 100 * MS);
    assert_int_equal(sim->most_in_flight, 10);
    sim_configure(sim, (struct seating_settings){.seats = 2});
    sim_run(sim, SECOND);
    sim_measure(sim, 3 * SECOND);
    assert_int_equal(sim->most_in_flight, 2);
    sim_free(sim);
}

/* One ticket at a time */

static struct seating *seating_with(struct seating_settings settings)
{
    static struct seating seating;
    seating_init(&seating, 0);
    seating_configure(&seating, settings, 0);
    return &seating;
}

TEST(a_tenants_requests_keep_their_order_and_one_that_left_never_starts)
{
    struct seating *seating = seating_with((struct seating_settings){.seats = 1, .wait_ns = SECOND});
    struct ticket tickets[5];
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        seating_enter(seating, &tickets[i], 7, 1, 0);
    seating_leave(seating, &tickets[2], false, 0);
    for (size_t i = 0; i < COUNT_OF(tickets); i += i == 1 ? 2 : 1) {
        assert_ptr_equal(seating_next(seating, i * MS), &tickets[i]);
        assert_null(seating_next(seating, i * MS));
        seating_leave(seating, &tickets[i], false, i * MS);
    }
    assert_int_equal(seating->counts.left, 1);
    seating_fini(seating);
}

TEST(a_request_is_refused_when_its_wait_is_over)
{
    struct seating *seating = seating_with((struct seating_settings){.seats = 1, .wait_ns = SECOND});
    struct ticket first, second;
    seating_enter(seating, &first, 1, 1, 0);
    seating_enter(seating, &second, 2, 1, 5);
    assert_ptr_equal(seating_next(seating, 5), &first);
    assert_int_equal(seating_due(seating), SECOND + 5);
    assert_null(seating_next(seating, SECOND + 4));
    assert_ptr_equal(seating_next(seating, SECOND + 5), &second);
    assert_int_equal(second.state, TICKET_REFUSED);
    seating_leave(seating, &first, false, 2 * SECOND);
    seating_fini(seating);
}

TEST(under_a_rate_a_hopeless_request_is_refused_at_once_and_told_the_true_wait)
{
    struct seating *seating =
        seating_with((struct seating_settings){.interval_ns = 60 * SECOND, .wait_ns = SECOND});
    struct ticket ticket;
    seating_enter(seating, &ticket, 1, 1, 0);
    assert_ptr_equal(seating_next(seating, 0), &ticket);
    seating_leave(seating, &ticket, false, 0);
    seating_enter(seating, &ticket, 2, 1, 10 * SECOND);
    assert_int_equal(ticket.state, TICKET_REFUSED);
    assert_int_equal(ticket.retry_ns, 50 * SECOND);
    seating_enter(seating, &ticket, 2, 1, 60 * SECOND);
    assert_ptr_equal(seating_next(seating, 60 * SECOND), &ticket);
    seating_leave(seating, &ticket, false, 60 * SECOND);
    seating_fini(seating);
}

TEST(a_tenant_with_too_many_waiting_is_refused_and_others_are_not)
{
    struct seating *seating = seating_with((struct seating_settings){.seats = 1, .wait_ns = SECOND});
    static struct ticket tickets[SEATING_MOST_WAITING + 2];
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        seating_enter(seating, &tickets[i], i <= SEATING_MOST_WAITING ? 1 : 2, 1, 0);
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        assert_int_equal(tickets[i].state, i == SEATING_MOST_WAITING ? TICKET_REFUSED : TICKET_WAITING);
        seating_leave(seating, &tickets[i], false, 0);
    }
    seating_fini(seating);
}

TEST(hanging_up_does_not_free_a_seat_early)
{
    struct seating *seating = seating_with((struct seating_settings){.seats = 1, .wait_ns = SECOND});
    struct ticket tickets[3];
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        seating_enter(seating, &tickets[i], 1, 1, 0);
    assert_ptr_equal(seating_next(seating, 0), &tickets[0]);
    seating_answered(seating, &tickets[0], ENDPOINT_LEAST, 100 * MS);
    seating_leave(seating, &tickets[0], false, 100 * MS);
    assert_ptr_equal(seating_next(seating, 100 * MS), &tickets[1]);
    seating_leave(seating, &tickets[1], true, 101 * MS);
    assert_null(seating_next(seating, 101 * MS));
    assert_int_equal(seating_due(seating), 200 * MS);
    assert_ptr_equal(seating_next(seating, 200 * MS), &tickets[2]);
    seating_leave(seating, &tickets[2], true, 200 * MS);
    seating_fini(seating);
}

static void add_strangers(struct sim *sim, bool are_new_each_time)
{
    for (uint64_t tenant = 100; tenant < 160; tenant++)
        sim_add(sim, (struct crowd){tenant, 2, .service_ns = 20 * MS, .is_anonymous = are_new_each_time,
                                    .is_unverified = true});
}

TEST(any_number_of_unverified_tenants_leave_half_to_the_verified)
{
    for (uint32_t seats = 1; seats <= 16; seats *= 2) {
        struct sim *sim = with_seats(seats, seats);
        add_strangers(sim, seats != 4);
        sim_add(sim, (struct crowd){1, 20, .weight = 3, .service_ns = 10 * MS, .is_uneven = true});
        sim_run(sim, 2 * SECOND);
        sim_add(sim, (struct crowd){2, 20, .service_ns = 30 * MS});
        sim_measure(sim, 10 * SECOND);
        assert_near(sim_seats_of(sim, 1), seats * 3.0 / 8, 0.1);
        assert_near(sim_seats_of(sim, 2), seats * 1.0 / 8, 0.1);
        assert_near(sim_in_service(sim), seats, 0.02);
        sim_free(sim);
    }
}

TEST(under_a_rate_too_unverified_tenants_leave_half)
{
    struct sim *sim = sim_new(1, 1, (struct seating_settings){.interval_ns = 10 * MS});
    add_strangers(sim, true);
    sim_add(sim, (struct crowd){1, 20, .service_ns = 20 * MS});
    sim_measure(sim, 4 * SECOND);
    assert_near(sim->tenants[1].served, 200, 0.05);
    sim_free(sim);
}

TEST(a_quiet_verified_tenant_goes_ahead_of_a_crowd_of_unverified_ones)
{
    struct sim *sim = with_seats(1, 8);
    add_strangers(sim, true);
    sim_add(sim, (struct crowd){1, 1, .service_ns = 20 * MS, .pause_ns = 100 * MS});
    sim_measure(sim, 4 * SECOND);
    assert_between(sim->tenants[1].worst_ns, 20 * MS, 42 * MS);
    sim_add(sim, (struct crowd){2, 50, .service_ns = 20 * MS});
    sim_measure(sim, 4 * SECOND);
    assert_between(sim->tenants[1].worst_ns, 20 * MS, 62 * MS);
    sim_free(sim);
}

TEST(an_unverified_tenant_among_verified_ones_has_its_weight)
{
    struct sim *sim = with_seats(1, 8);
    sim_add(sim, (struct crowd){1, 20, .service_ns = 20 * MS});
    sim_add(sim, (struct crowd){2, 20, .weight = 3, .service_ns = 20 * MS, .is_unverified = true});
    sim_measure(sim, 4 * SECOND);
    assert_near(sim_seats_of(sim, 2), 6, 0.05);
    sim_free(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_tenant_alone_gets_every_seat_and_no_more),
        cmocka_unit_test(quiet_tenants_wait_for_one_request_at_most),
        cmocka_unit_test(time_goes_by_weight_however_few_the_seats),
        cmocka_unit_test(slow_requests_count_for_more),
        cmocka_unit_test(a_tenant_that_sends_one_at_a_time_pays_for_slow_requests_too),
        cmocka_unit_test(nobody_saves_up_and_nobody_owes_for_time_that_was_free),
        cmocka_unit_test(a_stream_of_new_tenants_does_not_shut_out_an_old_one),
        cmocka_unit_test(a_rate_is_even_and_shared_by_weight),
        cmocka_unit_test(with_seats_and_a_rate_the_scarcer_is_shared),
        cmocka_unit_test(a_new_figure_counts_what_already_runs),
        cmocka_unit_test(a_tenants_requests_keep_their_order_and_one_that_left_never_starts),
        cmocka_unit_test(a_request_is_refused_when_its_wait_is_over),
        cmocka_unit_test(under_a_rate_a_hopeless_request_is_refused_at_once_and_told_the_true_wait),
        cmocka_unit_test(a_tenant_with_too_many_waiting_is_refused_and_others_are_not),
        cmocka_unit_test(hanging_up_does_not_free_a_seat_early),
        cmocka_unit_test(any_number_of_unverified_tenants_leave_half_to_the_verified),
        cmocka_unit_test(under_a_rate_too_unverified_tenants_leave_half),
        cmocka_unit_test(a_quiet_verified_tenant_goes_ahead_of_a_crowd_of_unverified_ones),
        cmocka_unit_test(an_unverified_tenant_among_verified_ones_has_its_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
