/* The pacer through its public interface, and the retry policy. */
#include "unit.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/header_block.h"
#include "client/pacer.h"
#include "http/date.h"

#define START_NS (1000 * NS_PER_S)
#define UNIX_NS (1800000437 * NS_PER_S)

static struct weir_pacer *pacer;
static uint64_t now_ns;

static int set_up(void **state)
{
    pacer = weir_pacer_new(*state, NULL);
    now_ns = START_NS;
    return !pacer;
}

static int tear_down(void **state)
{
    (void)state;
    weir_pacer_free(pacer);
    return 0;
}

/* Waits as long as the pacer says, and returns the milliseconds that took. */
static uint64_t depart(const char *path, struct weir_ticket *ticket)
{
    const uint64_t asked_ns = now_ns;
    for (uint64_t wait_ns; (wait_ns = weir_pacer_acquire(pacer, "GET", path, now_ns, ticket));)
        now_ns += wait_ns;
    return (now_ns - asked_ns) / NS_PER_MS;
}

static uint64_t call(const char *path, int status, const struct weir_header *headers)
{
    struct weir_ticket ticket;
    size_t count = 0;
    while (headers[count].name)
        count++;
    const uint64_t waited_ms = depart(path, &ticket);
    weir_pacer_observe(pacer, &ticket, status, headers, count, now_ns, UNIX_NS + now_ns - START_NS);
    return waited_ms;
}

#define CALL(path, status, ...) call(path, status, (const struct weir_header[]){__VA_ARGS__, {0}})
#define WAIT(path) CALL(path, 200, {0})
#define LEFT(remaining, reset)                                                                               \
    {"X-RateLimit-Limit", "10"}, {"X-RateLimit-Remaining", remaining},                                       \
    {                                                                                                        \
        "X-RateLimit-Reset", reset                                                                           \
    }

TEST(a_short_pause_is_presumed_to_hold_for_new_routes)
{
    CALL("/a", 429, {"Retry-After", "2"});
    assert_int_equal(WAIT("/b"), 2000);
}

TEST(a_reset_is_measured_from_date_however_fast_our_clock_is)
{
    CALL("/a", 200, {"Date", "Fri, 15 Jan 2027 08:02:17 GMT"}, LEFT("0", "1800000142"));
    assert_in_range(WAIT("/a"), 5000, 5010);
}

TEST(the_first_request_goes_alone_but_its_death_blocks_nobody)
{
    struct weir_ticket lost;
    assert_int_equal(depart("/a", &lost), 0);
    assert_in_range(WAIT("/a"), 1000, 1050);
    assert_int_equal(WAIT("/a"), 0);
}

TEST(requests_lost_in_flight_leave_the_budget_usable)
{
    struct weir_ticket lost;
    CALL("/a", 200, LEFT("9", "1"));
    for (int i = 0; i < 8; i++)
        assert_int_equal(depart("/a", &lost), 0);
    assert_in_range(CALL("/a", 200, LEFT("3", "3600")), 0, 1050);
    assert_in_range(CALL("/a", 200, LEFT("2", "3600")), 0, 1050);
    assert_in_range(CALL("/a", 200, LEFT("1", "3600")), 0, 1050);
}

TEST(one_slow_answer_does_not_make_others_wait_for_the_next)
{
    struct weir_ticket poll;
    CALL("/a", 200, LEFT("9", "1"));
    depart("/a", &poll);
    weir_pacer_observe(pacer, &poll, 200, NULL, 0, now_ns += 30 * NS_PER_S, UNIX_NS);
    depart("/a", &poll);
    assert_in_range(WAIT("/a"), 0, 1050);
}

TEST(a_stall_earns_no_burst)
{
    assert_int_equal(WAIT("/a"), 0);
    assert_int_equal(WAIT("/a"), 100);
    now_ns += 3 * NS_PER_S;
    assert_int_equal(WAIT("/a"), 0);
    for (int i = 0; i < 30; i++)
        assert_int_equal(WAIT("/a"), 100);
}

TEST(a_spent_resource_holds_only_its_own_routes)
{
    CALL("/search/code", 200, LEFT("0", "50"), {"X-RateLimit-Resource", "search"});
    assert_int_equal(CALL("/repos/a", 200, LEFT("0", "900"), {"X-RateLimit-Resource", "core"}), 0);
    assert_in_range(CALL("/search/code", 200, LEFT("9", "60"), {"X-RateLimit-Resource", "search"}), 50000,
                    50010);
    assert_in_range(WAIT("/users/b"), 849000, 850010);
}

