/* Seeded storms on a simulated fleet: bursts, refunds, cancellations, slow gateways, lost and late messages,
 * stalls, crashes, and steps of the store's clock. Whatever happens, what was admitted fits the limits. The
 * fleet denies when it cannot reach the store, as a share is by design not exact.
 *
 * WEIR_SEEDS=N runs more seeds. */
#include "fleet_sim.h"

enum { SEEDS = 24, STEPS = 16000, KEYS = 2, FIRST_KEY = 2, SHARED = FIRST_KEY + KEYS, MOST_PASSES = 1 << 16 };

struct pass {
    uint64_t key, units;
    uint64_t asked_ns, answered_ns;
};

/* Two limits on each key, and one on all of them. */
static struct rationed limits[MOST_LIMITS];
static struct pass passes_made[MOST_PASSES];
static size_t pass_count;
static struct list running;
static uint64_t slowest_ns;
static uint64_t scale; /* of costs and counts: only a large budget is leased up to near its ceiling */

static bool applies(size_t index, uint64_t subject, uint64_t key)
{
    return index == MOST_LIMITS - 1 || key == subject;
}

static void check_concurrency(size_t index, uint64_t key)
{
    uint64_t in_flight = 0;
    LIST_EACH (link, &running)
        in_flight += applies(index, key, CONTAINER_OF(link, struct request, link)->charges[0].subject);
    assert_true(in_flight <= limits[index].limit.count);
}

static void answered(struct request *request)
{
    if (!request->query.verdict.allowed) {
        free(request);
        return;
    }
    list_append(&running, &request->link);
    for (size_t i = 0; i < MOST_LIMITS; i++)
        if (limits[i].limit.kind == WEIR_CONCURRENT)
            check_concurrency(i, request->charges[0].subject);
}

static void finish(struct request *request, bool refunded)
{
    for (size_t i = 0; i < MOST_LIMITS; i++)
        if (refunded || limits[i].limit.kind == WEIR_CONCURRENT)
            sim_settle(request, i, 0);
    if (!refunded) {
        assert_true(pass_count < MOST_PASSES);
        passes_made[pass_count++] = (struct pass){request->charges[0].subject, request->charges[0].cost,
                                                  request->asked_ns, request->answered_ns};
        slowest_ns = MAX(slowest_ns, request->answered_ns - request->asked_ns);
    }
    list_remove(&request->link);
    free(request);
}

static void finish_all(const struct gateway *gateway)
{
    LIST_EACH (link, &running)
        if (!gateway || CONTAINER_OF(link, struct request, link)->gateway == gateway)
            finish(CONTAINER_OF(link, struct request, link), false);
}

static int by_asked(const void *a, const void *b)
{
    const uint64_t left = ((const struct pass *)a)->asked_ns;
    const uint64_t right = ((const struct pass *)b)->asked_ns;
    return (left > right) - (left < right);
}

/* A request counts in a span if it was both asked and answered within it. */
static void check_span(size_t index, uint64_t key, size_t first, uint64_t end_ns)
{
    uint64_t units = 0;
    for (const struct pass *pass = &passes_made[first];
         pass < passes_made + pass_count && pass->asked_ns < end_ns; pass++)
        units += applies(index, key, pass->key) && pass->answered_ns < end_ns ? pass->units : 0;
    assert_in_range(units, 0, limits[index].limit.count);
}

static void check_window(size_t index, uint64_t key, uint64_t clock_error_ns)
{
    const uint64_t period_ns = limits[index].limit.period_ns;
    for (size_t i = 0; i < pass_count; i++) {
        const uint64_t asked_ns = passes_made[i].asked_ns;
        if (i && passes_made[i - 1].asked_ns == asked_ns)
            continue;
        if (limits[index].limit.kind == WEIR_SLIDING_WINDOW)
            check_span(index, key, i, asked_ns + period_ns);
        else if (asked_ns % period_ns >= clock_error_ns)
            check_span(index, key, i, asked_ns - asked_ns % period_ns + period_ns);
    }
}

/* What passes is poured into a bucket like the limit's, with `slack_ns` of refill to spare. */
static void check_bucket(size_t index, uint64_t key, uint64_t size, uint64_t slack_ns)
{
    const struct weir_limit *limit = &limits[index].limit;
    uint64_t level = 0;
    uint64_t before_ns = START;
    for (const struct pass *pass = passes_made; pass < passes_made + pass_count; pass++) {
        if (!applies(index, key, pass->key))
            continue;
        level -= MIN(level, (pass->asked_ns - before_ns) * limit->count);
        level += pass->units * limit->period_ns;
        before_ns = pass->asked_ns;
        assert_in_range(level, 0, size * limit->period_ns + (slack_ns + slowest_ns) * limit->count);
    }
}

