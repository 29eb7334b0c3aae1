/* Calendars, against the C library's own reading of tzdata and a model that walks the clock. */
#include <stdlib.h>
#include <time.h>

#include "base/time_zone.h"
#include "limiter/snapshot.h"
#include "limiter/table.h"
#include "unit.h"

enum { STEP_S = 900, DAY_S = 86400, COUNT = 5 };

/* Among them: changes at midnight, of half an hour, in Ramadan, with winter as the exception, and a lost day.
 */
static const char *const ZONES[] = {"UTC",
                                    "Europe/Kyiv",
                                    "America/New_York",
                                    "America/Havana",
                                    "Asia/Beirut",
                                    "America/Santiago",
                                    "Asia/Kathmandu",
                                    "Europe/Dublin",
                                    "America/Nuuk",
                                    "Africa/Casablanca",
                                    "Australia/Lord_Howe",
                                    "Pacific/Apia",
                                    "Pacific/Kiritimati",
                                    "Pacific/Pago_Pago"};

static const struct weir_limit MONTH = {"month", WEIR_FIXED_WINDOW, 1, COUNT,
                                        .period_ns = WEIR_SECOND * 30 * DAY_S};
static const struct weir_limit DAY = {"day", WEIR_FIXED_WINDOW, 0, COUNT, .period_ns = WEIR_SECOND * DAY_S};

static unsigned seed = 18;

static unsigned pick(unsigned below)
{
    return (unsigned)rand_r(&seed) % below;
}

/* It becomes the C library's zone too. */
static struct calendar use(const char *zone, unsigned day)
{
    setenv("TZ", zone, 1);
    tzset();
    const struct calendar calendar = {time_zone_get(span_of(zone), &(struct error){0}), day};
    assert_non_null(calendar.zone);
    return calendar;
}

static struct calendar use_any(void)
{
    return use(ZONES[pick(COUNT_OF(ZONES))], pick(3) ? 28 + pick(4) : 1 + pick(31));
}