TEST(each_channel_has_its_own_bucket)
{
    CALL("/channels/1/messages", 200, LEFT("0", "5"), {"X-RateLimit-Bucket", "m"});
    assert_int_equal(CALL("/channels/2/messages", 200, LEFT("9", "5"), {"X-RateLimit-Bucket", "m"}), 0);
    assert_in_range(WAIT("/channels/1/messages"), 5000, 5010);
}

TEST(a_limit_on_one_route_spares_the_others)
{
    CALL("/items/1", 200, {"RateLimit", "\"second\";r=99;t=1"});
    CALL("/login", 200, {"RateLimit", "\"second\";r=98;t=1, \"login\";r=0;t=60"});
    assert_int_equal(CALL("/items/2", 200, {"RateLimit", "\"second\";r=97;t=1"}), 0);
    assert_int_equal(CALL("/items/3", 200, {"RateLimit", "\"second\";r=96;t=1"}), 0);
    assert_in_range(WAIT("/login"), 60000, 60010);
}

TEST(spending_by_unseen_callers_is_followed)
{
    CALL("/a", 200, LEFT("9", "30"));
    CALL("/a", 200, LEFT("0", "30"));
    assert_in_range(WAIT("/a"), 30000, 30010);
}

TEST(an_error_without_quota_headers_does_not_spend_a_half_used_budget)
{
    CALL("/a", 200, LEFT("4", "3600"));
    CALL("/a", 502, {0});
    assert_int_equal(WAIT("/a"), 0);
}

TEST(an_absurd_wait_does_not_lock_the_others_out)
{
    CALL("/a", 429, {"Retry-After", "36893488147419103232"});
    assert_int_equal(WAIT("/a"), 1000);
}

#define SIZED(limit, remaining, reset)                                                                       \
    {"X-RateLimit-Limit", limit}, {"X-RateLimit-Remaining", remaining},                                      \
    {                                                                                                        \
        "X-RateLimit-Reset", reset                                                                           \
    }

TEST(a_spent_route_holds_no_other)
{
    CALL("/slow", 200, SIZED("2", "0", "900"));
    assert_int_equal(CALL("/fast", 200, SIZED("1000", "999", "900")), 0);
    assert_int_equal(CALL("/fast", 200, SIZED("1000", "998", "900")), 0);
    assert_in_range(WAIT("/slow"), 900000, 900010);
}

TEST(budgets_of_one_size_are_told_apart_by_their_figures)
{
    CALL("/2/tweets", 200, SIZED("3", "2", "900"));
    CALL("/2/users", 200, SIZED("3", "2", "900"));
    CALL("/2/tweets", 200, SIZED("3", "1", "900"));
    CALL("/2/tweets", 200, SIZED("3", "0", "900"));
    assert_in_range(CALL("/2/users", 200, SIZED("3", "1", "900")), 0, 300);
    assert_in_range(CALL("/2/lists", 200, SIZED("3", "2", "900")), 0, 300);
    assert_in_range(WAIT("/2/tweets"), 899000, 900010);
}

TEST(routes_that_drain_one_budget_show_that_it_is_the_keys)
{
    CALL("/users/ann", 200, SIZED("2", "1", "900"));
    CALL("/orders", 200, SIZED("2", "0", "900"));
    assert_in_range(WAIT("/invoices/7"), 899000, 900010);
}

TEST(a_long_pause_holds_its_route_until_another_shows_the_same)
{
    WAIT("/api/users.list");
    WAIT("/api/chat.post");
    CALL("/api/users.list", 429, {"Retry-After", "3600"});
    assert_int_equal(CALL("/api/chat.post", 429, {"Retry-After", "30"}), 0);
    assert_int_equal(WAIT("/api/files.list"), 0);
    assert_int_equal(CALL("/api/pins.list", 429, {"Retry-After", "3600"}), 0);
    assert_int_equal(WAIT("/api/files.list"), 3600000);
}

TEST(discord_says_how_far_a_refusal_reaches)
{
    CALL("/emojis", 429, {"Retry-After", "60"}, {"X-RateLimit-Scope", "shared"});
    assert_int_equal(CALL("/stickers", 429, {"Retry-After", "60"}, {"X-RateLimit-Scope", "shared"}), 0);
    assert_int_equal(CALL("/users", 429, {"Retry-After", "20"}, {"X-RateLimit-Global", "true"}), 0);
    assert_int_equal(WAIT("/channels/1/messages"), 20000);
}

