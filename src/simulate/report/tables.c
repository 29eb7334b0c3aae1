#include "simulate/report/tables.h"

#include <inttypes.h>

#include "base/printable.h"
#include "base/rfc3339.h"
#include "simulate/findings.h"

void add_count(struct buf *out, uint64_t count)
{
    char digits[U64_DIGITS];
    const size_t len = (size_t)(put_u64(digits, count) - digits);
    for (size_t at = 0; at < len; at++) {
        if (at > 0 && (len - at) % 3 == 0)
            buf_add_char(out, ',');
        buf_add_char(out, digits[at]);
    }
}

void add_share(struct buf *out, uint64_t part, uint64_t whole)
{
    const double percent = 100.0 * (double)part / (double)MAX(whole, 1);
    if (part > 0 && percent < 0.05)
        buf_add(out, SPAN("<0.1%"));
    else if (part < whole && percent >= 99.95)
        buf_add(out, SPAN(">99.9%"));
    else
        buf_printf(out, "%.1f%%", percent);
}

void add_time(struct buf *out, uint64_t ns)
{
    char text[RFC3339_SIZE];
    const struct span time = rfc3339_format_s(ns / NS_PER_S, text);
    text[RFC3339_DATE_LEN] = ' ';
    buf_add(out, span_take(time, time.len - 1));
}

void add_config_name(struct buf *out, const struct config *config)
{
    text_add_printable(out, config->path ? span_of(config->path) : SPAN("the default limits"));
}

static void add_counted(struct buf *out, uint64_t count, const char *noun)
{
    add_count(out, count);
    buf_printf(out, " %s%s", noun, count == 1 ? "" : "s");
}

void add_extent(struct buf *out, const struct scores *scores)
{
    add_counted(out, scores->totals.requests, "request");
    buf_add(out, SPAN(" by "));
    add_counted(out, scores->callers.count, "caller");
    buf_add(out, SPAN(", from "));
    add_time(out, scores->first_ns);
    buf_add(out, SPAN(" to "));
    add_time(out, scores->last_ns);
    buf_add(out, SPAN(" UTC"));
}

void add_suggestion(struct buf *out, const struct simulation *simulation)
{
    const struct suggestion *found = &simulation->suggestion;
    buf_add(out, SPAN("# "));
    add_extent(out, &simulation->scores);
    buf_printf(out,
               ".\n# The smallest limits that spare %g%% of callers. They would have refused %" PRIu64
               " of %" PRIu64 ".\n"
               "tiers:\n  suggested:\n    second: {sliding_window: %" PRIu64
               "/s}\n    hour: {sliding_window: %" PRIu64 "/h}\n",
               simulation->options.spared_ppm / 1e4, found->refused_callers, found->callers,
               found->counts[PERIOD_SECOND], found->counts[PERIOD_HOUR]);
}

/* Cells */

static void put_text(struct table *table, struct span text)
{
    buf_add(&table->cells, text);
    buf_add_char(&table->cells, '\t');
}

static void put_count(struct table *table, uint64_t count)
{
    add_count(&table->cells, count);
    buf_add_char(&table->cells, '\t');
}

static void put_times(struct table *table, const struct score_row *row)
{
    const uint64_t times_ns[] = {row->first_ns, row->last_ns};
    for (size_t at = 0; at < COUNT_OF(times_ns); at++) {
        if (row->refused)
            add_time(&table->cells, times_ns[at]);
        buf_add_char(&table->cells, '\t');
    }
}

static void end_row(struct table *table)
{
    buf_add_char(&table->cells, '\n');
    table->rows++;
}

static void begin(struct table *table, const char *title, const char *alignment, const char *headings)
{
    *table = (struct table){.title = title, .alignment = alignment, .cells = table->cells};
    table->cells.len = 0;
    buf_printf(&table->cells, "%s\t\n", headings);
}

/* How many of `count` rows to show. */
static size_t shorten(struct table *table, size_t count, size_t most)
{
    table->left_out = count - MIN(count, most);
    return count - table->left_out;
}

/* Tables */

typedef void table_maker(struct table *table, const struct simulation *simulation, size_t most);

static void list_limits(struct table *table, const struct simulation *simulation, size_t most)
{
    const struct name_table *limits = &simulation->scores.limits;
    (void)most;
    begin(table, "Limits", "lbrll", "Limit\tRefused\tJudged\tFirst\tLast");
    for (size_t at = 0; at < limits->count; at++) {
        const struct limit_row *limit = name_table_at(limits, at);
        if (!limit->row.requests && !limit->row.refused)
            continue;
        buf_add(&table->cells, name_table_text(limits, limit->row.named.name));
        put_text(table, limit->shadow ? SPAN(" (in shadow)") : SPAN(""));
        put_count(table, limit->row.refused + limit->shadowed);
        put_count(table, MAX(limit->row.requests, limit->row.refused));
        put_times(table, &limit->row);
        end_row(table);
    }
}