/* The number of the billing cycle, or with day 0, of the date. */
static int model_period(time_t at_s, unsigned day)
{
    static const int LENGTHS[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    struct tm local;
    localtime_r(&at_s, &local);
    const int year = local.tm_year + 1900;
    const bool leaps = year % 4 == 0 && (year % 100 || year % 400 == 0);
    const int length = LENGTHS[local.tm_mon] + (local.tm_mon == 1 && leaps);
    if (day == 0)
        return year * 400 + local.tm_yday;
    return year * 12 + local.tm_mon - (local.tm_mday < MIN((int)day, length));
}

static uint64_t model_end_s(time_t at_s, unsigned day)
{
    const int period = model_period(at_s, day);
    at_s -= at_s % STEP_S;
    while (model_period(at_s + DAY_S / 2, day) <= period)
        at_s += DAY_S / 2;
    while (model_period(at_s, day) <= period)
        at_s += STEP_S;
    return (uint64_t)at_s;
}

TEST(windows_end_when_the_zones_clock_says)
{
    /* 2011, when Samoa lost a day; 2027; 2037, where the files' tables end; and 2099, before a year that does
     * not leap. */
    static const uint64_t STARTS_S[] = {1293840000, 1798761600, 2114380800, 4070908800};
    for (size_t round = 0; round < COUNT_OF(ZONES) * COUNT_OF(STARTS_S) * 5; round++) {
        const unsigned day = round % 5 ? 27 + round % 5 : 0;
        const struct calendar calendar = use(ZONES[round / 5 % COUNT_OF(ZONES)], day);
        const uint64_t start_s = STARTS_S[round / 5 / COUNT_OF(ZONES)];
        for (uint64_t at_s = start_s; at_s < start_s + (uint64_t)DAY_S * (day ? 800 : 370);) {
            const uint64_t end_s = model_end_s((time_t)at_s, day);
            const uint64_t within_s[] = {at_s, at_s + (end_s - at_s) * pick(1000) / 1000, end_s - 1};
            for (size_t i = 0; i < COUNT_OF(within_s); i++)
                assert_int_equal(
                    calendar_window_end(calendar, day ? &MONTH : &DAY, within_s[i] * WEIR_SECOND),
                    end_s * WEIR_SECOND);
            at_s = end_s;
        }
    }
}

TEST(a_minute_stays_a_minute_while_the_clocks_go_back)
{
    const struct weir_limit minute = {.period_ns = 60 * WEIR_SECOND};
    const uint64_t change_ns = 1824944400 * WEIR_SECOND; /* 2027-10-31T01:00:00Z */
    assert_int_equal(calendar_window_end(use("Europe/Kyiv", 1), &minute, change_ns - 1), change_ns);
}

static struct weir_outcome spend(struct weir_limiter *limiter, struct weir_limit limit,
                                 struct calendar calendar, uint64_t subject, uint64_t at_s)
{
    const struct weir_rule *rule = rules_vary(&limiter->rules, weir_rule(limiter, &limit),
                                              (struct rule_variation){.calendar = calendar});
    struct weir_charge charge = {rule, subject, .cost = 1};
    weir_decide(limiter, &charge, 1, (struct weir_time){at_s * WEIR_SECOND, at_s * WEIR_SECOND});
    return charge.outcome;
}

static struct weir_limiter *restart(struct weir_limiter *limiter, uint64_t at_s)
{
    struct buf saved = {0};
    struct snapshot snapshot = {.limiter = limiter, .out = &saved};
    snapshot_add_subject(&snapshot, 7);
    weir_limiter_free(limiter);
    struct snapshot_loader *loader = calloc(1, sizeof *loader);
    limiter = loader->limiter = weir_limiter_new(NULL);
    loader->now = loader->saved = (struct weir_time){at_s * WEIR_SECOND, at_s * WEIR_SECOND};
    assert_true(snapshot_load(loader, buf_span(&saved)));
    free(loader);
    buf_fini(&saved);
    return limiter;
}

TEST(no_change_of_day_zone_or_plan_refills_early)
{
    struct weir_limiter *limiter = weir_limiter_new(NULL);
    struct weir_limit limit = MONTH;
    struct calendar calendar = use_any();
    uint64_t end_s = 0, used = 0;
    for (uint64_t at_s = 1798761600; at_s < 4200000000; at_s += 1 + pick(6 * DAY_S)) {
        if (pick(20) == 0)
            calendar = use_any();
        if (pick(20) == 0)
            limit.count = 1 + pick(12);
        if (pick(50) == 0)
            limiter = restart(limiter, at_s);
        if (at_s >= end_s) {
            used = 0;
            end_s = model_end_s((time_t)at_s, calendar.day);
        } else if (model_end_s((time_t)end_s - 1, calendar.day) - end_s <= (uint64_t)12 * DAY_S) {
            end_s = model_end_s((time_t)end_s - 1, calendar.day);
        }
        const struct weir_outcome outcome = spend(limiter, limit, calendar, 7, at_s);
        assert_int_equal(outcome.refused, used >= limit.count);
        used += !outcome.refused;
        assert_int_equal(outcome.remaining, limit.count - MIN(used, limit.count));
        assert_int_equal(outcome.reset_ns, (end_s - at_s) * WEIR_SECOND);
    }
    weir_limiter_free(limiter);
}

TEST(a_million_accounts_take_one_rule)
{
    struct weir_limiter *limiter = weir_limiter_new(NULL);
    struct calendar calendars[COUNT_OF(ZONES) * 31];
    for (size_t at = 0; at < COUNT_OF(calendars); at++)
        calendars[at] = use(ZONES[at / 31], 1 + at % 31);
    for (uint64_t account = 0; account < 1000000; account++) {
        const uint64_t subject = weir_subject(limiter, &account, sizeof account);
        assert_false(
            spend(limiter, MONTH, calendars[account % COUNT_OF(calendars)], subject, 1798761600).refused);
    }
    assert_int_equal(limiter->rules.count, 1);
    weir_limiter_free(limiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(windows_end_when_the_zones_clock_says),
        cmocka_unit_test(a_minute_stays_a_minute_while_the_clocks_go_back),
        cmocka_unit_test(no_change_of_day_zone_or_plan_refills_early),
        cmocka_unit_test(a_million_accounts_take_one_rule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
