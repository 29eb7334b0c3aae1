/* The table: growth, expiry, and the memory cap. */
#include <stdio.h>

#include "limiter/snapshot.h"
#include "limiter/table.h"
#include "limiter_fixture.h"

static struct weir_charge ask_number(const struct weir_rule *rule, uint64_t number, uint64_t cost,
                                     uint32_t flags)
{
    struct weir_charge charge = {
        .rule = rule, .subject = weir_subject(limiter, &number, sizeof number), .cost = cost, .flags = flags};
    weir_decide(limiter, &charge, 1, now);
    return charge;
}

TEST(growth_and_expiry_lose_no_live_budget_and_keep_no_idle_one)
{
    enum { CALLERS = 60000 };
    const struct weir_rule *rules[] = {RULE("short", WEIR_SLIDING_WINDOW, 100, MINUTE),
                                       RULE("long", WEIR_SLIDING_WINDOW, 100, HOUR)};
    for (uint64_t i = 0; i < CALLERS; i++)
        ask_number(rules[i % 10 == 0], i, 1 + i % 99, 0);
    assert_int_equal(weir_limiter_stats(limiter).subjects, CALLERS);
    const uint64_t memory = weir_limiter_stats(limiter).memory;

    pass_time(MINUTE);
    expire_all();
    assert_int_equal(weir_limiter_stats(limiter).subjects, CALLERS / 10);
    assert_true(weir_limiter_stats(limiter).memory < memory / 4);
    for (uint64_t i = 0; i < CALLERS; i += 10)
        assert_int_equal(ask_number(rules[1], i, 0, 0).outcome.remaining, 99 - i % 99);

    pass_time(HOUR);
    expire_all();
    assert_int_equal(weir_limiter_stats(limiter).memory, 0);
}

TEST(a_stream_of_new_callers_stays_bounded_with_no_call_to_expire)
{
    const struct weir_rule *rule = RULE("r", WEIR_TOKEN_BUCKET, 1, SECOND);
    for (uint64_t i = 0; i < 100000; i++, pass_time(SECOND / 1000))
        ask_number(rule, i, 1, 0);
    assert_true(weir_limiter_stats(limiter).subjects < 10000);
}

TEST(a_caller_with_the_default_budgets_takes_at_most_64_bytes)
{
    const struct weir_rule *second = RULE("second", WEIR_TOKEN_BUCKET, 10, SECOND);
    const struct weir_rule *hour = RULE("hour", WEIR_SLIDING_WINDOW, 10000, HOUR);
    for (uint64_t callers = 1; callers <= 400000; callers++) {
        ask_number(second, callers, 1, 0);
        ask_number(hour, callers, 1, 0);
        if (callers >= 250000 && callers % 10000 == 0)
            assert_true(weir_limiter_stats(limiter).memory <= 64 * callers);
    }
}

TEST(a_subject_can_have_a_thousand_budgets)
{
    enum { LIMITS = 1000 };
    const struct weir_rule *rules[LIMITS];
    for (int i = 0; i < LIMITS; i++) {
        char name[16];
        snprintf(name, sizeof name, "route-%d", i);
        rules[i] = RULE(name, WEIR_SLIDING_WINDOW, 2000, i % 2 ? HOUR : MINUTE);
    }
    for (uint64_t i = 0; i < LIMITS; i++)
        ask(rules[i * 617 % LIMITS], "all", 1 + i * 617 % LIMITS);
    pass_time(MINUTE);
    expire_all();
    for (int i = 0; i < LIMITS; i++)
        assert_int_equal(remaining(rules[i], "all"), i % 2 ? 1999 - i : 2000);
    pass_time(HOUR);
    expire_all();
    assert_int_equal(weir_limiter_stats(limiter).memory, 0);
}

