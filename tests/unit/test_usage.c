#include "usage_rig.h"

static uint64_t admitted(const char *caller, uint64_t last_s)
{
    return number_at(report(caller, last_s), "totals.admitted");
}

static uint64_t stored_bytes;

static void weigh_page(void *context __attribute__((unused)), const struct history_page *page)
{
    stored_bytes += page->bytes.len;
}

static uint64_t bytes_at_level(unsigned level)
{
    struct error error;
    stored_bytes = 0;
    for (unsigned shard = 0; shard < HISTORY_SHARDS; shard++)
        assert_true(rig.history->read(rig.history, (struct history_range){level, shard, 0, INT64_MAX},
                                      weigh_page, NULL, &error));
    return stored_bytes;
}

TEST(a_caller_sees_its_own_endpoints_and_call_sites)
{
    struct usage_event loop = request("k_a", "/users/42");
    loop.call_site = SPAN("sync.py:17");
    loop.cost = 3;
    record(request("k_a", "/orders"), 2);
    record(loop, 5);
    record(refusal("k_a", "/orders"), 1);
    record(request("k_b", "/secret"), 9);

    json_t *own = report("k_a", MINUTE);
    assert_int_equal(number_at(own, "totals.admitted"), 7);
    assert_int_equal(number_at(own, "totals.units"), 17);
    assert_int_equal(json_array_size(at(own, "endpoints.items")), 2);
    assert_string_equal(text_at(own, "endpoints.items.0.name"), "GET /users/{id}");
    assert_int_equal(number_at(own, "endpoints.items.1.admitted"), 2);
    assert_int_equal(number_at(own, "endpoints.items.1.refused"), 1);
    assert_string_equal(text_at(own, "call_sites.items.0.name"), "sync.py:17");
    assert_string_equal(text_at(own, "call_sites.items.1.name"), "app/1 from 192.0.2.1");
    assert_string_equal(text_at(own, "refusals.0.limit"), "second");
    assert_string_equal(text_at(report(NULL, MINUTE), "callers.items.0.name"), "k_b");
}

TEST(anonymous_callers_are_named_as_their_budgets_are)
{
    struct usage_event event = request(NULL, "/");
    record(event, 1);
    assert_true(ip_parse(SPAN("2001:db8::1"), &event.address));
    record(event, 2);
    assert_true(ip_parse(SPAN("2001:db8::2"), &event.address));
    record(event, 2);
    assert_string_equal(text_at(report(NULL, MINUTE), "callers.items.0.name"), "ip:2001:db8::/64");
    assert_int_equal(admitted("ip:2001:db8::/64", MINUTE), 4);
    assert_int_equal(admitted("ip:192.0.2.1", MINUTE), 1);
}

TEST(totals_are_exact_in_every_range_through_restarts_and_pauses)
{
    static const uint64_t RANGES[] = {MINUTE, 15 * MINUTE, HOUR, DAY, 7 * DAY};
    static const uint64_t PAUSES[] = {1, 3, 9, 20, 45, 5 * MINUTE, HOUR, 2 * DAY};
    struct {
        uint64_t time_s, count;
        bool of_a;
    } sent[150];
    uint64_t seed = 1;
    for (size_t n = 0; n < COUNT_OF(sent); n++) {
        sent[n].time_s = now_s();
        sent[n].count = 1 + test_random(&seed) % 20;
        sent[n].of_a = test_random(&seed) % 2;
        record(request(sent[n].of_a ? "k_a" : "k_b", "/"), sent[n].count);
        if (test_random(&seed) % 10 == 0)
            rig_restart();
        pass_ms(1000 * PAUSES[test_random(&seed) % COUNT_OF(PAUSES) >> test_random(&seed) % 2]);

        const bool only_a = test_random(&seed) % 2;
        json_t *got = report(only_a ? "k_a" : NULL, RANGES[n % COUNT_OF(RANGES)]);
        uint64_t expected = 0, in_series = 0;
        for (size_t i = 0; i <= n; i++)
            if (sent[i].time_s >= number_at(got, "from") && (sent[i].of_a || !only_a))
                expected += sent[i].count;
        for (size_t i = 0; i < json_array_size(at(got, "series")); i++)
            in_series += number_at(json_array_get(at(got, "series"), i), "admitted");
        assert_int_equal(number_at(got, "totals.admitted"), expected);
        assert_int_equal(in_series, expected);
    }
    assert_true(now_s() > START_S + 8 * DAY);
    pass_ms(UINT64_C(1000) * 8 * DAY);
    for (unsigned level = 0; level < HISTORY_LEVELS; level++)
        assert_int_equal(bytes_at_level(level), 0);
}

