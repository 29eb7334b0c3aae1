/* `capacity: auto`, on one gateway and in a fleet. */
#include "capacity_sim.h"

static struct sim *in_front_of(uint64_t seed, size_t gateways, uint32_t upstream_seats)
{
    struct sim *sim = sim_new(seed, gateways, (struct seating_settings){.is_auto = true});
    sim->upstream_seats = upstream_seats;
    return sim;
}

/* The upstream is kept busy, and its own queue short. */
static void assert_fits(struct sim *sim, uint64_t for_ns, double most_load)
{
    sim_measure(sim, for_ns);
    assert_between(sim_in_service(sim), 0.92 * sim->upstream_seats, sim->upstream_seats);
    assert_between(sim_in_flight(sim), 0, most_load * sim->upstream_seats + 2);
}

static void assert_quiet_tenants_are_served(struct sim *sim, uint64_t for_ns)
{
    for (uint64_t tenant = 2; tenant < 12; tenant++)
        sim_add(sim, (struct crowd){tenant, 1, .service_ns = 20 * MS, .pause_ns = 200 * MS});
    assert_fits(sim, for_ns, 2);
    for (uint64_t tenant = 2; tenant < 12; tenant++)
        assert_between(sim->tenants[tenant].worst_ns, 0, 100 * MS);
}

TEST(it_finds_the_figure_under_a_load_that_was_too_much_from_the_start)
{
    for (size_t gateways = 1; gateways <= 3; gateways += 2) {
        struct sim *sim = in_front_of(gateways, gateways, 8);
        for (size_t i = 0; i < gateways; i++)
            sim_add(sim, (struct crowd){1, 200 / (uint32_t)gateways, .gateway = i, .service_ns = 20 * MS});
        sim_run(sim, 2500 * MS);
        assert_quiet_tenants_are_served(sim, 20 * SECOND);
        sim_free(sim);
    }
}

TEST(it_settles_soon_however_fast_the_load_arrives)
{
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct sim *sim = in_front_of(seed + 1, 1, 8);
        for (int i = 0; i < 20; i++) {
            sim_add(sim, (struct crowd){1, 10, .service_ns = 20 * MS, .pause_ns = seed % 3 * MS});
            sim_run(sim, seed * seed * MS / 10);
        }
        sim_run(sim, 1500 * MS - 2 * seed * seed * MS);
        assert_quiet_tenants_are_served(sim, 2 * SECOND);
        sim_free(sim);
    }
}

TEST(it_finds_a_queue_that_some_requests_overtake)
{
    for (unsigned overtaking = 1; overtaking <= 25; overtaking *= 5) {
        const bool is_uneven = overtaking == 5;
        struct sim *sim = in_front_of(overtaking, 1, 8);
        sim_add(sim, (struct crowd){1, 200, .service_ns = 20 * MS, .is_uneven = is_uneven});
        sim_run(sim, MS);
        sim->overtaking = overtaking;
        sim_run(sim, 5 * SECOND);
        assert_fits(sim, 5 * SECOND, is_uneven ? 4 : 2.5);
        sim_free(sim);
    }
}

TEST(it_finds_such_a_queue_when_even_its_first_requests_were_overtaken)
{
    for (uint64_t seed = 1; seed <= 6; seed++) {
        struct sim *sim = in_front_of(seed, 1, 8);
        sim_add(sim, (struct crowd){1, 198, .service_ns = 20 * MS});
        sim->overtaking = 60;
        sim_run(sim, 5 * MS);
        sim->overtaking = seed % 2 ? 25 : 2;
        sim_run(sim, 4 * SECOND);
        assert_fits(sim, 3 * SECOND, 2);
        assert_between(sim->most_in_flight, 8, 32); /* no cut is undone */
        sim_free(sim);
    }
}

