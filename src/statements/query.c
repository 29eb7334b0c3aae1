#include "statements/query.h"

#include <stdio.h>

#include "keys/key.h"
#include "statements/row.h"

enum { NAME_MOST = 255 };

struct reading {
    struct statement_query *query;
    const struct statement_options *options;
    const struct statement_calendar *calendar;
    const char *dashes;
    struct error *error;
};

static bool refuse(const struct reading *reading, const char *name, const char *wanted, const char *value)
{
    return error_set(reading->error, "%s%s must be %s, not \"%.80s\"", reading->dashes, name, wanted, value);
}

static void set_month(struct statement_query *query, uint32_t day)
{
    const unsigned month = day_split(day).month;
    query->first_day = month_first_day(month);
    query->last_day = month_first_day(month + 1) - 1;
}

static bool read_month(const struct reading *reading, const char *text)
{
    char date[32];
    uint32_t day;
    snprintf(date, sizeof date, "%.20s-01", text);
    if (!day_parse(span_of(date), &day))
        return refuse(reading, "month", "a year and a month, such as 2027-01", text);
    set_month(reading->query, day);
    return true;
}

static bool read_cycle(const struct reading *reading, const char *text)
{
    const bool is_last = strcmp(text, "last") == 0;
    if (!is_last && strcmp(text, "current") != 0)
        return refuse(reading, "cycle", "last or current", text);
    if (!reading->options->account)
        return error_set(reading->error, "each account has its own cycle, so %scycle needs %saccount",
                         reading->dashes, reading->dashes);
    const uint32_t *starts = reading->calendar->cycle_starts + !is_last;
    reading->query->first_day = starts[0];
    reading->query->last_day = starts[1] - 1;
    return true;
}

static bool read_dates(const struct reading *reading, const char *from, const char *to)
{
    static const char WANTED[] = "a date, such as 2027-01-31";
    struct statement_query *query = reading->query;
    query->last_day = reading->calendar->today + 1; /* it is that day already in some time zone */
    if (!from)
        return error_set(reading->error, "%sto needs %sfrom", reading->dashes, reading->dashes);
    if (!day_parse(span_of(from), &query->first_day))
        return refuse(reading, "from", WANTED, from);
    if (to && !day_parse(span_of(to), &query->last_day))
        return refuse(reading, "to", WANTED, to);
    if (query->first_day > query->last_day)
        return error_set(reading->error, "%sfrom %s is after %s", reading->dashes, from, to ? to : "today");
    return true;
}

static bool read_period(const struct reading *reading)
{
    const struct statement_options *options = reading->options;
    const char *dashes = reading->dashes;
    const bool has_dates = options->from || options->to;
    if (has_dates + (options->month != NULL) + (options->cycle != NULL) > 1)
        return error_set(reading->error, "give only one of %smonth, %scycle, and %sfrom with %sto", dashes,
                         dashes, dashes, dashes);
    if (options->month)
        return read_month(reading, options->month);
    if (options->cycle)
        return read_cycle(reading, options->cycle);
    if (has_dates)
        return read_dates(reading, options->from, options->to);
    set_month(reading->query, reading->calendar->today);
    return true;
}

static bool read_grouping(const struct reading *reading, const char *text)
{
    static const char *const NAMES[] = {"account", "key", "day", "model"}; /* in the order of BY_... */
    struct span rest = span_of(text);
    do {
        const struct span name = span_trim(span_cut(&rest, ','));
        size_t at = 0;
        while (at < COUNT_OF(NAMES) && !span_equal(name, span_of(NAMES[at])))
            at++;
        if (at == COUNT_OF(NAMES))
            return refuse(reading, "by", "account, key, day or model, or several with commas between", text);
        reading->query->by |= 1U << at;
    } while (rest.len);
    if (reading->query->by & BY_KEY)
        reading->query->by |= BY_ACCOUNT;
    return true;
}

static bool is_caller(struct span name)
{
    uint64_t id;
    return key_id_parse(name, &id) || span_starts(name, SPAN("user:")) ||
           span_starts(name, SPAN("subject:")) || span_equal(name, SPAN(ANONYMOUS_CALLERS));
}

static bool read_filters(const struct reading *reading, const char *account, const char *key)
{
    struct statement_query *query = reading->query;
    query->account = span_of(account);
    query->has_account = account != NULL;
    query->caller = span_of(key);
    if (account && (!*account || query->account.len > NAME_MOST))
        return refuse(reading, "account", "a name of 1 to 255 bytes", account);
    if (key && !is_caller(query->caller)) /* it is not repeated, as it may be a secret */
        return error_set(reading->error,
                         "%skey must be a key's id, which starts with k_, or a name that "
                         "statements give, such as user:ann@login.example.com",
                         reading->dashes);
    return true;
}

bool statement_query_init(struct statement_query *query, const struct statement_options *options,
                          const struct statement_calendar *calendar, const char *dashes, struct error *error)
{
    const struct reading reading = {query, options, calendar, dashes, error};
    uint64_t top = 0;
    if (options->top && (!span_to_u64(span_of(options->top), &top) || top < 1 || top > STATEMENT_TOP_MOST))
        return refuse(&reading, "top", "a number from 1 to 100", options->top);
    *query = (struct statement_query){.top = top, .is_csv = strcmp(options->format, "csv") == 0};
    if (!query->is_csv && strcmp(options->format, "json") != 0)
        return refuse(&reading, "format", "csv or json", options->format);
    return read_filters(&reading, options->account, options->key) && read_period(&reading) &&
           read_grouping(&reading, options->by ? options->by : "account");
}