TEST(a_rate_found_on_one_route_slows_no_other)
{
    for (int i = 0; i < 5; i++) {
        WAIT("/slow");
        WAIT("/fast");
    }
    CALL("/slow", 429, {0});
    for (int i = 0; i < 100; i++)
        assert_int_equal(WAIT("/fast"), 0);
    assert_int_equal(WAIT("/slow"), 500);
}

TEST(a_policy_in_another_unit_is_no_count_of_requests)
{
#define TOKENS_LEFT(left)                                                                                    \
    {"RateLimit-Policy", "\"day\";q=1000;w=60;qu=\"tokens\""}, {"RateLimit", "\"day\";r=" left ";t=60"}
    CALL("/a", 200, TOKENS_LEFT("700"));
    CALL("/a", 200, TOKENS_LEFT("400"));
    CALL("/a", 200, TOKENS_LEFT("100"));
    assert_in_range(WAIT("/a"), 59000, 60010);
}

/* Returns the milliseconds by which fifty calls, of 20 s each, have all left. */
static uint64_t fifty_slow_calls_ms(const char *prefix, int limit, int used)
{
    enum { CALLS = 50 };
    struct weir_ticket tickets[CALLS];
    uint64_t due_ns[CALLS];
    for (int sent = 0, answered = 0; sent < CALLS; now_ns += NS_PER_MS) {
        char path[32], size[16], left[16];
        snprintf(size, sizeof size, "%d", limit);
        snprintf(left, sizeof left, "%d", limit - used - answered - 1);
        const struct weir_header headers[] = {SIZED(size, left, "3000")};
        if (answered < sent && now_ns >= due_ns[answered])
            weir_pacer_observe(pacer, &tickets[answered++], 200, headers, limit ? 3 : 0, now_ns, UNIX_NS);
        snprintf(path, sizeof path, "%s%d", prefix, sent);
        if (!weir_pacer_acquire(pacer, "GET", path, now_ns, &tickets[sent]))
            due_ns[sent++] = now_ns + 20 * NS_PER_S;
    }
    return (now_ns - START_NS) / NS_PER_MS;
}