/* Answers come 20 ms apart. */
static void answer(struct auto_limit *limit, uint64_t *now_ns, uint32_t load, uint64_t latency_ns)
{
    *now_ns += 20 * MS;
    auto_limit_observe(limit, 20 * MS, load, load, false);
    auto_limit_sample(limit, (struct auto_sample){ENDPOINT_LEAST, *now_ns - latency_ns, load}, true, *now_ns);
}

TEST(a_surge_that_overtakes_its_first_requests_does_not_spoil_the_calm_latency)
{
    static struct auto_limit limit;
    uint64_t now_ns = SECOND;
    auto_limit_init(&limit, false, now_ns);
    for (int i = 0; i < 20; i++)
        answer(&limit, &now_ns, 1, 20 * MS);
    for (uint32_t load = 1; load <= 3; load++) {
        answer(&limit, &now_ns, 12, 20 * MS);
        answer(&limit, &now_ns, load, 400 * MS);
    }
    for (int i = 0; i < 200 && !limit.limit; i++)
        answer(&limit, &now_ns, 12, i % 8 ? 240 * MS : 20 * MS);
    assert_between(limit.limit, 1, 8);
}

TEST(uneven_latencies_on_one_endpoint_bring_no_limit)
{
    for (uint64_t seed = 1; seed <= 6; seed++) {
        struct sim *sim = in_front_of(seed, 1, 0);
        sim_add(sim, (struct crowd){1, 60, .service_ns = 200 * MS, .is_uneven = seed % 2,
                                    .fast_share = seed % 2 ? 0 : 70});
        sim_measure(sim, 10 * SECOND);
        assert_between(sim_in_service(sim), 57, 60);
        sim_free(sim);
    }
}

TEST(a_slow_first_answer_does_not_hide_part_of_the_queue)
{
    struct sim *sim = in_front_of(1, 1, 8);
    sim_add(sim, (struct crowd){1, 200, .service_ns = 20 * MS});
    sim->slowness = 3;
    sim_run(sim, 10 * MS);
    sim->slowness = 1;
    sim_run(sim, 3 * SECOND);
    assert_fits(sim, 2 * SECOND, 2);
    sim_free(sim);
}

TEST(it_finds_a_queue_that_was_there_before_it_was_turned_on)
{
    for (uint32_t upstream_seats = 0; upstream_seats <= 8; upstream_seats += 8) {
        struct sim *sim = sim_new(1, 1, (struct seating_settings){0});
        sim->upstream_seats = upstream_seats;
        sim_add(sim, (struct crowd){1, 200, .service_ns = 20 * MS, .pause_ns = MS});
        sim_run(sim, 2 * SECOND);
        sim_configure(sim, (struct seating_settings){.is_auto = true, .comes_late = true});
        sim_measure(sim, 6 * SECOND);
        if (upstream_seats)
            assert_fits(sim, 2 * SECOND, 2);
        else
            assert_between(sim_in_service(sim), 180, 200);
        sim_free(sim);
    }
}

TEST(in_a_fleet_it_is_enough_that_one_gateway_knew_the_upstream_without_a_queue)
{
    for (size_t first = 0; first < 3; first++) {
        struct sim *sim = in_front_of(1, 3, 8);
        for (size_t i = 0; i < 3; i++) {
            sim_add(sim, (struct crowd){1, 66, .gateway = (first + i) % 3, .service_ns = 20 * MS});
            sim_run(sim, 10 * MS);
        }
        sim_run(sim, 4 * SECOND);
        assert_fits(sim, 2 * SECOND, 2);
        sim_free(sim);
    }
}

TEST(it_follows_an_upstream_that_grows_and_shrinks)
{
    static const uint32_t SEATS[] = {32, 4, 64, 8, 2, 16};
    for (size_t gateways = 1; gateways <= 3; gateways += 2) {
        struct sim *sim = in_front_of(gateways, gateways, 8);
        for (size_t i = 0; i < gateways; i++)
            sim_add(sim, (struct crowd){1, 180 / (uint32_t)gateways, .gateway = i, .service_ns = 20 * MS});
        sim_run(sim, 3 * SECOND);
        for (size_t i = 0; i < COUNT_OF(SEATS); i++) {
            sim->upstream_seats = SEATS[i];
            sim_run(sim, 4 * SECOND);
            assert_fits(sim, 2 * SECOND, 2.2);
        }
        sim_free(sim);
    }
}

