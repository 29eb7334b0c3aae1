/* A limit changes on one gateway of a simulated fleet after another. */
#include "fleet_calls.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FLEET(a_staggered_change_of_a_limit_charges_nothing_that_was_not_used),
        WITH_FLEET(while_gateways_disagree_on_a_limit_a_caller_is_held_to_both_and_to_no_less),
        WITH_FLEET(a_refund_finds_its_charge_after_the_limit_has_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
