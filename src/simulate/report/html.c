/* Text from a log reaches the page only through print_text. The page's policy also forbids scripts and loads.
 */
#include <inttypes.h>

#include "base/units.h"
#include "simulate/findings.h"
#include "simulate/report/report.h"
#include "simulate/report/tables.h"

#define TITLE "<title>Weir simulation</title>"

enum { ROWS_SHOWN = 50, CHART_HEIGHT = 1000, STEP_WIDTH = 10 };

static const char HEAD[] =
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n" TITLE "\n<style>\n"
    ":root { color-scheme: light dark; --page: #f5f7f9; --surface: #fff; --line: #e4e9ee; --text: #14202b;\n"
    "  --muted: #5b6b7a; --admitted: #2aa3b9; --refused: #ee5d68; --rejected: #a3b0bc }\n"
    "@media (prefers-color-scheme: dark) {\n"
    "  :root { --page: #0c1116; --surface: #141b22; --line: #232e38; --text: #e6edf3; --muted: #93a3b2 } }\n"
    "body { margin: 0 auto; padding: 24px 16px; max-width: 1180px; background: var(--page); color: "
    "var(--text);\n"
    "  font: 15px/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums }\n"
    "h1 { margin: 0; font-size: 24px; overflow-wrap: anywhere } h2 { margin: 0 0 8px; font-size: 16px }\n"
    "p { margin: 4px 0; color: var(--muted) } pre { margin: 0 }\n"
    "section, dl div { background: var(--surface); border: 1px solid var(--line); border-radius: 10px;\n"
    "  padding: 16px 20px; overflow-x: auto } section { margin-top: 16px }\n"
    "dl { display: grid; gap: 16px; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); margin: "
    "16px 0 0 }\n"
    "dt, small { color: var(--muted); font-size: 14px } dd { margin: 0; font-size: 26px; font-weight: 600 }\n"
    "small { font-weight: 400 }\n"
    "table { width: 100%; border-collapse: collapse; font-size: 14px }\n"
    "th { color: var(--muted); font-weight: 500 } td { border-top: 1px solid var(--line) }\n"
    "th, td { padding: 6px 20px 6px 0; text-align: left; white-space: nowrap } .r, .b { text-align: right }\n"
    "td.long { white-space: normal; overflow-wrap: anywhere; min-width: 16em }\n"
    "td.b { min-width: 100px; background: linear-gradient(90deg, var(--paint, #ee5d6840) var(--share), #0000 "
    "0)\n"
    "  content-box }\n"
    "svg { display: block; width: 100%; height: 170px; border: solid var(--line); border-width: 1px 0 }\n"
    "g:hover { opacity: .7 } .blank { fill: #0000 } .axis { display: flex; justify-content: space-between; "
    "font-size: 13px }\n"
    ".admitted { fill: var(--admitted); color: var(--admitted) } .refused { fill: var(--refused); color: "
    "var(--refused) }\n"
    ".rejected { fill: var(--rejected); color: var(--rejected) }\n"
    "</style>\n";

static void print_text(FILE *out, struct span text)
{
    for (size_t at = 0; at < text.len; at++) {
        if (strchr("<>&\"'", text.ptr[at]))
            fprintf(out, "&#%d;", text.ptr[at]);
        else
            fputc(text.ptr[at], out);
    }
}

/* Prints `text` between two pieces of markup, and empties it. */
static void print_between(FILE *out, const char *before, struct buf *text, const char *after)
{
    fputs(before, out);
    print_text(out, buf_span(text));
    fputs(after, out);
    text->len = 0;
}

/* Tables */

static double count_in(struct span cell)
{
    double count = 0;
    for (size_t at = 0; at < cell.len; at++)
        if (ascii_digit(cell.ptr[at]))
            count = 10 * count + (cell.ptr[at] - '0');
    return count;
}

/* The column with bars is the second. */
static double largest_count(struct span rows)
{
    double largest = 1;
    while (rows.len) {
        struct span row = span_cut(&rows, '\n');
        span_cut(&row, '\t');
        const double count = count_in(span_cut(&row, '\t'));
        largest = MAX(largest, count);
    }
    return largest;
}

static void print_table(FILE *out, const struct table *table)
{
    const double largest = largest_count(buf_span(&table->cells));
    fprintf(out, "<section%s><h2>%s</h2><table>\n", table->is_good ? " style='--paint: #2aa3b940'" : "",
            table->title);
    const char *tag = "th";
    for (struct span rest = buf_span(&table->cells); rest.len; tag = "td") {
        struct span row = span_cut(&rest, '\n');
        fputs("<tr>", out);
        for (const char *alignment = table->alignment; row.len; alignment++) {
            const struct span cell = span_cut(&row, '\t');
            fprintf(out, "<%s class='%c%s'", tag, *alignment, cell.len > 40 ? " long" : "");
            if (*alignment == 'b')
                fprintf(out, " style='--share: %.1f%%'", 100 * count_in(cell) / largest);
            fputc('>', out);
            print_text(out, cell);
        }
        fputc('\n', out);
    }
    fputs("</table>", out);
    if (table->left_out)
        fprintf(out, "<p>And %zu more, which --json lists.</p>", table->left_out);
    fputs("</section>\n", out);
}

/* Charts */

