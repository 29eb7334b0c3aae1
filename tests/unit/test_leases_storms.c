/* Every refusal is true while faults of all kinds befall a simulated fleet at random. */
#include "fleet_calls.h"

enum { STORMS = 60 };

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
        WITH_FLEET(in_any_storm_a_refusal_is_true_and_the_ceiling_is_passed_by_two_shares_at_most),
        WITH_FLEET(a_refusal_is_true_when_gateways_with_leases_are_killed_or_the_store_is_emptied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