TEST(a_range_outside_the_week_is_empty)
{
    record(request("k_a", "/"), 1);
    assert_int_equal(number_at(report_between(NULL, START_S + DAY, START_S + 2 * DAY), "totals.admitted"), 0);
    pass_ms(UINT64_C(1000) * 7 * DAY);
    assert_int_equal(admitted(NULL, 8 * DAY), 1);
    assert_int_equal(number_at(report_between(NULL, START_S - DAY, START_S), "totals.admitted"), 0);
    assert_int_equal(json_array_size(at(rig.report, "series")), 0);
}

TEST(a_worker_that_gets_ahead_loses_nothing)
{
    const size_t count = 3 * RECORDER_BYTES / sizeof(struct packed_event);
    record(request("k_a", "/"), count);
    assert_int_equal(admitted("k_a", MINUTE), count);
}

TEST(a_spike_can_be_traced_days_later)
{
    for (size_t second = 0; second < 200; second++, pass_ms(1000)) {
        for (size_t i = 0; i < 100; i++) {
            const char path[] = {'/', (char)('g' + i / 10), (char)('g' + i % 10), 0};
            record(request("k_a", path), 1);
        }
        record(request("k_a", "/spike"), second == 77 ? 150 : 0);
    }
    assert_int_equal(number_at(report(NULL, 15 * MINUTE), "totals.peak"), 250);
    pass_ms(UINT64_C(1000) * 3 * DAY);
    for (size_t own = 0; own < 2; own++) {
        json_t *hour = report_between(own ? "k_a" : NULL, START_S, START_S + HOUR),
               *items = at(hour, "endpoints.items");
        assert_int_equal(number_at(hour, "series.0.peak"), 250);
        size_t spikes = 0;
        for (size_t i = 0; i < json_array_size(items); i++)
            spikes += number_at(json_array_get(items, i), "peak") == 150 &&
                      strcmp(text_at(json_array_get(items, i), "name"), "GET /spike") == 0;
        assert_int_equal(spikes, 1);
    }
}

static void assert_sites_within_error(json_t *top, const uint64_t *truth, size_t count)
{
    bool *listed = test_calloc(count, sizeof *listed);
    for (size_t i = 0; i < json_array_size(at(top, "items")); i++) {
        json_t *item = json_array_get(at(top, "items"), i);
        const size_t call_site = strtoul(text_at(item, "name"), NULL, 10);
        listed[call_site] = true;
        assert_in_range(truth[call_site], number_at(item, "admitted"),
                        number_at(item, "admitted") + number_at(item, "error"));
    }
    for (size_t call_site = 0; call_site < count; call_site++)
        assert_true(listed[call_site] || truth[call_site] <= number_at(top, "error"));
    assert_string_equal(text_at(top, "items.0.name"), "0");
    assert_int_equal(number_at(top, "items.0.error"), 0);
    test_free(listed);
}

TEST(lists_are_right_within_their_stated_error)
{
    enum { SITES = 2000 };
    uint64_t truth[SITES] = {0}, seed = 2;
    for (size_t counters = 0; counters < 30; counters++, pass_ms(200000)) {
        for (size_t i = 0; i < 3000; i++) {
            const size_t call_site = test_random(&seed) % (1 + (SITES >> test_random(&seed) % 12)) % SITES;
            char name[U64_DIGITS];
            struct usage_event event = request("k_a", "/");
            event.call_site = (struct span){name, (size_t)(put_u64(name, call_site) - name)};
            record(event, 1);
            truth[call_site]++;
        }
    }
    assert_sites_within_error(at(report(NULL, 7 * DAY), "call_sites"), truth, SITES);
    assert_sites_within_error(at(report("k_a", 7 * DAY), "call_sites"), truth, SITES);
}