TEST(slow_calls_wait_for_one_answer_at_most)
{
    const struct {
        const char *path;
        int limit, used;
    } cases[] = {{"/a/", 5000, 0}, {"/a/", 5000, 50},  {"/a/", 5000, 2500},
                 {"/a/", 0, 0},    {"/name", 5000, 0}, {"/name", 0, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tear_down(state);
        set_up(state);
        assert_in_range(fifty_slow_calls_ms(cases[i].path, cases[i].limit, cases[i].used), 0, 21000);
    }
}

/* As express-rate-limit does by default: a window opens with its first request, and its reset is rounded up.
 */
TEST(the_length_of_a_window_is_learned)
{
    uint64_t ends_ns = 0;
    int used = 0;
    now_ns += 300 * NS_PER_MS;
    for (int i = 0; i < 600; i++) {
        struct weir_ticket ticket;
        depart("/a", &ticket);
        const uint64_t unix_ns = UNIX_NS + (now_ns += NS_PER_MS) - START_NS;
        if (unix_ns >= ends_ns) {
            ends_ns = unix_ns + NS_PER_S;
            used = 0;
        }
        assert_in_range(++used, 1, 10);
        char left[16], reset[24], date[HTTP_DATE_LEN + 1];
        snprintf(left, sizeof left, "%d", 10 - used);
        snprintf(reset, sizeof reset, "%" PRIu64, divide_up(ends_ns, NS_PER_S));
        http_date_format((int64_t)(unix_ns / NS_PER_S), date);
        weir_pacer_observe(pacer, &ticket, 200, (struct weir_header[]){LEFT(left, reset), {"Date", date}}, 4,
                           now_ns += NS_PER_MS, unix_ns);
    }
    assert_in_range((now_ns - START_NS) / NS_PER_S, 59, 63);
}

/* ---- Retries ---- */

/* The least wait in seconds, or -1 for no retry. */
static int64_t retry_s(struct attempt attempt, const char *head, const char *body)
{
    struct header_block headers = {0};
    struct attempt_result result;
    assert_true(header_block_assign(&headers, span_of(head)));
    attempt_read(&result, &headers.head, span_of(body), UNIX_NS);
    header_block_fini(&headers);
    return retry_wanted(&attempt, &result)
               ? (int64_t)(retry_wait_ns(&attempt, &result, UINT64_MAX, 0) / NS_PER_S)
               : -1;
}

static const struct attempt get = {1, .idempotent = true, .sent = true}, post = {1, .sent = true};

TEST(a_403_is_retried_only_when_it_is_a_rate_limit)
{
    assert_int_equal(retry_s(get, "HTTP/1.1 403\r\n", "Resource not accessible"), -1);
    assert_int_equal(retry_s(get, "HTTP/1.1 403\r\n", "You have exceeded a secondary rate limit"), 60);
    assert_int_equal(retry_s((struct attempt){.number = 3}, "HTTP/1.1 429\r\n", "Secondary rate limit"), 240);
    assert_int_equal(retry_s(get, "HTTP/1.1 403\r\nRetry-After: 74\r\n", ""), 74);
    assert_int_equal(retry_s(get, "HTTP/1.1 403\r\nRateLimit: a;r=0;t=9\r\n", ""), 9);
}

TEST(a_post_is_repeated_only_when_that_is_safe)
{
    assert_int_equal(retry_s(post, "HTTP/1.1 429\r\n", ""), 1);
    assert_int_equal(retry_s(post, "HTTP/1.1 503\r\nRetry-After: 2\r\n", ""), 2);
    assert_int_equal(retry_s((struct attempt){.number = 1}, "", ""), 1);
    const char *unsafe[] = {"",
                            "HTTP/1.1 500\r\n",
                            "HTTP/1.1 502\r\n",
                            "HTTP/1.1 504\r\n",
                            "HTTP/1.1 408\r\n",
                            "HTTP/1.1 503\r\n",
                            "HTTP/1.1 503\r\nServer: nginx\r\n"};
    for (size_t i = 0; i < COUNT_OF(unsafe); i++) {
        assert_int_equal(retry_s(post, unsafe[i], ""), -1);
        assert_int_equal(retry_s((struct attempt){1, .keyed = true, .sent = true}, unsafe[i], ""), 1);
    }
    assert_int_equal(retry_s(get, "HTTP/1.1 501\r\n", ""), -1);
}

TEST(waits_double_to_30_s_and_jitter_only_adds)
{
    const uint64_t least_ms[] = {1000, 2000, 4000, 8000, 16000, 30000, 30000};
    const uint64_t most_ms[] = {1500, 3000, 5000, 9000, 24000, 45000, 45000};
    uint64_t seed = 1;
    for (unsigned i = 0; i < 1000; i++) {
        const unsigned failures = i % COUNT_OF(least_ms);
        const struct attempt attempt = {.number = failures + 1};
        assert_in_range(retry_wait_ns(&attempt, &no_response, UINT64_MAX, test_random(&seed)) / NS_PER_MS,
                        least_ms[failures], most_ms[failures]);
    }
    assert_int_equal(retry_s(get, "HTTP/1.1 429\r\nRetry-After: 0\r\n", ""), 1);
}

#define PACED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PACED(a_short_pause_is_presumed_to_hold_for_new_routes),
        PACED(a_reset_is_measured_from_date_however_fast_our_clock_is),
        PACED(the_first_request_goes_alone_but_its_death_blocks_nobody),
        PACED(requests_lost_in_flight_leave_the_budget_usable),
        PACED(one_slow_answer_does_not_make_others_wait_for_the_next),
        cmocka_unit_test_prestate_setup_teardown(a_stall_earns_no_burst, set_up, tear_down, "10/s"),
        PACED(a_spent_resource_holds_only_its_own_routes),
        PACED(each_channel_has_its_own_bucket),
        PACED(a_limit_on_one_route_spares_the_others),
        PACED(spending_by_unseen_callers_is_followed),
        PACED(an_error_without_quota_headers_does_not_spend_a_half_used_budget),
        PACED(an_absurd_wait_does_not_lock_the_others_out),
        PACED(a_spent_route_holds_no_other),
        PACED(budgets_of_one_size_are_told_apart_by_their_figures),
        PACED(routes_that_drain_one_budget_show_that_it_is_the_keys),
        PACED(a_long_pause_holds_its_route_until_another_shows_the_same),
        PACED(discord_says_how_far_a_refusal_reaches),
        PACED(a_rate_found_on_one_route_slows_no_other),
        PACED(a_policy_in_another_unit_is_no_count_of_requests),
        PACED(slow_calls_wait_for_one_answer_at_most),
        PACED(the_length_of_a_window_is_learned),
        cmocka_unit_test(a_403_is_retried_only_when_it_is_a_rate_limit),
        cmocka_unit_test(a_post_is_repeated_only_when_that_is_safe),
        cmocka_unit_test(waits_double_to_30_s_and_jitter_only_adds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
