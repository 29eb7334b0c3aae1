/* The budgets that callers met, as a verdict reads them back. */
#include "usage_rig.h"

static void refuse(const char *key_id, const char *budget, uint64_t subject)
{
    const struct usage_charge charge = {.budget = budget,
                                        .subject = subject,
                                        .cost = 3,
                                        .wall_us = rig.now_ms * 1000,
                                        .lapse_s = 3 * DAY,
                                        .spent_permille = 1000,
                                        .refused = true};
    struct usage_event event = refusal(key_id, "/");
    event.charges = &charge;
    event.charge_count = 1;
    record(event, 1);
}

/* The subject of the first budget that a key is known to have met, or 0. */
static uint64_t subject_met(const char *key_id)
{
    struct error error;
    struct usage_sum sum;
    const struct usage_query week = {span_of(key_id), true, .to_s = now_s() + 1, .now_s = now_s()};
    assert_true(usage_sum_init(&sum, rig.usage, &week, TOP_BIT(TOP_BUDGETS), &error));
    const struct top *top = &sum.summary.tops[TOP_BUDGETS];
    const uint64_t subject = top_count(top) ? item_budget_fields(top_items(top), TOP_BUDGETS).subject : 0;
    usage_sum_fini(&sum);
    return subject;
}

TEST(a_budget_is_remembered_through_every_level_until_it_lapses)
{
    refuse("k_a", "search", UINT64_MAX);
    for (size_t day = 1; day <= 4; day++) {
        pass_ms(UINT64_C(1000) * (DAY - 1));
        assert_int_equal(subject_met("k_a"), day <= 3 ? UINT64_MAX : 0);
    }
}

TEST(a_quiet_key_keeps_the_budget_that_refused_it_when_pages_have_no_room_for_its_lists)
{
    for (size_t i = 0; i < 40000; i++) {
        char id[16], path[128];
        snprintf(id, sizeof id, "k_%zu", i);
        memset(path, 'a' + (int)(i % 26), sizeof path);
        for (size_t at = 0, rest = i; at < sizeof path; at += 16, rest /= 20)
            memcpy(path + at, (char[]){'/', (char)('g' + rest % 20)}, 2);
        path[sizeof path - 1] = '\0';
        record(request(id, path), 2);
    }
    refuse("k_quiet", "search", 7);
    pass_ms(UINT64_C(1000) * 2 * MINUTE);
    assert_int_equal(json_array_size(at(report("k_quiet", HOUR), "endpoints.items")), 0);
    assert_int_equal(number_at(rig.report, "unlisted.refusals"), 1);
    assert_string_equal(text_at(rig.report, "refused_by.0.limit"), "search");
    assert_int_equal(subject_met("k_quiet"), 7);
}

TEST(a_limits_count_is_exact_however_many_values_it_refused)
{
    for (uint64_t subject = 1; subject <= 900; subject++) {
        refuse("k_a", subject % 3 ? "search@1f" : "second", subject);
        if (subject % 300 == 0)
            pass_ms(UINT64_C(1000) * 5 * MINUTE);
    }
    assert_string_equal(text_at(report("k_a", HOUR), "refused_by.0.limit"), "search");
    assert_int_equal(number_at(rig.report, "refused_by.0.count"), 600);
    assert_int_equal(number_at(rig.report, "refused_by.0.error"), 0);
    assert_int_equal(number_at(rig.report, "refused_by.1.count"), 300);
}

TEST(refusals_that_were_stored_without_their_budgets_make_a_count_a_lower_bound)
{
    record(refusal("k_a", "/"), 5);
    rig_restart();
    refuse("k_a", "second", 1);
    assert_int_equal(number_at(report("k_a", HOUR), "refused_by.0.count"), 1);
    assert_int_equal(number_at(rig.report, "refused_by.0.error"), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_budget_is_remembered_through_every_level_until_it_lapses),
        RIG_TEST(a_quiet_key_keeps_the_budget_that_refused_it_when_pages_have_no_room_for_its_lists),
        RIG_TEST(a_limits_count_is_exact_however_many_values_it_refused),
        RIG_TEST(refusals_that_were_stored_without_their_budgets_make_a_count_a_lower_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
