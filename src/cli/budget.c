/* weir budget: what the client knows of each API's budgets. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "cli/args.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "client/pacer_table.h"
#include "client/url.h"

/* One budget of one credential. A figure may be UNKNOWN. */
struct line {
    const char *route;
    const char *source; /* announced, declared or found */
    struct span name;
    int64_t limit, remaining;
    uint64_t reset_ns, paused_ns; /* from now */
};

struct view {
    struct listing listing;
    const char *origin;
    char credential[sizeof "01234567"];
    uint64_t now_ns, wall_ns;
    struct buf name;
};

static uint64_t time_until(const struct view *view, uint64_t at_ns)
{
    return at_ns - MIN(at_ns, view->now_ns);
}

static void write_figure(struct json_writer *json, const char *name, int64_t figure)
{
    if (figure == UNKNOWN)
        json_write_null(json, name);
    else
        json_write_u64(json, name, (uint64_t)figure);
}

static void add_json(struct view *view, const struct line *line)
{
    struct json_writer json = {.out = listing_add_json(&view->listing), .spaced = true};
    json_write_open(&json, NULL, '{');
    json_write_string(&json, "origin", span_of(view->origin));
    json_write_plain(&json, "credential", span_of(view->credential));
    json_write_string(&json, "route", span_of(line->route));
    json_write_plain(&json, "source", span_of(line->source));
    json_write_string(&json, "name", line->name);
    write_figure(&json, "limit", line->limit);
    write_figure(&json, "remaining", line->remaining);
    json_write_u64(&json, "reset", divide_up(line->reset_ns, NS_PER_S));
    json_write_bool(&json, "paused", line->paused_ns > 0);
    json_write_u64(&json, "paused_for", divide_up(line->paused_ns, NS_PER_S));
    json_write_close(&json, '}');
}

static void add_row(struct view *view, const struct line *line)
{
    struct buf left = {0}, state = {0};
    if (line->remaining != UNKNOWN)
        buf_printf(&left, "%" PRId64, line->remaining);
    if (line->remaining != UNKNOWN && line->limit != UNKNOWN)
        buf_printf(&left, " of %" PRId64, line->limit);
    const uint64_t wait_ns = line->paused_ns ? line->paused_ns : line->reset_ns;
    if (wait_ns) {
        buf_add(&state, line->paused_ns ? SPAN("paused for ") : SPAN("resets in "));
        duration_format(&state, divide_up(wait_ns, NS_PER_S) * NS_PER_S);
    }
    listing_add_row(&view->listing,
                    (struct span[]){span_of(view->origin), span_of(view->credential), span_of(line->route),
                                    line->name.len ? line->name : span_of(line->source), buf_span(&left),
                                    buf_span(&state)});
    buf_fini(&left);
    buf_fini(&state);
}

static void add_line(struct view *view, const struct line *line)
{
    if (view->listing.json)
        add_json(view, line);
    else
        add_row(view, line);
}

static void add_estimate(struct view *view, const struct estimate *estimate)
{
    const struct gauge *gauge = &estimate->gauge;
    struct line line = {estimate->label.text,
                        "announced",
                        span_of(estimate->name),
                        .limit = gauge->limit > 0 ? (int64_t)gauge->limit : UNKNOWN,
                        .remaining = estimate->remaining,
                        .reset_ns = time_until(view, estimate->reset_at_ns)};
    if (gauge->per_s > 0)
        line.remaining = (int64_t)MAX(gauge_level(gauge, view->now_ns), 0);
    else if (!line.reset_ns)
        line.remaining = line.limit;
    line.paused_ns = time_until(view, estimate->barred_until_ns);
    if (!line.remaining && gauge->per_s <= 0)
        line.paused_ns = MAX(line.paused_ns, line.reset_ns);
    add_line(view, &line);
}

static void add_throttle(struct view *view, const struct throttle *throttle)
{
    if (!throttle->active_ns ||
        view->now_ns >= MAX(throttle->active_ns, throttle->paused_until_ns) + FORGET_NS)
        return;
    buf_clear(&view->name);
    if (throttle->per_s > 0)
        buf_printf(&view->name, "found %.1f/s", throttle->per_s);
    add_line(view, &(struct line){throttle->label.text, "found", buf_span(&view->name), UNKNOWN, UNKNOWN,
                                  .paused_ns = time_until(view, throttle->paused_until_ns)});
}

