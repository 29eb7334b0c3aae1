/* A local time here is what a zone's clock shows, counted as Unix time is. */
#include "limiter/calendar.h"

#include <time.h>

#include "base/macros.h"
#include "limiter/budget.h"

#define HOUR_NS (3600 * WEIR_SECOND)
#define DAY_NS (24 * HOUR_NS)

/* `month` counts from January 1970. */
static int64_t month_start_s(int month, unsigned day)
{
    struct tm start = {.tm_year = 70, .tm_mon = month, .tm_mday = (int)MAX(day, 1)};
    struct tm last_day = {.tm_year = 70, .tm_mon = month + 1, .tm_mday = 0};
    const int64_t start_s = timegm(&start);
    return day > 28 ? MIN(start_s, timegm(&last_day)) : start_s;
}

static uint64_t months_end(uint32_t months, unsigned day, uint64_t local_ns)
{
    const time_t seconds = (time_t)(local_ns / WEIR_SECOND);
    struct tm today;
    gmtime_r(&seconds, &today);

    const int month = ((today.tm_year - 70) * 12 + today.tm_mon) / (int)months * (int)months;
    const bool has_begun = day <= 1 || seconds >= month_start_s(month, day);
    return (uint64_t)month_start_s(has_begun ? month + (int)months : month, day) * WEIR_SECOND;
}

static uint64_t local_end(const struct weir_limit *limit, unsigned day, uint64_t local_ns)
{
    if (limit->months)
        return months_end(limit->months, day, local_ns);
    const uint64_t since_monday_ns = limit->period_ns % (7 * DAY_NS) == 0 ? 3 * DAY_NS : 0;
    return local_ns - (local_ns + since_monday_ns) % limit->period_ns + limit->period_ns;
}

uint64_t budget_window_end(const struct weir_limit *limit, uint64_t wall_ns)
{
    return local_end(limit, 1, wall_ns);
}

/* It may wrap around, so that adding it subtracts. */
static uint64_t east_ns(const struct zone_offset *offset)
{
    return (uint64_t)(offset->east_s * (int64_t)WEIR_SECOND);
}

uint64_t calendar_window_end(struct calendar calendar, const struct weir_limit *limit, uint64_t wall_ns)
{
    const struct time_zone *zone = calendar.zone;
    if (!zone || wall_ns < 2 * DAY_NS)
        return local_end(limit, calendar.day, wall_ns);
    const struct zone_offset *offset = &zone->offsets[time_zone_find(zone, (int64_t)(wall_ns / WEIR_SECOND))];
    const uint64_t local_ns = local_end(limit, calendar.day, wall_ns + east_ns(offset));
    uint64_t end_ns = local_ns - east_ns(offset);

    /* A long window ends when the clock first shows that time, or skips it. A short one must not last through
     * the hour that is repeated in autumn. */
    while (limit->period_ns > HOUR_NS && ++offset < zone->offsets + zone->count &&
           offset->from_s <= (int64_t)(end_ns / WEIR_SECOND))
        end_ns = MAX(local_ns - east_ns(offset), (uint64_t)offset->from_s * WEIR_SECOND);
    return end_ns;
}

/* Under half, so that two gateways which disagree for a moment cannot take turns to put the end off. */
uint64_t calendar_align(struct calendar calendar, const struct weir_limit *limit, uint64_t end_ns)
{
    const uint64_t next_ns = calendar_window_end(calendar, limit, end_ns - 1);
    return next_ns - end_ns <= limit->period_ns / 5 * 2 ? next_ns : end_ns;
}

uint64_t calendar_move(const struct weir_limit *limit, uint64_t end_ns, uint64_t from_ns, uint64_t to_ns)
{
    if (budget_window_end(limit, end_ns - 1) == end_ns)
        return budget_window_end(limit, to_ns);
    if (end_ns > to_ns && end_ns - to_ns <= 2 * limit->period_ns)
        return end_ns;
    return to_ns + (end_ns > from_ns ? MIN(end_ns - from_ns, limit->period_ns) : limit->period_ns);
}
