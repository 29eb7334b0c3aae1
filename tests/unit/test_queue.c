#include "unit.h"

#include <weir/limiter.h>

#include "base/clock.h"
#include "gateway/queue.h"

static const struct waiter *last;
static size_t released;
static uv_loop_t loop;
static struct queue queues[2];
static struct waitlist waitlist;

static void refund_nothing(struct waiter *waiter)
{
    (void)waiter;
}

static void note_release(struct waiter *waiter)
{
    assert_true(waiter->due_ns <= weir_now().steady_ns);
    assert_true(!last || last->due_ns < waiter->due_ns || (last->due_ns == waiter->due_ns && last < waiter));
    last = waiter;
    released++;
}

TEST(waiters_leave_by_time_and_then_by_arrival_and_never_early)
{
    static struct waiter waiters[200];
    struct queue *queue = queues;
    uint64_t seed = 5;
    /* None can be due while they join, however slow the machine; then all are brought forward together. */
    const uint64_t margin_ns = 3600 * NS_PER_S;
    const uint64_t start_ns = weir_now().steady_ns;
    for (size_t at = 0; at < COUNT_OF(waiters); at++) {
        waiters[at].due_ns = start_ns + margin_ns + test_random(&seed) % 40 * 500 * NS_PER_US;
        waiters[at].released = note_release;
        waiters[at].gave_up = refund_nothing;
        queue_join(queue, &waiters[at], NULL, 0, start_ns);
    }
    queue_give_up(&waiters[7]);
    for (size_t at = 0; at < COUNT_OF(waiters); at++)
        waiters[at].due_ns -= margin_ns;
    struct waiter at_once = {.due_ns = start_ns - 1, .released = note_release};
    queue_join(queue, &at_once, NULL, 0, start_ns);
    assert_true(released >= 1);
    while (!list_empty(&queue->waiters))
        uv_run(&loop, UV_RUN_NOWAIT);
    assert_int_equal(released, COUNT_OF(waiters));
    last = NULL;
}

/* Two workers, whose requests wait far longer than the test runs. */
static struct weir_limiter *limiter;
static struct weir_time began;
static struct request {
    struct waiter waiter;
    struct weir_charge charges[2];
    size_t count;
    bool waits;
} requests[64];
static size_t request_count;
static uint64_t tenant; /* of the next to arrive */

#define HOUR_NS (3600 * NS_PER_S)

static void passed(struct waiter *waiter)
{
    CONTAINER_OF(waiter, struct request, waiter)->waits = false;
}

static void refund(struct waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct request, waiter);
    request->waits = false;
    for (size_t i = 0; i < request->count; i++)
        weir_settle(limiter, &request->charges[i], 0, began);
}

static struct weir_charge at_bucket(const char *subject, uint64_t an_hour, uint64_t queue, uint64_t cost)
{
    const struct weir_limit limit = {"mail", WEIR_LEAKY_BUCKET, .count = an_hour, .period_ns = HOUR_NS,
                                     .queue = queue};
    return (struct weir_charge){weir_rule(limiter, &limit), weir_subject(limiter, subject, strlen(subject)),
                                .cost = cost};
}

/* NULL if it is refused. */
static struct request *arrive_at(const struct weir_charge *charges, size_t count)
{
    struct request *request = &requests[request_count];
    *request =
        (struct request){{.tenant = tenant, .released = passed, .gave_up = refund, .displaced = passed},
                         .count = count,
                         .waits = true};
    memcpy(request->charges, charges, count * sizeof *charges);
    const struct weir_verdict verdict = weir_decide(limiter, request->charges, count, began);
    if (!verdict.allowed)
        return NULL;
    request->waiter.due_ns = began.steady_ns + verdict.delay_ns;
    queue_join(&queues[request_count++ % 2], &request->waiter, request->charges, count, began.steady_ns);
    return request;
}

static struct request *arrive(struct weir_charge charge)
{
    return arrive_at(&charge, 1);
}

static void give_up(struct request *request)
{
    queue_give_up(&request->waiter);
    uv_run(&loop, UV_RUN_NOWAIT);
}

static void assert_waits(const struct request *request, uint64_t wait_ns)
{
    assert_true(request && request->waits);
    assert_in_range(request->waiter.due_ns - began.steady_ns, wait_ns - 20, wait_ns + 20);
}

static int set_up(void **state)
{
    (void)state;
    limiter = weir_limiter_new(NULL);
    began = weir_now();
    request_count = tenant = 0;
    waitlist_init(&waitlist);
    uv_loop_init(&loop);
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        queue_init(&queues[i], &loop, &waitlist);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < request_count; i++)
        if (requests[i].waits)
            give_up(&requests[i]);
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        queue_close(&queues[i]);
    uv_run(&loop, UV_RUN_DEFAULT);
    waitlist_fini(&waitlist);
    weir_limiter_free(limiter);
    return uv_loop_close(&loop);
}

TEST(those_behind_move_up_whatever_they_cost_and_the_room_is_given_out_again)
{
    uint64_t seed = 3;
    assert_false(arrive(at_bucket("a", 7, 20, 1))->waits);
    while (request_count < COUNT_OF(requests)) {
        const uint64_t cost = 1 + test_random(&seed) % 3;
        struct request *leaver = &requests[test_random(&seed) % request_count];
        if (leaver->waits)
            give_up(leaver);
        uint64_t units = 1;
        for (const struct request *request = requests; request < requests + request_count; request++) {
            if (request->waits) {
                assert_waits(request, units * HOUR_NS / 7);
                units += request->charges[0].cost;
            }
        }
        assert_int_equal(arrive(at_bucket("a", 7, 20, cost)) != NULL, units + cost <= 21);
    }
}