static void check_ceilings(void)
{
    uint64_t clock_error_ns = 0;
    for (size_t i = 0; i < sim.gateway_count; i++)
        clock_error_ns = MAX(clock_error_ns, 2 * sim.gateways[i].delay_ns);
    qsort(passes_made, pass_count, sizeof *passes_made, by_asked);

    for (size_t i = 0; i < MOST_LIMITS; i++) {
        const struct weir_limit *limit = &limits[i].limit;
        for (uint64_t key = FIRST_KEY; key < SHARED; key++) {
            if (limit->kind == WEIR_TOKEN_BUCKET)
                check_bucket(i, key, limit->burst, 250 * MS);
            else if (limit->kind == WEIR_LEAKY_BUCKET)
                check_bucket(i, key, limit->queue + 1, clock_error_ns);
            else if (limit->kind != WEIR_CONCURRENT)
                check_window(i, key, clock_error_ns);
        }
    }
}

static void draw_limits(void)
{
    static const char *const names[] = {"a", "b", "all"};
    /* One limit binds; the others mostly do not, or the storm would be a trickle. */
    const size_t binding = below(MOST_LIMITS);
    for (size_t i = 0; i < MOST_LIMITS; i++) {
        const enum weir_kind kind = below(below(4) ? WEIR_LEAKY_BUCKET : WEIR_CONCURRENT + 1);
        const uint64_t seconds = 1 + below(4);
        const uint64_t per_second = scale * (i != binding ? 3000
                                             : below(4)   ? 100 + below(500)
                                                          : 1 + below(16));
        limits[i] =
            (struct rationed){{.name = names[i],
                               .kind = kind,
                               .count = kind == WEIR_CONCURRENT ? 1 + below(30) : per_second * seconds,
                               .period_ns = seconds * SECOND,
                               .burst = per_second * (1 + below(3)),
                               .queue = per_second},
                              SHARED};
    }
}

static void mishap(void)
{
    struct gateway *gateway = &sim.gateways[below(sim.gateway_count)];
    const uint64_t choice = below(8000);
    bool has_calendar = false;
    for (size_t i = 0; i < MOST_LIMITS; i++)
        has_calendar |= limits[i].limit.kind == WEIR_FIXED_WINDOW;

    if (choice < 2) {
        finish_all(gateway);
        gateway_crash(gateway);
        (choice ? gateway_resume : gateway_start)(gateway);
    } else if (choice == 2 || (sim.is_silent && choice < 20)) {
        sim.is_silent = !sim.is_silent;
    } else if (choice == 20 && !has_calendar && sim.store_error_ns == 0 && !sim.is_silent) {
        sim.store_error_ns = below(2) ? (int64_t)HOUR : -(int64_t)HOUR;
        heartbeat(gateway);
        heartbeat(gateway);
    } else if (choice > 7900 && !list_empty(&sim.waiting)) {
        struct request *request = CONTAINER_OF(list_shift(&sim.waiting), struct request, link);
        engine_cancel(request->gateway->engine, &request->query, local_time(request->gateway));
        free(request);
    }
}

static void storm(uint64_t seed)
{
    sim_start(seed, 1 + seed % MOST_GATEWAYS, true);
    sim.answered = answered;
    sim.mishaps = below(2) * below(50);
    for (size_t i = 0; i < sim.gateway_count; i++)
        sim.gateways[i].delay_ns = (below(4) ? 1 : 1 + below(15)) * MS;
    scale = below(4) ? 100 : 1;
    draw_limits();
    list_init(&running);
    pass_count = slowest_ns = 0;

    uint64_t percent = 0;
    for (int step = 0; step < STEPS; step++, sim_run(SIM_STEP)) {
        if (step % 1000 == 0)
            percent = below(3) ? below(100) : below(3);
        if (below(100) < percent) {
            limits[0].subject = limits[1].subject = FIRST_KEY + below(KEYS);
            sim_ask(&sim.gateways[below(sim.gateway_count)], limits, MOST_LIMITS,
                    scale * (below(8) ? 1 : 1 + below(5)));
        }
        LIST_EACH (link, &running)
            if (below(20) == 0)
                finish(CONTAINER_OF(link, struct request, link), below(10) == 0);
        mishap();
    }
    finish_all(NULL);
    check_ceilings();
    for (size_t i = 0; i < sim.gateway_count; i++)
        assert_int_equal(engine_stats(sim.gateways[i].engine).restored, 0);
    sim_end();
}

TEST(no_span_ever_holds_more_than_its_ceiling)
{
    uint64_t seeds = SEEDS;
    uint64_t passed = 0;
    if (getenv("WEIR_SEEDS"))
        assert_true(span_to_u64(span_of(getenv("WEIR_SEEDS")), &seeds));
    for (uint64_t seed = 0; seed < seeds; seed++) {
        storm(seed);
        passed += pass_count;
    }
    assert_true(passed > 500 * seeds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_span_ever_holds_more_than_its_ceiling)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
