#include "base/json_writer.h"
#include "base/printable.h"
#include "base/rfc3339.h"
#include "simulate/findings.h"
#include "simulate/report/report.h"

struct printer {
    struct json_writer json;
    FILE *out;
    const struct simulation *simulation;
    struct buf text;
};

/* Ends an object, and prints what there is, so that a million callers need no more memory. */
static void close_object(struct printer *printer)
{
    json_write_close(&printer->json, '}');
    fputs(buf_text(printer->json.out), printer->out);
    printer->json.out->len = 0;
}

static void write_time(struct json_writer *json, const char *name, uint64_t ns)
{
    char text[RFC3339_SIZE];
    json_write_plain(json, name, rfc3339_format(ns, text));
}

static void write_path(struct printer *printer, const char *name, const char *path)
{
    printer->text.len = 0;
    text_add_printable(&printer->text, span_of(path));
    json_write_string(&printer->json, name, buf_span(&printer->text));
}

static void write_totals(struct json_writer *json, const struct totals *totals)
{
    json_write_u64(json, "requests", totals->requests);
    json_write_u64(json, "admitted", totals->admitted);
    json_write_u64(json, "refused", totals->refused);
    json_write_u64(json, "rejected", totals->rejected);
}

static void open_row(struct json_writer *json, const struct name_table *table, const struct score_row *row)
{
    json_write_open(json, NULL, '{');
    json_write_string(json, "name", name_table_text(table, row->named.name));
    json_write_u64(json, "refused", row->refused);
    if (row->refused) {
        write_time(json, "first_refused", row->first_ns);
        write_time(json, "last_refused", row->last_ns);
    }
}

static void write_limits(struct printer *printer)
{
    struct json_writer *json = &printer->json;
    const struct name_table *limits = &printer->simulation->scores.limits;
    json_write_open(json, "limits", '[');
    for (size_t at = 0; at < limits->count; at++) {
        const struct limit_row *limit = name_table_at(limits, at);
        open_row(json, limits, &limit->row);
        json_write_u64(json, "requests", limit->row.requests);
        if (limit->shadow)
            json_write_u64(json, "would_refuse", limit->shadowed);
        close_object(printer);
    }
    json_write_close(json, ']');
}

static void write_unexercised(struct printer *printer)
{
    struct json_writer *json = &printer->json;
    const struct name_table *limits = &printer->simulation->scores.limits;
    json_write_open(json, "not_exercised", '[');
    for (size_t at = 0; at < limits->count; at++) {
        const struct limit_row *limit = name_table_at(limits, at);
        printer->text.len = 0;
        if (!findings_explain_limit(&printer->text, printer->simulation, limit))
            continue;
        json_write_open(json, NULL, '{');
        json_write_string(json, "name", name_table_text(limits, limit->row.named.name));
        json_write_string(json, "why", buf_span(&printer->text));
        close_object(printer);
    }
    json_write_close(json, ']');
}

static void write_callers(struct printer *printer)
{
    struct json_writer *json = &printer->json;
    const struct scores *scores = &printer->simulation->scores;
    json_write_open(json, "callers", '[');
    for (size_t at = 0; at < scores->callers.count; at++) {
        const struct caller_row *caller = name_table_at(&scores->callers, at);
        const struct cause *cause = scores_main_cause(scores, caller);
        open_row(json, &scores->callers, &caller->row);
        json_write_u64(json, "requests", caller->row.requests);
        json_write_u64(json, "rejected", caller->rejected);
        if (cause) {
            json_write_string(json, "limit", name_table_text(&scores->limits, cause->limit));
            json_write_string(json, "endpoint", name_table_text(&scores->endpoints, cause->endpoint));
        }
        close_object(printer);
    }
    json_write_close(json, ']');
}

static void write_where_and_when(struct printer *printer)
{
    struct json_writer *json = &printer->json;
    const struct scores *scores = &printer->simulation->scores;
    json_write_open(json, "endpoints", '[');
    for (size_t at = 0; at < scores->endpoints.count; at++) {
        open_row(json, &scores->endpoints, name_table_at(&scores->endpoints, at));
        close_object(printer);
    }
    json_write_close(json, ']');
    json_write_u64(json, "step_seconds", scores->timeline.step_s);
    json_write_open(json, "timeline", '[');
    for (size_t at = 0; at < scores->timeline.count; at++) {
        json_write_open(json, NULL, '{');
        write_time(json, "time", (scores->timeline.start_s + at * scores->timeline.step_s) * NS_PER_S);
        write_totals(json, &scores->timeline.steps[at]);
        close_object(printer);
    }
    json_write_close(json, ']');
}

