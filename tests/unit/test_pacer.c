/* The pacer through its public interface, and the retry policy. */
#include "unit.h"

#include "client/header_block.h"
#include "client/pacer.h"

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

TEST(one_refusal_pauses_everyone)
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
        PACED(one_refusal_pauses_everyone),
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
        cmocka_unit_test(a_403_is_retried_only_when_it_is_a_rate_limit),
        cmocka_unit_test(a_post_is_repeated_only_when_that_is_safe),
        cmocka_unit_test(waits_double_to_30_s_and_jitter_only_adds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