static void list_callers(struct table *table, const struct simulation *simulation, size_t most)
{
    const struct scores *scores = &simulation->scores;
    begin(table, "Refused callers", "lbrllll",
          "Caller\tRefused\tRequests\tMostly by\tMostly on\tFirst\tLast");
    for (size_t at = 0; at < shorten(table, scores->refused_callers, most); at++) {
        const struct caller_row *caller = name_table_at(&scores->callers, at);
        const struct cause *cause = scores_main_cause(scores, caller);
        put_text(table, name_table_text(&scores->callers, caller->row.named.name));
        put_count(table, caller->row.refused);
        put_count(table, caller->row.requests);
        put_text(table, name_table_text(&scores->limits, cause->limit));
        put_text(table, name_table_text(&scores->endpoints, cause->endpoint));
        put_times(table, &caller->row);
        end_row(table);
    }
}

static void list_endpoints(struct table *table, const struct simulation *simulation, size_t most)
{
    const struct name_table *endpoints = &simulation->scores.endpoints;
    begin(table, "Endpoints", "lbll", "Endpoint\tRefused\tFirst\tLast");
    for (size_t at = 0; at < shorten(table, endpoints->count, most); at++) {
        const struct score_row *row = name_table_at(endpoints, at);
        put_text(table, name_table_text(endpoints, row->named.name));
        put_count(table, row->refused);
        put_times(table, row);
        end_row(table);
    }
}

static void put_changes(struct table *table, const struct simulation *simulation, size_t most, bool losses)
{
    const size_t count =
        losses ? simulation->loser_count : simulation->change_count - simulation->loser_count;
    for (size_t at = 0; at < shorten(table, count, most); at++) {
        const struct caller_row *caller =
            simulation->changes[losses ? at : simulation->change_count - 1 - at];
        put_text(table, name_table_text(&simulation->scores.callers, caller->row.named.name));
        put_count(table, (uint64_t)(losses ? caller_loss(caller) : -caller_loss(caller)));
        put_count(table, caller->turned_away_against);
        put_count(table, caller->row.refused + caller->rejected);
        put_count(table, caller->row.requests);
        end_row(table);
    }
}

static void list_losers(struct table *table, const struct simulation *simulation, size_t most)
{
    begin(table, "Who loses", "lbrrr", "Caller\tLoses\tTurned away before\tAfter\tRequests");
    put_changes(table, simulation, most, true);
}

static void list_gainers(struct table *table, const struct simulation *simulation, size_t most)
{
    begin(table, "Who gains", "lbrrr", "Caller\tGains\tTurned away before\tAfter\tRequests");
    table->is_good = true;
    put_changes(table, simulation, most, false);
}

static void list_unexercised(struct table *table, const struct simulation *simulation, size_t most)
{
    const struct name_table *limits = &simulation->scores.limits;
    (void)most;
    begin(table, "Limits that this log cannot exercise", "ll", "Limit\tWhy");
    for (size_t at = 0; at < limits->count; at++) {
        const struct limit_row *limit = name_table_at(limits, at);
        const size_t start = table->cells.len;
        put_text(table, name_table_text(limits, limit->row.named.name));
        if (findings_explain_limit(&table->cells, simulation, limit)) {
            put_text(table, SPAN(""));
            end_row(table);
        } else {
            table->cells.len = start;
        }
    }
}

static void list_skips(struct table *table, const struct simulation *simulation, size_t most)
{
    const struct merge_counts *counts = merge_counts(simulation->merge);
    (void)most;
    begin(table, "Skipped lines", "lrl", "Why\tLines\tThe first");
    for (enum skip skip = SKIP_NONE; skip < SKIP_NO_MEMORY; skip++) {
        const struct skipped_lines *lines = &counts->skips[skip];
        if (!lines->count)
            continue;
        put_text(table, span_of(skip_cause(skip)));
        put_count(table, lines->count);
        text_add_printable(&table->cells, span_of(lines->file));
        buf_printf(&table->cells, ":%" PRIu64 "\t", lines->line);
        end_row(table);
    }
}

bool tables_print(FILE *out, const struct simulation *simulation, size_t most, table_printer *print)
{
    static table_maker *const MAKERS[] = {list_losers,    list_gainers,     list_limits, list_callers,
                                          list_endpoints, list_unexercised, list_skips};
    struct table table = {0};
    for (size_t at = 0; at < COUNT_OF(MAKERS); at++) {
        MAKERS[at](&table, simulation, most);
        if (table.rows && !table.cells.failed)
            print(out, &table);
    }
    const bool failed = table.cells.failed;
    buf_fini(&table.cells);
    return !failed;
}

void add_comparison(struct buf *out, const struct simulation *simulation)
{
    const struct totals *before = &simulation->against_totals, *after = &simulation->scores.totals;
    buf_add(out, SPAN("Going from "));
    add_config_name(out, simulation->options.against.config);
    buf_add(out, SPAN(" to "));
    add_config_name(out, simulation->options.main.config);
    buf_add(out, SPAN(" turns away "));
    add_counted(out, after->refused + after->rejected, "request");
    buf_add(out, SPAN(" in place of "));
    add_count(out, before->refused + before->rejected);
    buf_add(out, SPAN(": a loss for "));
    add_counted(out, simulation->loser_count, "caller");
    buf_add(out, SPAN(", and a gain for "));
    add_count(out, simulation->change_count - simulation->loser_count);
    buf_add_char(out, '.');
}