static void add_counter(struct view *view, struct counter *counter)
{
    const uint64_t used = MIN(counter_used(counter, view->wall_ns), counter->rate.count);
    if (!used)
        return;
    buf_clear(&view->name);
    rate_format(&view->name, counter->rate);
    add_line(view, &(struct line){counter->label.text, "declared", buf_span(&view->name),
                                  (int64_t)counter->rate.count, (int64_t)(counter->rate.count - used),
                                  counter_empty_at(counter) - MIN(counter_empty_at(counter), view->wall_ns),
                                  used < counter->rate.count ? 0 : counter_wait_ns(counter, view->wall_ns)});
}

static void add_pacer(struct view *view, struct pacer *pacer)
{
    for (uint32_t i = 0; i < pacer->estimate_count; i++)
        add_estimate(view, &pacer->estimates[i]);
    for (uint32_t i = 0; i < pacer->throttle_count; i++)
        add_throttle(view, &pacer->throttles[i]);
    for (uint32_t i = 0; i < pacer->counters.count; i++)
        add_counter(view, &pacer->counters.at[i]);
}

static int list(struct pacer_table *table, bool json)
{
    static const struct span headings[] = {SPAN_INIT("ORIGIN"), SPAN_INIT("CREDENTIAL"), SPAN_INIT("ROUTE"),
                                           SPAN_INIT("BUDGET"), SPAN_INIT("LEFT"),       SPAN_INIT("STATE")};
    struct view view = {.listing = {json, headings, COUNT_OF(headings), .chosen = 0}};
    for (size_t slot = 0; slot < PACER_FILE_SLOTS; slot++) {
        uint64_t owner;
        struct pacer_record *record = pacer_table_read(table, slot, &owner);
        if (!record)
            continue;
        view.origin = record->origin;
        view.now_ns = clock_monotonic_ns();
        view.wall_ns = clock_system_ns();
        snprintf(view.credential, sizeof view.credential, "%08" PRIx32, (uint32_t)owner);
        add_pacer(&view, &record->pacer);
    }
    struct error error;
    const bool printed = listing_print_page(&view.listing, &error);
    if (printed && !json && !view.listing.count)
        puts("No budget is known. weir fetch and weir pace learn them as they run.");
    else if (printed)
        listing_print_end(&view.listing);
    listing_fini(&view.listing);
    buf_fini(&view.name);
    return printed ? 0 : cli_fail(1, "%s", error.text);
}

static int forget(struct pacer_table *table, const char *text, bool json)
{
    struct url url = {0};
    struct error error;
    if (!libcurl_load(&error) || url_init(&url, NULL, span_of(text), &error)) {
        url_fini(&url);
        return cli_fail(EXIT_MISTAKE, "--forget: %s", error.text);
    }
    const size_t count = pacer_table_forget(table, url_origin(&url));
    if (json)
        printf("{\"forgotten\": %zu}\n", count);
    else if (count)
        printf("Forgot the budgets and pauses of %.*s.\n", SPAN_ARG(url_origin(&url)));
    else
        printf("Nothing was known of %.*s.\n", SPAN_ARG(url_origin(&url)));
    url_fini(&url);
    return 0;
}

int budget_command(int argc, char **argv)
{
    bool json = false;
    const char *forgotten = NULL;
    const struct flag flags[] = {
        {"json", 0, NULL, "print JSON", .on = &json},
        {"forget", 0, "URL", "drop all that is known of that URL's origin, with its pauses",
         .text = &forgotten},
        {0},
    };
    args_parse(
        &(struct syntax){.usage = "budget [--json] [--forget URL]",
                         .about = "Shows what is left, and what is paused, at each API that weir fetch and\n"
                                  "weir pace have called. It sends no request.",
                         .flags = flags},
        argc, argv);
    struct error error;
    struct pacer_table *table = pacer_table_open(true, &error);
    if (!table)
        return cli_fail(EXIT_MISTAKE, "%s", error.text);
    const int status = forgotten ? forget(table, forgotten, json) : list(table, json);
    pacer_table_close(table);
    return status;
}