TEST(at_the_cap_new_subjects_overflow_and_nobody_is_forgotten)
{
    enum { CAP = 1 << 20, CALLERS = 100000 };
    static bool own[CALLERS];
    const struct weir_rule *rule = RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR);
    weir_limiter_set_memory(limiter, CAP);

    for (uint64_t i = 0; i < CALLERS; i++) {
        const struct weir_outcome outcome = ask_number(rule, i, 1, 0).outcome;
        own[i] = !outcome.overflow;
        assert_true(outcome.overflow || !outcome.refused);
    }
    assert_in_range(weir_limiter_stats(limiter).overflows, 2 * WEIR_PARTS * 4, 2 * WEIR_PARTS * 5);
    assert_in_range(weir_limiter_stats(limiter).memory, CAP * 9 / 10, CAP + 1000);
    for (uint64_t i = 0; i < CALLERS; i++)
        if (own[i])
            assert_in_range(ask_number(rule, i, 0, 0).outcome.remaining, i < CAP / 128 ? 4 : 0, 4);

    for (uint64_t i = CALLERS; i < CALLERS + 1000; i++)
        assert_int_equal(ask_number(rule, i, 1, WEIR_RESERVED).outcome.remaining, 4);

    pass_time(HOUR);
    expire_all();
    assert_false(ask_number(rule, CALLERS - 1, 1, 0).outcome.overflow);
}

TEST(a_window_that_cannot_grow_releases_late_and_never_early)
{
    const struct weir_rule *rule = RULE("r", WEIR_SLIDING_WINDOW, 2, MINUTE);
    ask(rule, "a", 1);
    weir_limiter_set_memory(limiter, 1);
    pass_time(10 * SECOND);
    assert_false(ask(rule, "a", 1).outcome.overflow);
    assert_int_equal(ask(rule, "a", 1).outcome.wait_ns, MINUTE);
}

/* Two subjects with one overflow budget, in a table that has no room. */
static void crowd(struct weir_charge *pair, const struct weir_rule *rule)
{
    weir_limiter_set_memory(limiter, 1);
    pair[0] = pair[1] = charge_of(rule, "a", 1);
    pair[1].subject ^= 1;
}

TEST(an_overflow_budget_bans_nobody_and_carries_over_to_a_budget_of_ones_own)
{
    struct weir_charge pair[2];
    crowd(pair, RULE("r", WEIR_SLIDING_WINDOW, 5, HOUR, .ban = {1, HOUR, HOUR, 0}));
    assert_int_equal(passes(&pair[0], 1, 3), 3);
    assert_true(pair[0].outcome.overflow && pair[0].outcome.remaining == 2);
    weir_limiter_set_memory(limiter, 0);
    assert_int_equal(passes(&pair[0], 1, 2), 2);
    assert_true(!pair[0].outcome.overflow && pair[0].outcome.remaining == 0);

    weir_limiter_set_memory(limiter, 1);
    assert_int_equal(passes(&pair[1], 1, 9), 2);
    assert_int_equal(pair[1].outcome.wait_ns, HOUR);
    assert_int_equal(weir_limiter_stats(limiter).bans, 0);
}

TEST(a_reset_refills_one_subject_of_an_overflow_budget_and_no_other)
{
    struct weir_charge pair[2];
    crowd(pair, RULE("r", WEIR_FIXED_WINDOW, 5, DAY));
    assert_int_equal(passes(&pair[1], 1, 9), 5);
    weir_reset(limiter, pair[0].subject);
    pass_time(HOUR);
    expire_all();
    assert_int_equal(passes(&pair[0], 1, 9), 5);
    assert_int_equal(passes(&pair[1], 1, 9), 0);
}

TEST(a_reset_that_comes_first_after_a_restart_holds)
{
    static struct snapshot_loader loader;
    struct weir_charge pair[2];
    struct buf saved = {0};
    crowd(pair, RULE("r", WEIR_FIXED_WINDOW, 5, DAY));
    assert_int_equal(passes(&pair[0], 1, 9), 5);
    snapshot_add_subject(&(struct snapshot){.limiter = limiter, .out = &saved}, pair[0].subject);
    limiter_down(NULL);
    limiter_up(NULL);
    loader = (struct snapshot_loader){.limiter = limiter, .now = now, .saved = now};
    assert_true(snapshot_load(&loader, buf_span(&saved)));
    buf_fini(&saved);

    weir_reset(limiter, pair[0].subject);
    expire_all();
    crowd(pair, RULE("r", WEIR_FIXED_WINDOW, 5, DAY));
    assert_int_equal(passes(&pair[0], 1, 9), 5);
}

