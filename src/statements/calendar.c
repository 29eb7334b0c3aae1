#include "statements/calendar.h"

#include "base/clock.h"
#include "base/macros.h"

struct month_day day_split(uint32_t day)
{
    const time_t unix_s = (time_t)day * DAY_S;
    struct tm date;
    gmtime_r(&unix_s, &date);
    return (struct month_day){(unsigned)((date.tm_year - 70) * 12 + date.tm_mon), (unsigned)date.tm_mday};
}

uint32_t month_first_day(unsigned month)
{
    struct tm date = {.tm_year = 70 + (int)(month / 12), .tm_mon = (int)(month % 12), .tm_mday = 1};
    return (uint32_t)(timegm(&date) / DAY_S);
}

uint32_t month_billing_day(unsigned month, unsigned billing_day)
{
    return MIN(month_first_day(month) + billing_day, month_first_day(month + 1)) - 1;
}

static bool read_part(struct span *rest, size_t digits, uint64_t least, uint64_t most, uint64_t *value)
{
    const struct span part = span_cut(rest, '-');
    return part.len == digits && span_to_u64(part, value) && *value >= least && *value <= most;
}

bool day_parse(struct span text, uint32_t *day)
{
    uint64_t year, month, day_of_month;
    if (text.len != strlen("2027-01-31") || !read_part(&text, 4, 1970, 2199, &year) ||
        !read_part(&text, 2, 1, 12, &month) || !read_part(&text, 2, 1, 31, &day_of_month))
        return false;
    const unsigned months = (unsigned)((year - 1970) * 12 + month - 1);
    *day = month_first_day(months) + (uint32_t)day_of_month - 1;
    return *day < month_first_day(months + 1);
}