static void write_skips_and_notes(struct printer *printer)
{
    struct json_writer *json = &printer->json;
    const struct merge_counts *counts = merge_counts(printer->simulation->merge);
    json_write_open(json, "skips", '[');
    for (enum skip skip = SKIP_NONE; skip < SKIP_NO_MEMORY; skip++) {
        if (!counts->skips[skip].count)
            continue;
        json_write_open(json, NULL, '{');
        json_write_plain(json, "cause", span_of(skip_name(skip)));
        json_write_string(json, "why", span_of(skip_cause(skip)));
        json_write_u64(json, "lines", counts->skips[skip].count);
        write_path(printer, "file", counts->skips[skip].file);
        json_write_u64(json, "line", counts->skips[skip].line);
        close_object(printer);
    }
    json_write_close(json, ']');
    printer->text.len = 0;
    findings_add_notes(&printer->text, printer->simulation);
    json_write_open(json, "notes", '[');
    for (struct span rest = buf_span(&printer->text); rest.len;)
        json_write_string(json, NULL, span_cut(&rest, '\n'));
    json_write_close(json, ']');
}

static void write_changes(struct printer *printer, const char *name, bool losses)
{
    struct json_writer *json = &printer->json;
    const struct simulation *simulation = printer->simulation;
    const size_t count =
        losses ? simulation->loser_count : simulation->change_count - simulation->loser_count;
    json_write_open(json, name, '[');
    for (size_t at = 0; at < count; at++) {
        const struct caller_row *caller =
            simulation->changes[losses ? at : simulation->change_count - 1 - at];
        json_write_open(json, NULL, '{');
        json_write_string(json, "name", name_table_text(&simulation->scores.callers, caller->row.named.name));
        json_write_u64(json, "before", caller->turned_away_against);
        json_write_u64(json, "after", caller->row.refused + caller->rejected);
        close_object(printer);
    }
    json_write_close(json, ']');
}

static void write_extras(struct printer *printer)
{
    struct json_writer *json = &printer->json;
    const struct simulation *simulation = printer->simulation;
    if (simulation->survey.replayed)
        json_write_u64(json, "changed", simulation->survey.changed);
    if (simulation->against) {
        json_write_open(json, "against", '{');
        write_totals(json, &simulation->against_totals);
        write_changes(printer, "losers", true);
        write_changes(printer, "gainers", false);
        close_object(printer);
    }
    if (simulation->options.spared_ppm) {
        json_write_open(json, "suggestion", '{');
        json_write_u64(json, "second", simulation->suggestion.counts[PERIOD_SECOND]);
        json_write_u64(json, "hour", simulation->suggestion.counts[PERIOD_HOUR]);
        json_write_u64(json, "callers", simulation->suggestion.callers);
        json_write_u64(json, "refused_callers", simulation->suggestion.refused_callers);
        close_object(printer);
    }
}

bool simulation_print_json(FILE *out, const struct simulation *simulation)
{
    const struct scores *scores = &simulation->scores;
    struct buf pending = {0};
    struct printer printer = {
        .json = {.out = &pending, .spaced = true}, .out = out, .simulation = simulation};
    struct json_writer *json = &printer.json;
    json_write_open(json, NULL, '{');
    write_totals(json, &scores->totals);
    json_write_u64(json, "exempt", scores->totals.exempt);
    json_write_u64(json, "skipped", merge_counts(simulation->merge)->skipped);
    write_time(json, "from", scores->first_ns);
    write_time(json, "to", scores->last_ns);
    write_extras(&printer);
    write_limits(&printer);
    write_unexercised(&printer);
    write_skips_and_notes(&printer);
    write_callers(&printer);
    write_where_and_when(&printer);
    close_object(&printer);
    fputc('\n', out);
    const bool failed = pending.failed || printer.text.failed;
    buf_fini(&pending);
    buf_fini(&printer.text);
    return !failed;
}