TEST(a_place_that_another_gateway_holds_is_left_alone)
{
    struct weir_charge charge = at_bucket("a", 1, 9, 1), foreign = charge;
    arrive(charge);
    struct request *first = arrive(charge);
    weir_decide(limiter, &foreign, 1, began);
    const struct request *same_size = arrive(charge);
    weir_decide(limiter, &foreign, 1, began);
    const struct request *larger = arrive(at_bucket("a", 1, 9, 2));
    give_up(first);
    assert_waits(same_size, HOUR_NS);
    assert_waits(larger, 5 * HOUR_NS);
    assert_waits(arrive(charge), 7 * HOUR_NS);
}

TEST(a_request_at_two_buckets_moves_up_as_far_as_the_slower_allows)
{
    const struct weir_charge own = at_bucket("own", 1, 9, 1), shared = at_bucket("shared", 2, 9, 1);
    arrive(own);
    for (int i = 0; i < 4; i++)
        arrive(shared);
    struct request *ahead = arrive(own), *both = arrive_at((struct weir_charge[]){own, shared}, 2);
    give_up(ahead);
    assert_waits(both, 2 * HOUR_NS);
    give_up(&requests[2]);
    assert_waits(both, 3 * HOUR_NS / 2);
    assert_waits(arrive(own), 2 * HOUR_NS);
}

TEST(tenants_take_turns_and_each_keeps_its_own_order)
{
    const struct weir_charge charge = at_bucket("a", 1, 20, 1);
    for (int i = 0; i < 6; i++)
        arrive(charge);
    tenant = 1;
    for (int i = 0; i < 3; i++)
        arrive(charge);
    uv_run(&loop, UV_RUN_NOWAIT);
    const uint64_t hours[] = {1, 3, 5, 7, 8, 2, 4, 6};
    for (size_t i = 0; i < COUNT_OF(hours); i++)
        assert_waits(&requests[1 + i], hours[i] * HOUR_NS);
}

static void refund_displaced(struct waitlist_claim *claim, struct weir_charge *displaced)
{
    (void)claim;
    weir_settle(limiter, displaced, 0, began);
}

static enum claim_result claim_place(struct weir_charge charge)
{
    assert_false(weir_decide(limiter, &charge, 1, began).allowed);
    lock_take(&waitlist.lock);
    const enum claim_result result = waitlist_make_room(
        &waitlist, &(struct waitlist_claim){tenant, &charge, began.steady_ns, refund_displaced});
    lock_release(&waitlist.lock);
    return result;
}

static struct request *arrive_and_claim(struct weir_charge charge)
{
    struct request *request = arrive(charge);
    if (request)
        return request;
    claim_place(charge);
    return arrive(charge);
}

TEST(a_claim_is_only_blocked_while_the_last_place_is_not_listed)
{
    struct weir_charge charge = at_bucket("a", 1, 3, 1), unlisted = charge;
    tenant = 1;
    for (int i = 0; i < 3; i++)
        arrive(charge);
    assert_true(weir_decide(limiter, &unlisted, 1, began).allowed);
    assert_int_equal(claim_place(charge), CLAIM_REFUSED);
    tenant = 2;
    assert_int_equal(claim_place(charge), CLAIM_BLOCKED);

    weir_settle(limiter, &unlisted, 0, began);
    tenant = 1;
    assert_non_null(arrive(charge));
    tenant = 2;
    assert_int_equal(claim_place(charge), CLAIM_GRANTED);
    assert_non_null(arrive(charge));
}

/* The units that wait, after checking that their turns follow one another with no gap and no overlap. */
static uint64_t assert_even_pace(void)
{
    uint64_t units = 0, turns = 0;
    for (const struct request *request = requests; request < requests + request_count; request++) {
        if (!request->waits || request->waiter.entry.displaced)
            continue;
        const uint64_t start = (request->waiter.due_ns - began.steady_ns + HOUR_NS / 2) / HOUR_NS;
        const uint64_t own = ((UINT64_C(1) << request->charges[0].cost) - 1) << (start - 1);
        assert_int_equal(turns & own, 0);
        turns |= own;
        units += request->charges[0].cost;
    }
    assert_int_equal(turns, (UINT64_C(1) << units) - 1);
    return units;
}

TEST(the_pace_stays_even_as_tenants_come_leave_and_displace_each_other)
{
    uint64_t seed = 11;
    arrive(at_bucket("a", 1, 12, 1));
    size_t displaced = 0;
    while (request_count < COUNT_OF(requests)) {
        struct request *leaver = &requests[test_random(&seed) % request_count];
        if (leaver->waits)
            give_up(leaver);
        tenant = test_random(&seed) % 4;
        arrive_and_claim(at_bucket("a", 1, 12, 1 + test_random(&seed) % 3));
        uv_run(&loop, UV_RUN_NOWAIT);
        assert_in_range(assert_even_pace(), 0, 12);
    }
    for (size_t i = 0; i < request_count; i++)
        displaced += requests[i].waiter.entry.displaced;
    assert_true(displaced > 3);
}

#define WITH_QUEUES(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_QUEUES(waiters_leave_by_time_and_then_by_arrival_and_never_early),
        WITH_QUEUES(those_behind_move_up_whatever_they_cost_and_the_room_is_given_out_again),
        WITH_QUEUES(a_place_that_another_gateway_holds_is_left_alone),
        WITH_QUEUES(a_request_at_two_buckets_moves_up_as_far_as_the_slower_allows),
        WITH_QUEUES(tenants_take_turns_and_each_keeps_its_own_order),
        WITH_QUEUES(a_claim_is_only_blocked_while_the_last_place_is_not_listed),
        WITH_QUEUES(the_pace_stays_even_as_tenants_come_leave_and_displace_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