TEST(names_that_are_spelled_alike_have_a_sane_error)
{
    struct usage_event event = request("k_a", "/");
    for (const char *name = "abcdefghijklmnopqrstuvwxyz"; *name; name++) {
        event.call_site = (struct span){name, 1};
        record(event, 1);
    }
    event.call_site = SPAN("\t");
    record(event, 5);
    event.call_site = SPAN("%09");
    record(event, 5);
    assert_int_equal(number_at(report("k_a", MINUTE), "call_sites.items.0.admitted"), 10);
    assert_int_equal(number_at(rig.report, "call_sites.items.0.error"), 0);
}

TEST(a_million_paths_and_call_sites_stay_bounded)
{
    enum { MILLION = 1000000 };
    for (size_t i = 0; i < MILLION; i++) {
        char path[8] = "/";
        for (size_t rest = i, letter = 1; letter <= 5; letter++, rest /= 20)
            path[letter] = (char)('g' + rest % 20);
        struct usage_event event = request("k_a", path);
        event.call_site = event.path;
        record(event, 1);
        record(request("k_a", "/hot"), i % 100 == 0);
    }
    assert_in_range(rig.usage->pending_bytes, 1, 1 << 20);
    pass_ms(10000);
    assert_in_range(bytes_at_level(0), 1, 200000);
    json_t *own = report("k_a", MINUTE);
    assert_int_equal(number_at(own, "totals.admitted"), MILLION + MILLION / 100);
    assert_string_equal(text_at(own, "endpoints.items.0.name"), "GET /hot");
    assert_in_range(number_at(own, "endpoints.items.0.error"), 0, 1);
}

TEST(a_flood_of_addresses_crowds_out_no_key)
{
    record(request("k_a", "/"), 1);
    struct usage_event event = request(NULL, "/");
    for (uint32_t i = 0; i < 200000; i++) {
        memcpy(event.address.bytes + 12, &i, sizeof i);
        record(event, 1);
    }
    pass_ms(120000);
    assert_in_range(bytes_at_level(1), 1, HISTORY_SHARDS * (PAGE_LIST_BYTES + 20 * PAGE_CALLERS_WITHOUT_KEY));
    assert_int_equal(admitted("k_a", HOUR), 1);
    assert_int_equal(admitted(NULL, HOUR), 200001);
}

TEST(counts_reach_the_store_within_two_seconds_unless_that_is_costly)
{
    const struct rig first = rig;
    rig_start(); /* sees only what is stored, as a gateway would after kill -9 */
    const struct rig second = rig;
    for (size_t busy = 0; busy < 2; busy++) {
        rig.usage = first.usage;
        rig.recorder = first.recorder;
        struct usage_event event = request(NULL, "/");
        for (uint32_t i = 0; i < (busy ? 5000 : 500); i++) {
            memcpy(event.address.bytes + 12, &i, sizeof i);
            record(event, 1);
        }
        pass_ms(2000);
        rig.usage = second.usage;
        assert_int_equal(admitted(NULL, MINUTE), 500);
    }
    aggregator_count(first.usage, START_S + 10);
    assert_true(aggregator_save(first.usage, START_S + 10));
    assert_int_equal(admitted(NULL, MINUTE), 5500);
    aggregator_free(first.usage, now_s());
}

TEST(gateways_that_share_a_store_each_show_the_sum)
{
    const struct rig first = rig;
    record(request("k_a", "/"), 30);
    rig_start();
    record(request("k_a", "/"), 12);
    for (size_t i = 0; i < 3; i++) {
        pass_ms(i ? UINT64_C(1000) * HOUR : 10000);
        aggregator_count(first.usage, now_s());
        assert_true(aggregator_save(first.usage, now_s()));
        assert_int_equal(admitted("k_a", 7 * DAY), 42);
        assert_int_equal(number_at(report(NULL, 7 * DAY), "totals.peak"), 42);
    }
    aggregator_free(first.usage, now_s());
}

