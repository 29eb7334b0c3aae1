/* What counting usage costs, by itself: bench_usage FOLDER KEYS PER_SECOND SECONDS REFUSE PAUSE
 *
 * Records requests from keys chosen at random, on a simulated clock that skips PAUSE seconds after each, and
 * does on one thread all that the gateway's threads would. Prints the processor time per request and the time
 * that reports then take, as JSON. */
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "keys/key.h"
#include "tool.h"
#include "usage/aggregator.h"
#include "usage/report.h"
#include "usage/sqlite/history.h"

enum { TICKS_PER_S = 20, WEEK_S = 7 * 24 * 3600 };

static void record_tick(struct usage_recorder *recorder, uint64_t wall_ns, size_t count, uint64_t keys,
                        bool refuse)
{
    static uint64_t serial;
    char id[KEY_ID_LEN + 1];
    const struct usage_charge refusal = {.budget = "hour",
                                         .cost = 1,
                                         .lapse_s = 3600,
                                         .spent_permille = 1000,
                                         .refused = true,
                                         .by_all_traffic = true};
    const struct usage_event event = {.wall_ns = wall_ns,
                                      .outcome = refuse ? USAGE_REFUSED : USAGE_ADMITTED,
                                      .cost = !refuse,
                                      .caller_kind = USAGE_KEY,
                                      .caller = {id, KEY_ID_LEN},
                                      .method = SPAN("GET"),
                                      .path = SPAN("/v2/projects/4711/deployments"),
                                      .query = SPAN("state=live"),
                                      .user_agent = SPAN("deploy-bot/1.9"),
                                      .spent_permille = 1,
                                      .spent_reset_s = 3600,
                                      .charges = &refusal,
                                      .charge_count = refuse,
                                      .limit = refuse ? SPAN("hour") : SPAN(""),
                                      .retry_after_s = refuse ? 3600 : 0};
    while (count--) {
        key_id_format(1 + (hash_pair(serial++, 1) >> 32) % keys, id);
        usage_record(recorder, &event);
    }
}

static double report_ms(struct usage *usage, struct span caller, uint64_t now_s)
{
    struct error error;
    const uint64_t start_ns = clock_monotonic_ns();
    json_t *report =
        usage_report(usage, &(struct usage_query){caller, true, now_s - WEEK_S, now_s + 1, now_s, 0}, &error);
    if (!report)
        errx(1, "%s", error.text);
    json_decref(report);
    return (double)(clock_monotonic_ns() - start_ns) / NS_PER_MS;
}

/* What a key's verdict reads: a week for its budgets, 15 minutes of refusals, its limit's hour, and a minute.
 */
static double verdict_ms(struct usage *usage, struct span caller, uint64_t now_s)
{
    static const uint64_t SECONDS[] = {WEEK_S, 900, 3600, 55};
    const uint64_t start_ns = clock_monotonic_ns();
    for (size_t i = 0; i < COUNT_OF(SECONDS); i++) {
        const struct usage_query query = {caller,    true,  now_s - SECONDS[i],
                                          now_s + 1, now_s, SECONDS[i] > 60 ? 60 : 0};
        struct usage_sum sum;
        struct error error;
        if (!usage_sum_init(&sum, usage, &query, ~0U, &error))
            errx(1, "%s", error.text);
        usage_sum_fini(&sum);
    }
    return (double)(clock_monotonic_ns() - start_ns) / NS_PER_MS;
}

int main(int argc, char **argv)
{
    if (argc != 7)
        errx(2, "usage: bench_usage FOLDER KEYS PER_SECOND SECONDS REFUSE PAUSE");
    const uint64_t keys = number_argument(argv[2], 1, 10000000);
    const size_t per_tick = number_argument(argv[3], TICKS_PER_S, 10000000) / TICKS_PER_S;
    const size_t ticks = number_argument(argv[4], 1, WEEK_S) * TICKS_PER_S;
    const bool refuse = number_argument(argv[5], 0, 1);
    const uint64_t pause_ns = number_argument(argv[6], 0, WEEK_S) * NS_PER_S;

    struct error error;
    struct history *history = sqlite_history_new(argv[1], true, &error);
    struct log *log = history ? log_new("/dev/null", &error) : NULL;
    struct usage *usage = log ? aggregator_new(history, NULL, &error) : NULL;
    if (!usage)
        errx(1, "%s", error.text);
    usage_log_to(usage, log, NULL);
    struct usage_recorder *recorder = usage_recorder_new(usage);

    uint64_t wall_ns = clock_wall_ns();
    for (size_t tick = 0; tick < ticks; tick++) {
        wall_ns += NS_PER_S / TICKS_PER_S + (tick % TICKS_PER_S ? 0 : pause_ns);
        record_tick(recorder, wall_ns, per_tick, keys, refuse);
        aggregator_count(usage, wall_ns / NS_PER_S);
        if (!aggregator_save(usage, wall_ns / NS_PER_S))
            return 1;
    }
    const double cost_us = (double)clock() * 1e6 / CLOCKS_PER_SEC / (double)(ticks * per_tick);
    const uint64_t now_s = wall_ns / NS_PER_S;
    const struct span key = SPAN("k_0000000000000001");
    printf("{\"CPU us/request\": %.3f, \"gateway's week, ms\": %.1f, \"key's week, ms\": %.1f, "
           "\"key's verdict from a week, ms\": %.1f}\n",
           cost_us, report_ms(usage, SPAN(""), now_s), report_ms(usage, key, now_s),
           verdict_ms(usage, key, now_s));
    aggregator_free(usage, now_s);
    log_free(log);
    sqlite_history_free(history);
    return 0;
}
