#include <stdatomic.h>

#include "usage_rig.h"

enum { WORKERS = 3, EACH = 40000, SECONDS = 200 };

static _Atomic uint64_t clock_ms;
static atomic_uint working;

static void *work(void *recorder)
{
    struct usage_event event = request("k_a", "/");
    for (size_t i = 0; i < EACH; i++) {
        event.wall_ns = (i % (EACH / SECONDS) ? clock_ms : atomic_fetch_add(&clock_ms, 1000)) * NS_PER_MS;
        usage_record(recorder, &event);
    }
    working--;
    return NULL;
}

static void *save(void *unused)
{
    while (working)
        aggregator_save(rig.usage, clock_ms / 1000);
    return unused;
}

TEST(reports_never_count_twice_while_workers_record_and_sheets_are_saved)
{
    pthread_t threads[WORKERS + 1];
    clock_ms = rig.now_ms;
    working = WORKERS;
    for (size_t i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, usage_recorder_new(rig.usage)), 0);
    assert_int_equal(pthread_create(&threads[WORKERS], NULL, save, NULL), 0);
    do {
        rig.now_ms = clock_ms;
        assert_in_range(number_at(report("k_a", HOUR), "totals.admitted"), 0, WORKERS * EACH);
    } while (working);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    rig.now_ms = clock_ms;
    assert_int_equal(number_at(report("k_a", HOUR), "totals.admitted"), WORKERS * EACH);
}

TEST(stopping_saves_what_the_threads_had_not_reached)
{
    struct error error;
    struct usage *usage = usage_new(rig.history, NULL, &error);
    rig.now_ms = clock_wall_ns() / NS_PER_MS;
    rig.recorder = usage_recorder_new(usage);
    record(request("k_a", "/"), EACH);
    usage_free(usage);
    rig.now_ms = clock_wall_ns() / NS_PER_MS;
    assert_int_equal(number_at(report("k_a", HOUR), "totals.admitted"), EACH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(reports_never_count_twice_while_workers_record_and_sheets_are_saved),
        RIG_TEST(stopping_saves_what_the_threads_had_not_reached),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
