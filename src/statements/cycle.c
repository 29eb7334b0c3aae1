#include "statements/cycle.h"

#include "base/time_zone.h"
#include "config/config.h"
#include "limiter/calendar.h"

enum {
    ZONES_APART_DAYS = 2, /* at most */
    TWO_CYCLES_DAYS = 62,
};

static const struct weir_limit MONTHLY = {
    .kind = WEIR_FIXED_WINDOW, .months = 1, .period_ns = NS_PER_S * DAY_S * 30};

/* A clock that is set back to before the change knows nothing of it. */
static bool has_changed(const struct billing_cycle *changed, uint32_t day)
{
    return changed && changed->end_s && day + ZONES_APART_DAYS >= changed->first_day;
}

uint32_t cycle_day(const struct billing_cycle *changed, const struct time_zone *zone, uint64_t wall_ns)
{
    const uint32_t day = day_in_zone(zone, wall_ns);
    if (!has_changed(changed, day))
        return day;
    if (wall_ns / NS_PER_S < changed->end_s)
        return MAX(MIN(day, changed->end_day - 1), changed->first_day);
    return changed->extended_day ? day : MAX(day, changed->end_day);
}

/* ---- The open cycle ---- */

struct account_cycles {
    const struct cycle_source *source;
    struct span account;
    uint64_t now_ns;
    uint32_t today;
    struct calendar calendar;
    struct billing_cycle cycle;
};

static struct calendar calendar_of(const struct config *config, const struct key *record)
{
    const struct time_zone *zone =
        record->time_zone.len ? time_zone_get(record->time_zone, &(struct error){0}) : NULL;
    return (struct calendar){zone ? zone : config->time_zone, MAX(record->billing_day, 1)};
}

static bool discard(void *context, struct span text, struct error *error)
{
    (void)context;
    (void)text;
    (void)error;
    return true;
}

static bool count_requests(const struct account_cycles *cycles, uint32_t first_day, uint32_t end_day,
                           uint64_t *requests, struct error *error)
{
    const struct statement_query query = {first_day, end_day - 1, cycles->account, .has_account = true,
                                          .requests = requests};
    *requests = 0;
    return cycles->source->read(cycles->source->context, &query, discard, NULL, error);
}

/* Ends it with the calendar's first window that ends after both `from_ns` and `day`. */
static void end_after(struct billing_cycle *cycle, struct calendar calendar, uint64_t from_ns, uint32_t day)
{
    do {
        from_ns = calendar_window_end(calendar, &MONTHLY, from_ns);
        cycle->end_s = from_ns / NS_PER_S;
        cycle->end_day = day_in_zone(calendar.zone, from_ns);
    } while (cycle->end_day <= day);
}

static uint64_t extended_end_ns(const struct billing_cycle *cycle, struct calendar calendar)
{
    return calendar_align(calendar, &MONTHLY, cycle->end_s * NS_PER_S);
}

static void open_regular(struct account_cycles *cycles)
{
    const unsigned billing_day = cycles->calendar.day;
    unsigned month = MAX(day_split(cycles->today).month, 2);
    if (cycles->today < month_billing_day(month, billing_day))
        month--;
    cycles->cycle = (struct billing_cycle){.previous_day = month_billing_day(month - 1, billing_day),
                                           .first_day = month_billing_day(month, billing_day)};
    end_after(&cycles->cycle, cycles->calendar, cycles->now_ns, cycles->today);
}

static bool open_after_change(struct account_cycles *cycles, struct error *error)
{
    struct billing_cycle *cycle = &cycles->cycle;
    uint64_t requests = 0;
    if (cycle->extended_day && cycles->today < cycle->extended_day + TWO_CYCLES_DAYS &&
        !count_requests(cycles, cycle->first_day, cycle->end_day, &requests, error))
        return false;
    if (requests > cycle->requests) {
        cycle->end_s = extended_end_ns(cycle, cycles->calendar) / NS_PER_S;
        cycle->end_day = cycle->extended_day;
    }
    while (cycles->today >= cycle->end_day) {
        cycle->previous_day = cycle->first_day;
        cycle->first_day = cycle->end_day;
        end_after(cycle, cycles->calendar, cycle->end_s * NS_PER_S, cycle->first_day);
    }
    return true;
}

static bool read_record(void *context, const struct key *record)
{
    struct account_cycles *cycles = context;
    cycles->calendar = calendar_of(cycles->source->config, record);
    cycles->cycle = record->changed;
    return true;
}

static bool read_open_cycle(struct account_cycles *cycles, const struct cycle_source *source,
                            struct span account, struct error *error)
{
    *cycles =
        (struct account_cycles){source, account, clock_wall_ns(), .calendar = {source->config->time_zone, 1}};
    if (account.len &&
        account_get(source->keys, account, (struct key_visitor){read_record, cycles}, error) == KEY_FAILED)
        return false;
    cycles->today = cycle_day(&cycles->cycle, cycles->calendar.zone, cycles->now_ns);
    if (has_changed(&cycles->cycle, cycles->today))
        return open_after_change(cycles, error);
    open_regular(cycles);
    return true;
}

bool cycle_read_calendar(struct statement_calendar *calendar, const struct cycle_source *source,
                         struct span account, struct error *error)
{
    struct account_cycles cycles;
    if (!read_open_cycle(&cycles, source, account, error))
        return false;
    const struct billing_cycle *cycle = &cycles.cycle;
    *calendar =
        (struct statement_calendar){cycles.today, {cycle->previous_day, cycle->first_day, cycle->end_day}};
    return true;
}

/* ---- Changing it ---- */

/* An account that has had no requests lately has no bills to keep to, so its cycle becomes all zeroes. */
static bool note_requests(struct account_cycles *cycles, struct error *error)
{
    struct billing_cycle *cycle = &cycles->cycle;
    if (!count_requests(cycles, cycle->first_day, cycle->end_day, &cycle->requests, error))
        return false;
    uint64_t lately = cycle->requests;
    const uint32_t since_day =
        MIN(cycle->previous_day, MAX(cycles->today, TWO_CYCLES_DAYS) - TWO_CYCLES_DAYS);
    if (!lately && !count_requests(cycles, since_day, cycle->first_day, &lately, error))
        return false;
    if (!lately)
        *cycle = (struct billing_cycle){0};
    return true;
}

static void carry_over(void *context, struct key *record)
{
    const struct account_cycles *cycles = context;
    const struct calendar calendar = calendar_of(cycles->source->config, record);
    struct billing_cycle cycle = cycles->cycle;
    cycle.extended_day = 0;
    if (cycle.requests) {
        const uint64_t end_ns = extended_end_ns(&cycle, calendar);
        if (end_ns / NS_PER_S != cycle.end_s)
            cycle.extended_day = MAX(day_in_zone(calendar.zone, end_ns), cycle.end_day);
    } else if (cycle.end_s) {
        end_after(&cycle, calendar, cycles->now_ns, cycle.first_day);
    }
    record->changed = cycle;
}

enum key_result cycle_update_account(const struct cycle_source *source, struct span account,
                                     const struct account_fields *fields, json_t **json, struct error *error)
{
    struct account_cycles cycles;
    struct account_fields carrying = *fields;
    carrying.carry_over = carry_over;
    carrying.context = &cycles;
    *json = NULL;
    if ((fields->billing_day || fields->time_zone) &&
        !(read_open_cycle(&cycles, source, account, error) && note_requests(&cycles, error)))
        return KEY_FAILED;
    return account_update(source->keys, source->config, account, &carrying, json, error);
}
