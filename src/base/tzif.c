/* The C library reads these files too, but only for the one zone that TZ names for the whole process. */
#include "base/tzif.h"

#include <stdlib.h>
#include <time.h>

enum { HOUR_S = 3600, DAY_S = 24 * HOUR_S, MOST_EAST_S = 26 * HOUR_S };
enum { HEADER_BYTES = 44, TYPE_BYTES = 6, FIRST_YEAR = 1970, LAST_YEAR = 2200 };

/* Section 3.1, in its order. */
enum { UT_FLAGS, STANDARD_FLAGS, LEAPS, TIMES, TYPES, CHARS, COUNTS };

static uint64_t big_endian(const char *bytes, size_t len)
{
    uint64_t value = 0;
    for (size_t at = 0; at < len; at++)
        value = value << 8 | (uint8_t)bytes[at];
    return value;
}

/* Takes a header and its data from `rest`. Returns the data, or NULL. */
static const char *take_block(struct span *rest, size_t time_bytes, uint64_t counts[COUNTS])
{
    if (rest->len < HEADER_BYTES || !span_equal(span_take(*rest, 4), SPAN("TZif")) || rest->ptr[4] < '2')
        return NULL;
    for (size_t at = 0; at < COUNTS; at++)
        counts[at] = big_endian(rest->ptr + 20 + 4 * at, 4);
    const uint64_t len = counts[TIMES] * (time_bytes + 1) + counts[TYPES] * TYPE_BYTES + counts[CHARS] +
                         counts[LEAPS] * (time_bytes + 4) + counts[STANDARD_FLAGS] + counts[UT_FLAGS];
    if (len > rest->len - HEADER_BYTES || counts[TYPES] == 0)
        return NULL;
    const char *data = rest->ptr + HEADER_BYTES;
    *rest = span_skip(*rest, HEADER_BYTES + len);
    return data;
}

static void add_offset(struct time_zone *zone, int64_t from_s, int32_t east_s)
{
    if (zone->count == 0 || from_s > zone->offsets[zone->count - 1].from_s)
        zone->offsets[zone->count++] = (struct zone_offset){from_s, east_s};
}

static bool read_transitions(struct time_zone *zone, const char *times, const uint64_t counts[COUNTS])
{
    const char *kinds = times + 8 * counts[TIMES], *types = kinds + counts[TIMES];
    for (size_t at = 0; at <= counts[TIMES]; at++) {
        const size_t type = at ? (uint8_t)kinds[at - 1] : 0;
        if (type >= counts[TYPES])
            return false;
        const int32_t east_s = (int32_t)big_endian(types + type * TYPE_BYTES, 4);
        if (east_s < -MOST_EAST_S || east_s > MOST_EAST_S)
            return false;
        add_offset(zone, at ? (int64_t)big_endian(times + 8 * (at - 1), 8) : INT64_MIN, east_s);
    }
    return true;
}

/* The footer (section 3.3) is the rule for later years, as in "EET-2EEST,M3.5.0/3,M10.5.0/4". */

struct yearly_change {
    int month, week, weekday; /* week 5 is the last */
    int time_s;
};

static bool take_char(struct span *rest, char c)
{
    const bool found = rest->len && *rest->ptr == c;
    *rest = span_skip(*rest, found);
    return found;
}

static int take_number(struct span *rest)
{
    int number = 0;
    for (int digits = 0; digits < 3 && rest->len && ascii_digit(*rest->ptr); digits++) {
        number = number * 10 + (*rest->ptr - '0');
        *rest = span_skip(*rest, 1);
    }
    return number;
}

static int take_time_s(struct span *rest)
{
    const int sign = take_char(rest, '-') ? -1 : 1;
    take_char(rest, '+');
    int seconds = take_number(rest) * HOUR_S;
    for (int unit_s = 60; unit_s && take_char(rest, ':'); unit_s /= 60)
        seconds += take_number(rest) * unit_s;
    return sign * seconds;
}

static void skip_name(struct span *rest)
{
    if (take_char(rest, '<'))
        span_cut(rest, '>');
    while (rest->len && ascii_lower(*rest->ptr) >= 'a' && ascii_lower(*rest->ptr) <= 'z')
        *rest = span_skip(*rest, 1);
}

static bool take_change(struct span *rest, struct yearly_change *change)
{
    if (!take_char(rest, ',') || !take_char(rest, 'M'))
        return false;
    change->month = take_number(rest);
    change->week = take_char(rest, '.') ? take_number(rest) : 0;
    change->weekday = take_char(rest, '.') ? take_number(rest) : 7;
    change->time_s = take_char(rest, '/') ? take_time_s(rest) : 2 * HOUR_S;
    return change->month >= 1 && change->month <= 12 && change->week >= 1 && change->week <= 5 &&
           change->weekday < 7;
}

static int64_t change_at_s(const struct yearly_change *change, int year, int east_before_s)
{
    struct tm first = {.tm_year = year - 1900, .tm_mon = change->month - 1, .tm_mday = 1};
    struct tm next = {.tm_year = year - 1900, .tm_mon = change->month, .tm_mday = 1};
    int64_t day_s = timegm(&first);
    day_s += (int64_t)((change->weekday - first.tm_wday + 7) % 7 + 7 * (change->week - 1)) * DAY_S;
    if (day_s >= timegm(&next))
        day_s -= (int64_t)7 * DAY_S;
    return day_s + change->time_s - east_before_s;
}

/* Without a rule by month and weekday, which is the only kind in use, the last offset stands. */
static void follow_footer(struct time_zone *zone, struct span rest)
{
    int east_s[2]; /* in standard time, and in summer */
    struct yearly_change changes[2];
    take_char(&rest, '\n');
    skip_name(&rest);
    east_s[0] = -take_time_s(&rest);
    skip_name(&rest);
    east_s[1] = rest.len && *rest.ptr != ',' ? -take_time_s(&rest) : east_s[0] + HOUR_S;
    if (abs(east_s[0]) > MOST_EAST_S || abs(east_s[1]) > MOST_EAST_S || !take_change(&rest, &changes[0]) ||
        !take_change(&rest, &changes[1]))
        return;
    const size_t first = changes[0].month > changes[1].month;
    for (int year = FIRST_YEAR; year < LAST_YEAR; year++) {
        add_offset(zone, change_at_s(&changes[first], year, east_s[first]), east_s[!first]);
        add_offset(zone, change_at_s(&changes[!first], year, east_s[!first]), east_s[first]);
    }
}

struct time_zone *tzif_parse(struct span file)
{
    uint64_t counts[COUNTS];
    const char *data = take_block(&file, 4, counts) ? take_block(&file, 8, counts) : NULL;
    if (!data)
        return NULL;
    const size_t room = 1 + counts[TIMES] + (size_t)2 * (LAST_YEAR - FIRST_YEAR);
    struct time_zone *zone = calloc(1, sizeof *zone + room * sizeof *zone->offsets);
    if (!zone || !read_transitions(zone, data, counts)) {
        free(zone);
        return NULL;
    }
    follow_footer(zone, file);
    return zone;
}
