/* Shares of the table of budgets. */
#include "limiter/table.h"
#include "limiter_fixture.h"

enum { CAP = 4 << 20 };

static uint64_t last_subject;

static uint32_t address(uint32_t number)
{
    return occupant_of_address(&(struct ip){{[10] = 0xff,
                                             0xff,
                                             (uint8_t)(number >> 24),
                                             (uint8_t)(number >> 16),
                                             (uint8_t)(number >> 8),
                                             (uint8_t)number}});
}

static struct weir_outcome ask_as(uint32_t occupant, const struct weir_rule *rule, uint64_t number)
{
    struct weir_charge charge = {
        .rule = rule, .subject = weir_subject(limiter, &number, sizeof number), .cost = 1};
    table_decide(limiter, &charge, 1, now, occupant);
    return charge.outcome;
}

static bool adds_subject(uint32_t occupant, const struct weir_rule *rule)
{
    return !ask_as(occupant, rule, ++last_subject).overflow;
}

/* Adds subjects until there is no room, and returns how many. */
static uint64_t fill(uint32_t occupant, const struct weir_rule *rule)
{
    uint64_t count = 0;
    while (adds_subject(occupant, rule))
        count++;
    return count;
}

TEST(addresses_that_each_take_all_they_can_leave_room_for_the_next_and_half_for_keys)
{
    const struct weir_rule *rule = RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR);
    weir_limiter_set_memory(limiter, CAP);
    assert_in_range(fill(address(1 << 24), rule), CAP / 64 / 5, CAP / 64 / 4 + 1);
    for (uint32_t i = 2; i < 200; i++)
        assert_true(fill(address(i << 24), rule) > 0);
    assert_true(limiter->occupancy.unverified <= CAP / 2);
    assert_true(fill(occupant_of_name(SPAN("key:1")), rule) > CAP / 64 / 8);
    assert_true(adds_subject(occupant_of_name(SPAN("key:2")), rule));
    assert_true(weir_limiter_stats(limiter).memory <= CAP);
}

TEST(a_network_of_ever_new_addresses_leaves_room_for_other_networks)
{
    const struct weir_rule *rule = RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR);
    weir_limiter_set_memory(limiter, CAP);
    for (uint32_t i = 0; i < 1 << 16; i++)
        adds_subject(address(10 << 24 | i), rule);
    assert_true(fill(address(11 << 24), rule) > 200);
}

TEST(a_crowd_that_fills_the_table_does_not_all_share_one_overflow_budget)
{
    const struct weir_rule *rule = RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR);
    weir_limiter_set_memory(limiter, 1);
    int passed = 0;
    for (uint32_t i = 1; i <= 20; i++)
        passed += !ask_as(address(i << 24), rule, 0).refused;
    assert_int_equal(passed, 5);
    for (uint32_t i = 1; i <= 200; i++)
        passed += !ask_as(address(i << 24), rule, i).refused;
    assert_true(passed > 195);
}

TEST(logs_and_bans_count_against_a_share_until_they_expire)
{
    const struct weir_rule *rules[] = {RULE("a", WEIR_SLIDING_WINDOW, 30, HOUR, .ban = {2, HOUR, HOUR, 0}),
                                       RULE("b", WEIR_TOKEN_BUCKET, 1, HOUR),
                                       RULE("c", WEIR_TOKEN_BUCKET, 1, SECOND)};
    weir_limiter_set_memory(limiter, CAP);
    for (int round = 0; round < 35; round++, pass_time(MINUTE + SECOND))
        for (uint64_t i = 0; i < 3 * 3000; i++)
            ask_as(address(1 << 24), rules[i % 3], i / 3);
    assert_in_range(limiter->occupancy.unverified, CAP / 5, CAP / 2);
    assert_true(weir_limiter_stats(limiter).bans > 0);
    assert_true(adds_subject(address(2 << 24), rules[0]));

    pass_time(30 * DAY);
    expire_all();
    assert_int_equal(limiter->occupancy.unverified, 0);
    for (size_t i = 0; i < OCCUPANT_NETWORKS; i++)
        assert_true(limiter->occupancy.networks[i] == 0 && limiter->occupancy.occupants[i] == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_LIMITER(addresses_that_each_take_all_they_can_leave_room_for_the_next_and_half_for_keys),
        WITH_LIMITER(a_network_of_ever_new_addresses_leaves_room_for_other_networks),
        WITH_LIMITER(a_crowd_that_fills_the_table_does_not_all_share_one_overflow_budget),
        WITH_LIMITER(logs_and_bans_count_against_a_share_until_they_expire),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