static bool refuse_pages(struct history *history __attribute__((unused)),
                         const struct history_page *pages __attribute__((unused)),
                         size_t count __attribute__((unused)), struct error *error)
{
    return error_set(error, "the disk is full");
}

TEST(what_could_not_be_saved_is_shown_and_saved_later)
{
    const struct history working = *rig.history;
    rig.history->put = refuse_pages;
    for (size_t i = 0; i < 5; i++, pass_ms(60000))
        record(request("k_a", "/"), 2);
    assert_int_equal(admitted("k_a", HOUR), 10);
    assert_true(rig.usage->metrics.failed_saves > 0);

    *rig.history = working;
    const struct rig late = rig;
    rig_start(); /* another gateway sums those minutes first */
    record(request("k_a", "/"), 1);
    pass_ms(120000);
    aggregator_free(late.usage, now_s());
    assert_int_equal(admitted("k_a", HOUR), 11);
    pass_ms(UINT64_C(1000) * DAY);
    assert_int_equal(admitted("k_a", 7 * DAY), 11);
}

TEST(counting_goes_on_after_the_clock_steps_back)
{
    record(request("k_a", "/"), 1);
    pass_ms(120000);
    rig.now_ms -= UINT64_C(1000) * HOUR;
    pass_ms(0);
    for (size_t i = 0; i < 20; i++, pass_ms(1000))
        record(request("k_a", "/"), 1);
    assert_int_equal(admitted("k_a", HOUR), 20);
    assert_int_equal(number_at(rig.report, "totals.peak"), 1);
}

TEST(a_quiet_caller_near_its_limit_is_a_candidate_until_the_budget_resets)
{
    struct usage_event near = request("k_near", "/");
    near.spent_permille = 990;
    near.spent_reset_s = HOUR;
    record(near, 1);
    for (size_t i = 0; i < 500; i++) {
        char id[16];
        snprintf(id, sizeof id, "k_%zu", i);
        struct usage_event busy = request(id, "/");
        busy.spent_permille = 100;
        busy.spent_reset_s = 2;
        record(busy, 3);
    }
    for (size_t lapsed = 0; lapsed < 2; lapsed++) {
        struct error error;
        pass_ms(UINT64_C(1000) * 40 * MINUTE);
        struct usage_sum week;
        const struct usage_query query = {.to_s = now_s() + 1, .now_s = now_s()};
        assert_true(usage_sum_init(&week, rig.usage, &query, TOP_BIT(TOP_NEAREST), &error));
        assert_int_equal(top_count(&week.summary.tops[TOP_NEAREST]), !lapsed);
        assert_true(lapsed || span_equal(top_items(&week.summary.tops[TOP_NEAREST])->name, SPAN("k_near")));
        usage_sum_fini(&week);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_caller_sees_its_own_endpoints_and_call_sites),
        RIG_TEST(anonymous_callers_are_named_as_their_budgets_are),
        RIG_TEST(totals_are_exact_in_every_range_through_restarts_and_pauses),
        RIG_TEST(a_range_outside_the_week_is_empty),
        RIG_TEST(a_worker_that_gets_ahead_loses_nothing),
        RIG_TEST(a_spike_can_be_traced_days_later),
        RIG_TEST(lists_are_right_within_their_stated_error),
        RIG_TEST(names_that_are_spelled_alike_have_a_sane_error),
        RIG_TEST(a_million_paths_and_call_sites_stay_bounded),
        RIG_TEST(a_flood_of_addresses_crowds_out_no_key),
        RIG_TEST(counts_reach_the_store_within_two_seconds_unless_that_is_costly),
        RIG_TEST(gateways_that_share_a_store_each_show_the_sum),
        RIG_TEST(what_could_not_be_saved_is_shown_and_saved_later),
        RIG_TEST(counting_goes_on_after_the_clock_steps_back),
        RIG_TEST(a_quiet_caller_near_its_limit_is_a_candidate_until_the_budget_resets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
