#include "cli/top_view.h"

#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "cli/print.h"

enum {
    BAR_WIDTH = 10,
    COUNT_WIDTH = 9,
    LIST_MOST = 10,
    FIXED_ROWS = 13, /* the summary, and a gap and a heading for each of five lists */
};

static long long count_at(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

/* Of an amount in a budget's own unit, which for money has a fraction. */
static double amount_at(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

/* With all of its decimals under 1, and otherwise with two at most. */
static void put_amount(struct screen *screen, enum style style, int width, const json_t *budget,
                       const char *name)
{
    const double amount = amount_at(budget, name);
    int decimals = 0;
    if (json_is_real(json_object_get(budget, name)))
        decimals = amount > 0 && amount < 1 ? 6 : 2;
    screen_put(screen, style, width, "%.*f", decimals, amount);
}

/* What a budget counts, if that is tokens or money; or "". */
static const char *metered_unit(const json_t *budget)
{
    const char *unit = text_at(budget, "counts");
    return strcmp(unit, "cost") == 0 || strcmp(unit, "requests") == 0 ? "" : unit;
}

static long long requests(const json_t *counts)
{
    return count_at(counts, "admitted") + count_at(counts, "refused") + count_at(counts, "rejected");
}

static int percent(double part, double whole)
{
    return whole > 0 ? (int)MAX(0, MIN(100, 100 * part / whole)) : 0;
}

/* The key's name, if the report knows it. */
static const char *caller_name(const json_t *report, const char *caller)
{
    size_t i;
    const json_t *entry;
    json_array_foreach (json_object_get(report, "callers"), i, entry) {
        const char *name = text_at(json_object_get(entry, "key"), "name");
        if (*name && strcmp(text_at(entry, "caller"), caller) == 0)
            return name;
    }
    return caller;
}

/* Leaves room for what follows it on the line. */
static void put_name(struct screen *screen, const char *name)
{
    const int most = MAX(12, screen->width / 3);
    screen_put(screen, STYLE_BOLD, screen_columns(span_of(name)) > most ? most : 0, "%s", name);
}

/* Each column shows the busiest second of its steps, in red if any of them refused. */
static void put_peaks(struct screen *screen, const json_t *usage)
{
    static const char *const LEVELS[] = {"·", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const json_t *series = json_object_get(usage, "series");
    const long long highest = count_at(json_object_get(usage, "totals"), "peak");
    const size_t room = (size_t)MAX(1, screen->width - screen->column);
    const size_t steps = divide_up(json_array_size(series), room);
    for (size_t first = 0; first < json_array_size(series); first += steps) {
        long long peak = 0, refused = 0;
        for (size_t i = first; i < first + steps; i++) {
            peak = MAX(peak, count_at(json_array_get(series, i), "peak"));
            refused += count_at(json_array_get(series, i), "refused");
        }
        if (peak > 0)
            screen_put(screen, refused ? STYLE_BAD : STYLE_GOOD, 0, "%s",
                       LEVELS[1 + percent((double)peak, (double)highest) * 7 / 100]);
        else
            screen_put(screen, STYLE_DIM, 0, "%s", LEVELS[0]);
    }
}

static void draw_summary(struct screen *screen, const json_t *report, const char *range)
{
    const json_t *usage = json_object_get(report, "usage"), *totals = json_object_get(usage, "totals");
    const json_t *key = json_object_get(report, "key");
    screen_put(screen, STYLE_BOLD, 0, "Rate limit usage, last %s  %s", range, text_at(report, "caller"));
    put_name(screen, text_at(key, "name"));
    if (json_is_object(key))
        screen_put(screen, STYLE_DIM, 0, "  %s, %s, %s", text_at(key, "id"), text_at(key, "tier"),
                   text_at(key, "status"));
    screen_end_line(screen);
    const long long refused = count_at(totals, "refused");
    screen_put(screen, STYLE_PLAIN, 0, "%lld requests, ", requests(totals));
    screen_put(screen, refused ? STYLE_BAD : STYLE_PLAIN, 0, "%lld refused", refused);
    screen_put(screen, STYLE_PLAIN, 0, ", %lld units spent, peak %lld/s", count_at(totals, "units"),
               count_at(totals, "peak"));
    screen_end_line(screen);
    put_peaks(screen, usage);
    screen_end_line(screen);
}

/* The first column takes what `rest` leaves. Returns its width. */
static int begin_list(struct screen *screen, const char *title, int rest)
{
    const int width = MAX(12, screen->width - rest);
    screen_end_line(screen);
    screen_put(screen, STYLE_DIM, width, "%s", title);
    return width;
}

static bool is_state(const json_t *object, const char *state)
{
    return strcmp(text_at(object, "state"), state) == 0;
}

/* For a verdict or a gauge. */
static enum style style_of(const json_t *object)
{
    if (count_at(object, "retry_after") > 0)
        return STYLE_BAD;
    return is_state(object, "near") ? STYLE_WARN : STYLE_GOOD;
}

/* Whether its cost is more than the whole limit, so that no wait is long enough. */
static bool never_fits(const json_t *gauge)
{
    size_t i;
    const json_t *remedy;
    json_array_foreach (json_object_get(gauge, "remedies"), i, remedy)
        if (span_equal(span_of(json_string_value(remedy)), SPAN("wait")))
            return false;
    return count_at(gauge, "retry_after") > 0;
}

/* To two figures or so, and never short. */
static void add_rough_duration(struct buf *text, long long seconds)
{
    uint64_t unit = 1;
    if (seconds >= 120)
        unit = seconds < 7200 ? 60 : 3600;
    duration_format(text, divide_up((uint64_t)MAX(seconds, 1), unit) * unit * NS_PER_S);
}

enum { NAME_WIDTH = 10, PERCENT_WIDTH = 5, OUTLOOK_WIDTH = 10, WAIT_WIDTH = 7 };
enum { GAUGE_WIDTH = NAME_WIDTH + 2 + BAR_WIDTH + PERCENT_WIDTH + OUTLOOK_WIDTH + WAIT_WIDTH };

/* Begins a list whose rows have a name, a gauge and two counts. Returns the width of the name. */
static int begin_gauges(struct screen *screen, const char *title, const char *first, const char *second)
{
    const int width = begin_list(screen, title, GAUGE_WIDTH + 2 * COUNT_WIDTH);
    screen_put(screen, STYLE_DIM, NAME_WIDTH + 1, " LIMIT");
    screen_put(screen, STYLE_DIM, 1 + BAR_WIDTH + PERCENT_WIDTH, " SPENT");
    screen_put(screen, STYLE_DIM, -OUTLOOK_WIDTH, "RUNS OUT");
    screen_put(screen, STYLE_DIM, -WAIT_WIDTH, "WAIT");
    screen_put(screen, STYLE_DIM, 0, "%*s%*s", COUNT_WIDTH, first, COUNT_WIDTH, second);
    screen_end_line(screen);
    return width;
}

static bool has_overage(const json_t *gauge)
{
    return json_number_value(json_object_get(gauge, "overage")) > 0;
}

static void put_outlook(struct screen *screen, enum style style, const json_t *gauge)
{
    struct buf text = {0}, wait = {0};
    if (json_is_true(json_object_get(gauge, "shadow"))) {
        buf_add(&text, SPAN("in shadow"));
    } else if (count_at(gauge, "retry_after") > 0) {
        buf_add(&text, is_state(gauge, "banned") ? SPAN("banned") : SPAN("now"));
        if (never_fits(gauge))
            buf_add(&wait, SPAN("never"));
        else
            add_rough_duration(&wait, count_at(gauge, "retry_after"));
    } else if (has_overage(gauge)) {
        buf_add(&text, SPAN("overage"));
    } else if (json_is_integer(json_object_get(gauge, "exhausted_in"))) {
        buf_add(&text, SPAN("in "));
        add_rough_duration(&text, count_at(gauge, "exhausted_in"));
    }
    screen_put(screen, style, -OUTLOOK_WIDTH, "%s", text.len ? buf_text(&text) : "-");
    screen_put(screen, style, -WAIT_WIDTH, "%s", wait.len ? buf_text(&wait) : "-");
    buf_fini(&text);
    buf_fini(&wait);
}

static void put_gauge(struct screen *screen, const json_t *gauge)
{
    const int spent = (int)(100 * json_number_value(json_object_get(gauge, "spent")) + 1e-9);
    const enum style style = style_of(gauge);
    screen_put(screen, STYLE_PLAIN, NAME_WIDTH + 1, " %s", text_at(gauge, "name"));
    screen_put(screen, STYLE_PLAIN, 1, " ");
    for (int i = 0; i < BAR_WIDTH; i++) {
        const bool filled = i < (spent * BAR_WIDTH + 50) / 100;
        screen_put(screen, filled ? style : STYLE_DIM, 0, "%s", filled ? "█" : "░");
    }
    screen_put(screen, style, -PERCENT_WIDTH, "%d%%", spent);
    put_outlook(screen, style, gauge);
}

static const json_t *gauges_of(const json_t *entry)
{
    return json_object_get(json_object_get(entry, "verdict"), "limits");
}

/* "revoked" or "expired" for a key that gets 401; otherwise NULL. */
static const char *ending_of(const json_t *entry)
{
    const char *status = text_at(json_object_get(entry, "key"), "status");
    return *status && strcmp(status, "active") != 0 ? status : NULL;
}

static void draw_ranking(struct screen *screen, const json_t *report, int most, int chosen)
{
    const json_t *callers = json_object_get(report, "callers");
    const int width = begin_gauges(screen, "NEAREST TO A LIMIT", "UNITS/S", "429/MIN");
    const int first = MAX(0, chosen - most + 1);
    for (int i = first; i < MIN(first + most, (int)json_array_size(callers)); i++) {
        const json_t *entry = json_array_get(callers, (size_t)i);
        const long long refused = count_at(json_object_get(entry, "last_minute"), "refused");
        screen_put(screen, i == chosen ? STYLE_CHOSEN : STYLE_PLAIN, width, "%s%s", i == chosen ? "> " : "",
                   caller_name(report, text_at(entry, "caller")));
        if (ending_of(entry))
            screen_put(screen, STYLE_DIM, GAUGE_WIDTH, " %s", ending_of(entry));
        else if (json_object_get(json_object_get(entry, "verdict"), "ban"))
            screen_put(screen, STYLE_BAD, GAUGE_WIDTH, " banned by hand");
        else
            put_gauge(screen, json_array_get(gauges_of(entry), 0));
        screen_put(screen, STYLE_PLAIN, -COUNT_WIDTH, "%.1f",
                   json_number_value(json_object_get(entry, "pace")));
        screen_put(screen, refused ? STYLE_BAD : STYLE_DIM, -COUNT_WIDTH, "%lld", refused);
        screen_end_line(screen);
    }
}

static void draw_finding(struct screen *screen, const json_t *verdict, const json_t *lead)
{
    const enum style style = style_of(verdict);
    if (json_object_get(verdict, "ban"))
        screen_put(screen, style, 0, "Banned by hand, as %s: retry in %lld s",
                   text_at(json_object_get(verdict, "ban"), "subject"), count_at(verdict, "retry_after"));
    else if (is_state(verdict, "ok"))
        screen_put(screen, style, 0, "%s",
                   json_array_size(json_object_get(verdict, "refusals")) ? "Passes now"
                                                                         : "Within its limits");
    else if (is_state(verdict, "near"))
        screen_put(screen, style, 0, "%s the limit %s", has_overage(lead) ? "Past" : "Near",
                   text_at(lead, "name"));
    else if (never_fits(lead))
        screen_put(screen, style, 0, "Refused by the limit %s, however long it waits", text_at(lead, "name"));
    else
        screen_put(screen, style, 0, "%s the limit %s: retry in %lld s",
                   is_state(verdict, "banned") ? "Banned under" : "Refused by", text_at(lead, "name"),
                   count_at(verdict, "retry_after"));
    if (is_state(verdict, "refused") && (count_at(lead, "cost") > 1 || *metered_unit(lead))) {
        screen_put(screen, style, 0, ", at a cost of ");
        put_amount(screen, style, 0, lead, "cost");
    }
    screen_end_line(screen);
}

static void draw_refusal_counts(struct screen *screen, const json_t *counts)
{
    size_t i;
    const json_t *count;
    json_array_foreach (counts, i, count)
        screen_put(screen, STYLE_PLAIN, 0, "%s%s%lld by %s",
                   i ? ", " : "Refused in the last 15min: ", count_at(count, "error") ? "≥" : "",
                   count_at(count, "count"), text_at(count, "limit"));
    if (json_array_size(counts))
        screen_end_line(screen);
}

static void draw_spender(struct screen *screen, const json_t *spenders, const char *list)
{
    const json_t *largest = json_array_get(json_object_get(spenders, list), 0);
    if (!largest)
        return;
    struct buf period = {0};
    add_rough_duration(&period, count_at(spenders, "period"));
    screen_put(screen, STYLE_PLAIN, 0, "%d%% of it in the last %s: %s",
               percent(amount_at(largest, "units"), amount_at(spenders, "units")), buf_text(&period),
               text_at(largest, "name"));
    screen_end_line(screen);
    buf_fini(&period);
}

static void draw_verdict(struct screen *screen, const json_t *verdict)
{
    const json_t *lead = json_array_get(json_object_get(verdict, "limits"), 0);
    const json_t *spenders = is_state(verdict, "ok") ? NULL : json_object_get(lead, "spenders");
    screen_end_line(screen);
    draw_finding(screen, verdict, lead);
    if (amount_at(spenders, "own_units") < amount_at(spenders, "units"))
        draw_spender(screen, spenders, "callers");
    draw_spender(screen, spenders, "endpoints");
    draw_spender(screen, spenders, "call_sites");
    draw_refusal_counts(screen, json_object_get(verdict, "refusals"));
}

static void draw_budgets(struct screen *screen, const json_t *budgets)
{
    const int width = begin_gauges(screen, "RATE", "LEFT", "OF");
    size_t i;
    const json_t *budget;
    json_array_foreach (budgets, i, budget) {
        const char *unit = metered_unit(budget);
        screen_put(screen, STYLE_PLAIN, width, "%s%s%s per %s", text_at(budget, "rate"), *unit ? " in " : "",
                   unit, text_at(budget, "per"));
        put_gauge(screen, budget);
        put_amount(screen, STYLE_PLAIN, -COUNT_WIDTH, budget, "remaining");
        put_amount(screen, STYLE_PLAIN, -COUNT_WIDTH, budget, "limit");
        screen_end_line(screen);
    }
}

static void draw_top(struct screen *screen, const char *title, const json_t *top, size_t most)
{
    static const char *const HEADINGS[] = {"REQUESTS", "REFUSED", "UNITS", "PEAK/S"};
    const json_t *items = json_object_get(top, "items");
    const int width = begin_list(screen, title, COUNT_OF(HEADINGS) * COUNT_WIDTH);
    for (size_t i = 0; i < COUNT_OF(HEADINGS); i++)
        screen_put(screen, STYLE_DIM, -COUNT_WIDTH, "%s", HEADINGS[i]);
    screen_end_line(screen);
    for (size_t i = 0; i < MIN(most, json_array_size(items)); i++) {
        const json_t *item = json_array_get(items, i);
        const long long refused = count_at(item, "refused");
        screen_put(screen, STYLE_PLAIN, width, "%s", text_at(item, "name"));
        screen_put(screen, STYLE_PLAIN, -COUNT_WIDTH, "%lld", requests(item));
        screen_put(screen, refused ? STYLE_BAD : STYLE_DIM, -COUNT_WIDTH, "%lld", refused);
        screen_put(screen, STYLE_PLAIN, -COUNT_WIDTH, "%lld", count_at(item, "units"));
        screen_put(screen, STYLE_PLAIN, -COUNT_WIDTH, "%lld", count_at(item, "peak"));
        screen_end_line(screen);
    }
}

/* In one caller's view, its name would only repeat. */
static void put_caller(struct screen *screen, const json_t *report, const json_t *row)
{
    if (!json_object_get(report, "callers"))
        return;
    put_name(screen, caller_name(report, text_at(row, "caller")));
    screen_put(screen, STYLE_PLAIN, 0, "  ");
}

static void draw_advice(struct screen *screen, const json_t *report, const json_t *list, size_t most)
{
    if (!json_array_size(list))
        return;
    begin_list(screen, "ADVICE", 0);
    screen_end_line(screen);
    for (size_t i = 0; i < MIN(most, json_array_size(list)); i++) {
        const json_t *advice = json_array_get(list, i);
        put_caller(screen, report, advice);
        screen_put(screen, STYLE_WARN, 0, "%s  ", text_at(advice, "title"));
        screen_put(screen, STYLE_PLAIN, 0, "%s", text_at(advice, "call_site"));
        screen_end_line(screen);
        if (!json_object_get(report, "callers")) {
            screen_put(screen, STYLE_DIM, 0, "  %s", text_at(advice, "evidence"));
            screen_end_line(screen);
            screen_put(screen, STYLE_PLAIN, 0, "  %s", text_at(advice, "remedy"));
            screen_end_line(screen);
        }
    }
}

static void draw_refusals(struct screen *screen, const json_t *report, const char *title, const json_t *list,
                          size_t most)
{
    if (!json_array_size(list))
        return;
    begin_list(screen, title, 0);
    screen_end_line(screen);
    for (size_t i = 0; i < MIN(most, json_array_size(list)); i++) {
        const json_t *refusal = json_array_get(list, i);
        put_caller(screen, report, refusal);
        screen_put(screen, STYLE_BAD, 0, "%s%lld by %s  ", count_at(refusal, "error") ? "≥" : "",
                   count_at(refusal, "count"), text_at(refusal, "limit"));
        screen_put(screen, STYLE_PLAIN, 0, "%s  %s", text_at(refusal, "endpoint"),
                   text_at(refusal, "call_site"));
        screen_end_line(screen);
    }
}

void top_view_draw(struct screen *screen, const json_t *report, const char *range, int chosen)
{
    const json_t *usage = json_object_get(report, "usage");
    const size_t most = (size_t)MAX(3, MIN(LIST_MOST, (screen->height - FIXED_ROWS) / 5));
    draw_summary(screen, report, range);
    if (json_array_size(json_object_get(report, "callers")))
        draw_ranking(screen, report, (int)most, chosen);
    if (json_object_get(report, "verdict") && !ending_of(report))
        draw_verdict(screen, json_object_get(report, "verdict"));
    if (json_array_size(gauges_of(report)) && !ending_of(report))
        draw_budgets(screen, gauges_of(report));
    if (!requests(json_object_get(usage, "totals"))) {
        screen_end_line(screen);
        screen_put(screen, STYLE_PLAIN, 0, "No requests in this range. They appear here within seconds.");
        screen_end_line(screen);
        return;
    }
    draw_top(screen, "ENDPOINT", json_object_get(usage, "endpoints"), most);
    draw_top(screen, "CALL SITE", json_object_get(usage, "call_sites"), most);
    draw_advice(screen, report, json_object_get(usage, "advice"), most);
    draw_refusals(screen, report, "REFUSED", json_object_get(usage, "refusals"), most);
    draw_refusals(screen, report, "WOULD BE REFUSED BY A SHADOW LIMIT", json_object_get(usage, "shadow"),
                  most);
}
