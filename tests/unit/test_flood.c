#include "unit.h"

#include "gateway/flood/flood.h"

enum { START_MS = 1000000 };

static struct refusals refusals;

static bool refuse(uint64_t id, uint64_t now_ms)
{
    return refusals_exceed(refusals_add(&refusals, id, now_ms), REFUSALS_ALLOWED, now_ms);
}

TEST(a_burst_of_refusals_is_allowed_and_a_flood_is_soon_forgotten)
{
    for (int i = 0; i < 1000; i++)
        assert_int_equal(refuse(1, START_MS), i >= REFUSALS_ALLOWED);
    assert_false(refuse(1, START_MS + 5000));
}

TEST(a_caller_refused_seldom_or_for_a_small_part_of_its_requests_is_never_a_flood)
{
    for (uint64_t i = 0; i < 10000; i++) {
        assert_false(refuse(2, START_MS + i * REFUSAL_DRAINS_MS));
        assert_false(refuse(3, START_MS));
        for (int admitted = 0; admitted < REFUSAL_ADMISSIONS; admitted++)
            assert_false(refusals_forgive(&refusals, 3, START_MS));
    }
}

TEST(a_crowd_of_single_refusals_neither_hides_a_flood_nor_inherits_its_count)
{
    while (!refuse(4, START_MS))
        ;
    for (uint64_t i = 1; i < 1000; i++)
        assert_false(refuse(4 + i * REFUSAL_SETS, START_MS));
    assert_true(refuse(4, START_MS));
}

/* Eight are deferred until the worker falls quiet, and another caller's request follows their answers. */
static uint64_t stall(struct front *front, uint64_t now_ms, bool one_gets_past)
{
    for (int i = 0; i < 8; i++)
        front_note_deferred(front);
    if (one_gets_past)
        front_note_other(front, now_ms);
    now_ms += FLOOD_QUIET_MS;
    for (int i = 0; i < 8; i++)
        front_note_answered(front, now_ms);
    front_note_other(front, now_ms + 1);
    return now_ms + 1;
}

TEST(a_proxy_whose_connections_were_all_taken_twice_is_spared_ever_longer)
{
    struct front front = {0};
    uint64_t now_ms = stall(&front, START_MS, false);
    assert_false(front_is_spared(&front, now_ms));
    const uint64_t spared_ms[] = {1000, 2000, 4000, 8000, 16000, 32000, 32000};
    for (size_t at = 0; at < COUNT_OF(spared_ms); at++) {
        now_ms = stall(&front, now_ms, false) + spared_ms[at];
        assert_true(front_is_spared(&front, now_ms - 1));
        assert_false(front_is_spared(&front, now_ms));
    }
}

TEST(pauses_mean_nothing_once_a_request_has_got_past_as_many)
{
    struct front front = {0};
    uint64_t now_ms = stall(&front, stall(&front, START_MS, false), true);
    for (int i = 0; i < 10; i++) {
        now_ms = stall(&front, now_ms, false);
        assert_false(front_is_spared(&front, now_ms));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_of_refusals_is_allowed_and_a_flood_is_soon_forgotten),
        cmocka_unit_test(a_caller_refused_seldom_or_for_a_small_part_of_its_requests_is_never_a_flood),
        cmocka_unit_test(a_crowd_of_single_refusals_neither_hides_a_flood_nor_inherits_its_count),
        cmocka_unit_test(a_proxy_whose_connections_were_all_taken_twice_is_spared_ever_longer),
        cmocka_unit_test(pauses_mean_nothing_once_a_request_has_got_past_as_many),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