static void print_step(FILE *out, const struct timeline *timeline, size_t index, const struct totals *shown,
                       uint64_t most, struct buf *text)
{
    const struct totals *step = &timeline->steps[index];
    const struct {
        const char *name;
        uint64_t count;
    } parts[] = {{"admitted", shown->admitted}, {"rejected", shown->rejected}, {"refused", shown->refused}};
    add_time(text, (timeline->start_s + index * timeline->step_s) * NS_PER_S);
    buf_printf(text, ": %" PRIu64 " refused of %" PRIu64, step->refused, step->requests);
    print_between(out, "<g><title>", text, "</title>");
    fprintf(out, "<rect class=blank x=%zu width=%d height=%d />", index * STEP_WIDTH, STEP_WIDTH,
            CHART_HEIGHT);
    double top = CHART_HEIGHT;
    for (size_t at = 0; at < COUNT_OF(parts); at++) {
        const double height = CHART_HEIGHT * (double)parts[at].count / (double)most;
        top -= height;
        if (parts[at].count)
            fprintf(out, "<rect class=%s x=%zu y=%.1f width=%d height=%.1f />", parts[at].name,
                    index * STEP_WIDTH + 1, top, STEP_WIDTH - 2, height);
    }
    fputs("</g>\n", out);
}

/* A few refusals vanish among many requests, so they also get a chart of their own. */
static void print_chart(FILE *out, const struct timeline *timeline, bool refusals_alone, struct buf *text)
{
    const char *title = refusals_alone ? "Refusals" : "Requests";
    uint64_t most = 1;
    for (const struct totals *step = timeline->steps; step < timeline->steps + timeline->count; step++)
        most = MAX(most, refusals_alone ? step->refused : step->requests);
    fprintf(out, "<section><h2>%s</h2><p class=axis>", title);
    add_count(text, most);
    buf_add(text, SPAN(" in "));
    duration_format(text, timeline->step_s * NS_PER_S);
    print_between(out, "<span>", text, "</span>");
    if (!refusals_alone)
        fputs("<span><b class=admitted>&#9632;</b> admitted <b class=refused>&#9632;</b> refused "
              "<b class=rejected>&#9632;</b> rejected</span>",
              out);
    fprintf(out,
            "</p><svg role=img aria-label='%s over time' viewBox='0 0 %zu %d' preserveAspectRatio=none>\n",
            title, timeline->count * STEP_WIDTH, CHART_HEIGHT);
    for (size_t at = 0; at < timeline->count; at++) {
        const struct totals refusals = {.refused = timeline->steps[at].refused};
        print_step(out, timeline, at, refusals_alone ? &refusals : &timeline->steps[at], most, text);
    }
    add_time(text, timeline->start_s * NS_PER_S);
    print_between(out, "</svg><p class=axis><span>", text, "</span>");
    add_time(text, (timeline->start_s + timeline->count * timeline->step_s) * NS_PER_S);
    print_between(out, "<span>", text, " UTC</span></p></section>\n");
}

/* The page */

static void print_figure(FILE *out, const char *name, uint64_t count, uint64_t whole, struct buf *text)
{
    fprintf(out, "<div><dt>%s", name);
    add_count(text, count);
    print_between(out, "<dd>", text, " ");
    add_share(text, count, whole);
    print_between(out, "<small>", text, "</small></div>\n");
}

static void print_summary(FILE *out, const struct simulation *simulation, struct buf *text)
{
    const struct scores *scores = &simulation->scores;
    const struct totals *totals = &scores->totals;
    const struct merge_counts *counts = merge_counts(simulation->merge);
    add_config_name(text, simulation->options.main.config);
    print_between(out, "<h1>Simulation of ", text, "</h1>\n");
    add_extent(text, scores);
    print_between(out, "<p>", text, "</p>\n<dl>");
    print_figure(out, "Admitted", totals->admitted, totals->requests, text);
    print_figure(out, "Refused", totals->refused, totals->requests, text);
    print_figure(out, "Callers refused", scores->refused_callers, scores->callers.count, text);
    if (totals->rejected)
        print_figure(out, "Rejected", totals->rejected, totals->requests, text);
    if (counts->skipped)
        print_figure(out, "Lines skipped", counts->skipped, counts->lines, text);
    fputs("</dl>\n", out);
    if (simulation->against) {
        add_comparison(text, simulation);
        print_between(out, "<section>", text, "</section>\n");
    }
    if (simulation->options.spared_ppm) {
        add_suggestion(text, simulation);
        print_between(out, "<section><h2>Suggested limits</h2><pre>", text, "</pre></section>\n");
    }
}

static void print_notes(FILE *out, struct span notes)
{
    fputs("<section><h2>Notes</h2>\n", out);
    while (notes.len) {
        fputs("<p>", out);
        print_text(out, span_cut(&notes, '\n'));
        fputs("</p>\n", out);
    }
    fputs("</section>\n", out);
}

bool simulation_print_html(FILE *out, const struct simulation *simulation)
{
    const struct scores *scores = &simulation->scores;
    struct buf text = {0};
    fputs(HEAD, out);
    print_summary(out, simulation, &text);
    print_chart(out, &scores->timeline, false, &text);
    if (scores->totals.refused)
        print_chart(out, &scores->timeline, true, &text);
    const bool has_tables = tables_print(out, simulation, ROWS_SHOWN, print_table);
    findings_add_notes(&text, simulation);
    if (text.len)
        print_notes(out, buf_span(&text));
    const bool failed = text.failed;
    buf_fini(&text);
    return has_tables && !failed;
}

bool simulation_is_html(struct span start)
{
    return span_starts(start, SPAN("<!doctype html>")) && span_contains(start, TITLE);
}