TEST(a_limit_with_overage_overflows_up_to_its_count_and_its_total_never_starts_from_that)
{
    const struct rule_variation over = {
        .calendar.day = 1,
        .included = 5,
        .total = RULE("r@total", WEIR_FIXED_WINDOW, WEIR_MAX_COUNT, DAY),
        .first_end = RULE("r@first", WEIR_FIXED_WINDOW, WEIR_MAX_COUNT, DAY),
    };
    struct weir_charge pair[2];
    crowd(pair, rules_vary(&limiter->rules, RULE("r", WEIR_FIXED_WINDOW, 8, DAY), over));
    assert_int_equal(passes(&pair[0], 1, 3), 3);

    weir_limiter_set_memory(limiter, 0); /* too late for this request's total */
    assert_int_equal(passes(&pair[1], 1, 9), 2);
    assert_int_equal(table_read_total(limiter, &pair[1], now, 0).spent, 0);
    assert_int_equal(passes(&pair[1], 1, 9), 3);
}

TEST(requests_in_flight_at_an_overflow_budget_are_released_there)
{
    struct weir_charge pair[2];
    crowd(pair, RULE("r", WEIR_CONCURRENT, 2, 0));
    assert_int_equal(passes(&pair[0], 1, 1), 1);
    weir_limiter_set_memory(limiter, 0);
    pair[1].subject = pair[0].subject;
    assert_int_equal(passes(&pair[1], 1, 1), 1);
    assert_true(ask(pair[0].rule, "a", 1).outcome.refused);
    weir_settle(limiter, &pair[0], 0, now);
    weir_settle(limiter, &pair[1], 0, now);
    assert_int_equal(passes(&pair[0], 1, 9), 2);
}

TEST(past_the_most_rules_or_charges_the_answer_is_no)
{
    for (uint64_t count = 1; count <= WEIR_MAX_RULES; count++)
        assert_non_null(RULE("r", WEIR_CONCURRENT, count, 0));
    assert_null(RULE("s", WEIR_CONCURRENT, 1, 0));

    struct weir_charge charges[WEIR_MAX_CHARGES + 1];
    for (uint64_t i = 0; i <= WEIR_MAX_CHARGES; i++)
        charges[i] = ask_number(RULE("r", WEIR_CONCURRENT, WEIR_MAX_RULES, 0), i, 1, 0);
    assert_int_equal(passes(charges, WEIR_MAX_CHARGES, 1), 1);
    assert_int_equal(passes(charges, WEIR_MAX_CHARGES + 1, 1), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_LIMITER(growth_and_expiry_lose_no_live_budget_and_keep_no_idle_one),
        WITH_LIMITER(a_stream_of_new_callers_stays_bounded_with_no_call_to_expire),
        WITH_LIMITER(a_caller_with_the_default_budgets_takes_at_most_64_bytes),
        WITH_LIMITER(a_subject_can_have_a_thousand_budgets),
        WITH_LIMITER(at_the_cap_new_subjects_overflow_and_nobody_is_forgotten),
        WITH_LIMITER(a_window_that_cannot_grow_releases_late_and_never_early),
        WITH_LIMITER(an_overflow_budget_bans_nobody_and_carries_over_to_a_budget_of_ones_own),
        WITH_LIMITER(a_reset_refills_one_subject_of_an_overflow_budget_and_no_other),
        WITH_LIMITER(a_reset_that_comes_first_after_a_restart_holds),
        WITH_LIMITER(a_limit_with_overage_overflows_up_to_its_count_and_its_total_never_starts_from_that),
        WITH_LIMITER(requests_in_flight_at_an_overflow_budget_are_released_there),
        WITH_LIMITER(past_the_most_rules_or_charges_the_answer_is_no),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