TEST(it_follows_an_upstream_whose_requests_get_slower_or_faster)
{
    static const double SLOWNESS[] = {4, 1, 1.5, 10, 2};
    struct sim *sim = in_front_of(1, 1, 8);
    sim_add(sim, (struct crowd){1, 100, .service_ns = 20 * MS});
    sim_run(sim, 3 * SECOND);
    for (size_t i = 0; i < COUNT_OF(SLOWNESS); i++) {
        sim->slowness = SLOWNESS[i];
        sim_run(sim, 10 * SECOND);
        assert_fits(sim, 10 * SECOND, 3);
    }
    sim_free(sim);
}

TEST(it_finds_the_queue_behind_uneven_and_mixed_requests)
{
    EACH_SEED(seed)
    {
        struct sim *sim = in_front_of(seed, 1, 8);
        sim_add(sim, (struct crowd){1, 100, .service_ns = 20 * MS, .is_uneven = true});
        sim_add(sim, (struct crowd){2, 50, .service_ns = 100 * MS, .endpoint = 2});
        sim_add(sim, (struct crowd){3, 1, .service_ns = MS, .pause_ns = 50 * MS, .endpoint = 3,
                                    .skips_queue = true});
        sim_run(sim, 10 * SECOND);
        assert_fits(sim, 20 * SECOND, 4);
        sim_free(sim);
    }
}

static void assert_never_held_back(struct sim *sim, uint64_t for_ns)
{
    sim_run(sim, for_ns);
    assert_int_equal(sim->gateways->seating.counts.delayed, 0);
}

TEST(slow_routes_alone_never_bring_a_limit)
{
    for (uint64_t slow_endpoint = 1; slow_endpoint <= 2; slow_endpoint++) {
        struct sim *sim = in_front_of(slow_endpoint, 1, 0);
        sim_add(sim, (struct crowd){1, 10, .service_ns = 3 * MS});
        assert_never_held_back(sim, 2 * SECOND);
        sim_add(sim, (struct crowd){2, 100, .service_ns = 500 * MS, .endpoint = slow_endpoint});
        assert_never_held_back(sim, 5 * SECOND);
        sim_add(sim, (struct crowd){3, 100, .service_ns = 2 * SECOND, .endpoint = 3, .is_uneven = true});
        assert_never_held_back(sim, 10 * SECOND);
        if (slow_endpoint == 2)
            sim_stop(sim, 1);
        assert_never_held_back(sim, 20 * SECOND);
        sim_free(sim);
    }
}

TEST(an_upstream_that_only_became_slower_is_soon_let_go)
{
    struct sim *sim = in_front_of(1, 1, 0);
    sim_add(sim, (struct crowd){1, 100, .service_ns = 20 * MS, .pause_ns = 5 * MS});
    sim_run(sim, 2 * SECOND);
    sim->slowness = 10;
    sim_measure(sim, 5 * SECOND);
    assert_between(sim_in_service(sim), 90, 100);
    assert_int_equal(seating_limit(&sim->gateways->seating), 0);
    sim_free(sim);
}

TEST(a_route_that_is_fast_now_and_then_is_hardly_held_back)
{
    for (unsigned fast_share = 1; fast_share <= 25; fast_share *= 5) {
        struct sim *sim = in_front_of(fast_share, 1, 0);
        sim_add(sim, (struct crowd){1, 100, .service_ns = 300 * MS, .fast_share = fast_share});
        sim_measure(sim, 30 * SECOND);
        assert_between(sim_in_service(sim), 93, 100);
        sim_free(sim);
    }
}

