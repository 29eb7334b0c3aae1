/* Shares of the table of budgets. */
#include "limiter/snapshot.h"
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
    assert_in_range(fill(address(1 << 24), rule), CAP / 64 / 6, CAP / 64 * 3 / 16 + 1);
    for (uint32_t i = 2; i < 200; i++) {
        const struct weir_outcome first = ask_as(address(i << 24), rule, ++last_subject);
        assert_false(first.refused || (i < 100 && first.overflow));
        fill(address(i << 24), rule);
    }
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

TEST(logs_and_bans_count_against_a_share_until_they_expire)
{
    const struct weir_rule *rules[] = {RULE("a", WEIR_SLIDING_WINDOW, 30, HOUR, .ban = {2, HOUR, HOUR, 0}),
                                       RULE("b", WEIR_TOKEN_BUCKET, 1, HOUR),
                                       RULE("c", WEIR_TOKEN_BUCKET, 1, SECOND)};
    weir_limiter_set_memory(limiter, CAP);
    for (int round = 0; round < 35; round++, pass_time(MINUTE + SECOND))
        for (uint64_t i = 0; i < 3 * 3000; i++)
            ask_as(address(1 << 24), rules[i % 3], i / 3);
    assert_in_range(limiter->occupancy.unverified, CAP * 3 / 20, CAP / 2);
    assert_true(weir_limiter_stats(limiter).bans > 0);
    assert_true(adds_subject(address(2 << 24), rules[0]));

    pass_time(30 * DAY);
    expire_all();
    assert_int_equal(limiter->occupancy.unverified, 0);
    for (size_t i = 0; i < OCCUPANT_NETWORKS; i++)
        assert_true(limiter->occupancy.networks[i] == 0 && limiter->occupancy.occupants[i] == 0);
}

/* The same snapshot is loaded twice, as when a journal has several records of a subject. */
static void restart(void)
{
    static struct snapshot_loader loader;
    struct buf saved = {0};
    struct snapshot snapshot = {.limiter = limiter, .out = &saved};
    for (size_t part = 0; part < WEIR_PARTS; part++)
        snapshot_add_part(&snapshot, part);
    weir_limiter_free(limiter);
    limiter = weir_limiter_new(&(struct weir_options){.seed = 7});
    weir_limiter_set_memory(limiter, CAP);
    loader = (struct snapshot_loader){.limiter = limiter, .now = now, .saved = now};
    for (int i = 0; i < 2; i++)
        assert_true(snapshot_load(&loader, buf_span(&saved)));
    buf_fini(&saved);
}

TEST(shares_outlast_a_restart)
{
    weir_limiter_set_memory(limiter, CAP);
    fill(address(1 << 24), RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR));
    assert_true(adds_subject(occupant_of_name(SPAN("key:1")), RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR)));
    const uint64_t unverified = limiter->occupancy.unverified, verified = limiter->occupancy.verified;

    restart();
    const struct weir_rule *rule = RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR);
    assert_int_equal(limiter->occupancy.unverified, unverified);
    assert_int_equal(limiter->occupancy.verified, verified);
    assert_false(adds_subject(address(1 << 24), rule));
    assert_true(adds_subject(address(2 << 24), rule));

    pass_time(DAY);
    expire_all();
    assert_int_equal(limiter->occupancy.unverified + limiter->occupancy.verified, 0);
}

static int passes_of_20(uint32_t occupant, const struct weir_rule *rule, uint64_t number)
{
    int passed = 0;
    for (int i = 0; i < 20; i++)
        passed += !ask_as(occupant, rule, number).refused;
    return passed;
}

TEST(a_subject_gets_its_limit_and_no_more_whoever_asks_and_however_full_the_table)
{
    const struct weir_rule *filler = RULE("f", WEIR_SLIDING_WINDOW, 5, HOUR);
    const struct weir_rule *login = RULE("login", WEIR_SLIDING_WINDOW, 5, HOUR);
    const uint64_t known = UINT64_MAX, victim = known - 1;
    weir_limiter_set_memory(limiter, CAP);
    assert_false(ask_as(address(3 << 24), login, known).refused);
    fill(address(1 << 24), filler);

    assert_int_equal(passes_of_20(address(1 << 24), login, known), 4);
    assert_int_equal(passes_of_20(address(1 << 24), login, victim), 0);
    weir_limiter_set_memory(limiter, 1);
    assert_int_equal(passes_of_20(address(2 << 24), login, victim), 5);
    weir_limiter_set_memory(limiter, CAP);
    assert_int_equal(passes_of_20(address(3 << 24), login, victim), 0);
    assert_int_equal(passes_of_20(address(1 << 24), login, victim), 0);
}

TEST(no_one_caller_spends_the_overflow_budgets_and_no_crowd_those_of_verified_subjects)
{
    const struct weir_rule *rule = RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR);
    uint64_t seed = 1, served = 0;
    weir_limiter_set_memory(limiter, CAP);
    for (int i = 0; i < CAP / 64 * 3 / 8; i++)
        adds_subject(address((uint32_t)test_random(&seed)), rule);
    for (int i = 0; i < 10000; i++)
        served += !ask_as(address(1 << 24), rule, ++last_subject).refused;
    assert_in_range(served, 1, 20);

    for (int i = 0; i < 100000; i++, pass_time(SECOND / 1000))
        adds_subject(address((uint32_t)test_random(&seed)), rule);
    assert_true(limiter->occupancy.unverified <= CAP / 2 + CAP / 32);
    struct weir_charge charge = charge_of(rule, "user", 1);
    charge.flags = CHARGE_VERIFIED;
    table_decide(limiter, &charge, 1, now, occupant_of_name(SPAN("user")));
    assert_int_equal(charge.outcome.remaining, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_LIMITER(addresses_that_each_take_all_they_can_leave_room_for_the_next_and_half_for_keys),
        WITH_LIMITER(a_network_of_ever_new_addresses_leaves_room_for_other_networks),
        WITH_LIMITER(logs_and_bans_count_against_a_share_until_they_expire),
        WITH_LIMITER(shares_outlast_a_restart),
        WITH_LIMITER(a_subject_gets_its_limit_and_no_more_whoever_asks_and_however_full_the_table),
        WITH_LIMITER(no_one_caller_spends_the_overflow_budgets_and_no_crowd_those_of_verified_subjects),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
