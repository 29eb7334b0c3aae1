#include <inttypes.h>

#include "simulate/findings.h"
#include "simulate/report/report.h"
#include "simulate/report/tables.h"

enum { ROWS_SHOWN = 10, WIDEST_PADDED = 60 };

static size_t width_of(struct span text)
{
    size_t width = 0;
    for (size_t at = 0; at < text.len; at++)
        width += ((uint8_t)text.ptr[at] & 0xc0) != 0x80;
    return width;
}

static void print_row(FILE *out, struct span row, const char *alignment, const size_t *widths)
{
    size_t owed = 0; /* spaces, which are printed only if something follows them */
    for (size_t column = 0; row.len; column++) {
        const struct span cell = span_cut(&row, '\t');
        const size_t padding = widths[column] - MIN(width_of(cell), widths[column]);
        owed += 2 + (alignment[column] == 'l' ? 0 : padding);
        if (cell.len) {
            fprintf(out, "%*s%.*s", (int)owed, "", SPAN_ARG(cell));
            owed = 0;
        }
        owed += alignment[column] == 'l' ? padding : 0;
    }
    fputc('\n', out);
}

static void print_table(FILE *out, const struct table *table)
{
    size_t widths[TABLE_MAX_COLUMNS] = {0};
    for (struct span rest = buf_span(&table->cells); rest.len;) {
        struct span row = span_cut(&rest, '\n');
        for (size_t column = 0; row.len; column++) {
            const size_t width = width_of(span_cut(&row, '\t'));
            widths[column] = MAX(widths[column], MIN(width, WIDEST_PADDED));
        }
    }
    fprintf(out, "\n%s\n", table->title);
    for (struct span rest = buf_span(&table->cells); rest.len;)
        print_row(out, span_cut(&rest, '\n'), table->alignment, widths);
    if (table->left_out)
        fprintf(out, "  and %zu more, which --json lists\n", table->left_out);
}

static void add_total(struct buf *text, const char *name, uint64_t count, uint64_t whole)
{
    buf_printf(text, "\n  %-9s", name);
    add_count(text, count);
    buf_add(text, SPAN(" ("));
    add_share(text, count, whole);
    buf_add_char(text, ')');
}

static void add_summary(struct buf *text, const struct simulation *simulation)
{
    const struct scores *scores = &simulation->scores;
    const struct totals *totals = &scores->totals;
    const struct merge_counts *counts = merge_counts(simulation->merge);
    add_extent(text, scores);
    add_total(text, "admitted", totals->admitted, totals->requests);
    add_total(text, "refused", totals->refused, totals->requests);
    if (totals->refused) {
        buf_add(text, SPAN(", from "));
        add_count(text, scores->refused_callers);
        buf_add(text, SPAN(" of the callers"));
    }
    if (totals->rejected) {
        add_total(text, "rejected", totals->rejected, totals->requests);
        buf_add(text, SPAN(", not by a limit but with a status such as 401 or 403"));
    }
    if (counts->skipped) {
        add_total(text, "skipped", counts->skipped, counts->lines);
        buf_add(text, SPAN(" of the lines"));
    }
    if (simulation->against) {
        buf_add(text, SPAN("\n\n"));
        add_comparison(text, simulation);
    }
}

static bool print_and_free(FILE *out, struct buf *text)
{
    const bool failed = text->failed;
    fputs(buf_text(text), out);
    buf_fini(text);
    return !failed;
}

bool simulation_print_text(FILE *out, const struct simulation *simulation)
{
    struct buf summary = {0}, notes = {0};
    add_summary(&summary, simulation);
    buf_add_char(&summary, '\n');
    if (!print_and_free(out, &summary) || !tables_print(out, simulation, ROWS_SHOWN, print_table))
        return false;
    findings_add_notes(&notes, simulation);
    if (notes.len)
        fputc('\n', out);
    return print_and_free(out, &notes);
}

bool simulation_print_suggestion(FILE *out, const struct simulation *simulation)
{
    struct buf text = {0};
    const struct merge_counts *counts = merge_counts(simulation->merge);
    for (enum skip skip = SKIP_NONE; skip < SKIP_NO_MEMORY; skip++)
        if (counts->skips[skip].count)
            buf_printf(&text, "# Skipped lines, %" PRIu64 ": %s.\n", counts->skips[skip].count,
                       skip_cause(skip));
    add_suggestion(&text, simulation);
    return print_and_free(out, &text);
}