TEST(a_limit_that_is_not_needed_is_lifted)
{
    struct sim *sim = in_front_of(1, 1, 8);
    sim_add(sim, (struct crowd){1, 100, .service_ns = 20 * MS});
    sim_add(sim, (struct crowd){2, 2, .service_ns = 20 * MS});
    sim_run(sim, 3 * SECOND);
    sim_stop(sim, 1);
    sim_run(sim, 20 * SECOND);
    assert_between(seating_limit(&sim->gateways->seating), 8, 32);
    sim_run(sim, 20 * SECOND);
    assert_int_equal(seating_limit(&sim->gateways->seating), 0);
    sim_free(sim);
}

TEST(it_follows_an_upstream_that_sheds_what_it_has_no_room_for)
{
    static const uint32_t SEATS[] = {8, 32, 4, 16};
    for (size_t gateways = 1; gateways <= 3; gateways += 2) {
        struct sim *sim = in_front_of(gateways, gateways, 8);
        sim->sheds = true;
        for (size_t i = 0; i < gateways; i++)
            sim_add(sim, (struct crowd){1, 90 / (uint32_t)gateways, .gateway = i, .service_ns = 20 * MS,
                                        .pause_ns = MS});
        sim_add(sim, (struct crowd){2, 4, .service_ns = 20 * MS, .pause_ns = 100 * MS});
        for (size_t i = 0; i < COUNT_OF(SEATS); i++) {
            sim->upstream_seats = SEATS[i];
            sim_run(sim, 15 * SECOND);
            assert_fits(sim, 5 * SECOND, 1.1);
            assert_between(sim->tenants[2].shed, 0, 0.05 * (double)sim->tenants[2].served);
        }
        sim_free(sim);
    }
}

TEST(a_route_or_a_tenant_that_is_always_refused_hardly_holds_others_back)
{
    for (uint32_t refused = 1; refused <= 100; refused *= 10) {
        struct sim *sim = in_front_of(1, 1, 0);
        sim_add(sim, (struct crowd){1, 50, .service_ns = 20 * MS, .is_uneven = true});
        sim_add(sim, (struct crowd){2, refused, .pause_ns = MS, .is_always_shed = true});
        sim_measure(sim, 20 * SECOND);
        assert_between(sim_in_service(sim), 47, 50);
        sim_free(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_finds_the_figure_under_a_load_that_was_too_much_from_the_start),
        cmocka_unit_test(it_settles_soon_however_fast_the_load_arrives),
        cmocka_unit_test(it_finds_a_queue_that_some_requests_overtake),
        cmocka_unit_test(it_finds_such_a_queue_when_even_its_first_requests_were_overtaken),
        cmocka_unit_test(a_surge_that_overtakes_its_first_requests_does_not_spoil_the_calm_latency),
        cmocka_unit_test(uneven_latencies_on_one_endpoint_bring_no_limit),
        cmocka_unit_test(a_slow_first_answer_does_not_hide_part_of_the_queue),
        cmocka_unit_test(it_finds_a_queue_that_was_there_before_it_was_turned_on),
        cmocka_unit_test(in_a_fleet_it_is_enough_that_one_gateway_knew_the_upstream_without_a_queue),
        cmocka_unit_test(it_follows_an_upstream_that_grows_and_shrinks),
        cmocka_unit_test(it_follows_an_upstream_whose_requests_get_slower_or_faster),
        cmocka_unit_test(it_finds_the_queue_behind_uneven_and_mixed_requests),
        cmocka_unit_test(slow_routes_alone_never_bring_a_limit),
        cmocka_unit_test(an_upstream_that_only_became_slower_is_soon_let_go),
        cmocka_unit_test(a_route_that_is_fast_now_and_then_is_hardly_held_back),
        cmocka_unit_test(a_limit_that_is_not_needed_is_lifted),
        cmocka_unit_test(it_follows_an_upstream_that_sheds_what_it_has_no_room_for),
        cmocka_unit_test(a_route_or_a_tenant_that_is_always_refused_hardly_holds_others_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
