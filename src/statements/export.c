/* Rows come in order of account and caller, so the lines of one of those, a *group*, are summed and written
 * before the next is read. Within a group, days and models are summed in a table. */
#include "statements/export.h"

#include "statements/line.h"
#include "statements/scan.h"
#include "statements/sums.h"

enum { PIECE_BYTES = 64 << 10, GROUP_LINES_MOST = 100000 };

struct ranked_line {
    uint64_t rank[3]; /* compared in turn */
    struct buf text;
};

struct export
{
    const struct statement_query *query;
    export_sink *sink;
    void *context;
    struct buf out;
    bool has_lines;

    struct buf account, caller; /* of the group */
    struct sums sums;           /* by model and day */

    struct ranked_line top[STATEMENT_TOP_MOST + 1]; /* highest first; the last is spare */
    size_t top_count;
};

static void begin_line(struct export *export)
{
    if (export->query->is_csv)
        buf_add(&export->out, SPAN("\r\n"));
    else
        buf_add(&export->out, export->has_lines ? SPAN(",\n") : SPAN("\n"));
    export->has_lines = true;
}

static bool outranks(const struct ranked_line *a, const struct ranked_line *b)
{
    size_t at = 0;
    while (at + 1 < COUNT_OF(a->rank) && a->rank[at] == b->rank[at])
        at++;
    return a->rank[at] > b->rank[at];
}

static void rank_line(struct export *export, const struct statement_line *line)
{
    const uint64_t *counts = line->counts->of;
    struct ranked_line *top = export->top;
    struct ranked_line added = {
        {counts[COUNT_MONEY], counts[COUNT_INPUT_TOKENS] + counts[COUNT_OUTPUT_TOKENS], counts[COUNT_UNITS]},
        top[export->top_count].text};
    size_t at = export->top_count;
    for (; at > 0 && outranks(&added, &top[at - 1]); at--)
        top[at] = top[at - 1];
    buf_clear(&added.text);
    if (at < export->query->top)
        line_put(&added.text, export->query, line);
    top[at] = added;
    export->top_count = MIN(export->top_count + 1, export->query->top);
}

static bool hand_over(struct export *export, struct error *error)
{
    if (export->out.failed)
        return error_set(error, "out of memory");
    const bool taken = export->sink(export->context, buf_span(&export->out), error);
    buf_clear(&export->out);
    return taken;
}

static bool end_group(struct export *export, struct error *error)
{
    const struct sum *const *sorted = sums_sort(&export->sums, SUMS_BY_DAY);
    if (export->account.failed || export->caller.failed)
        return error_set(error, "out of memory");
    for (size_t at = 0; at < export->sums.count; at++) {
        const struct statement_line line = {buf_span(&export->account), buf_span(&export->caller),
                                            sum_name(sorted[at]), sorted[at]->day, &sorted[at]->counts};
        if (export->query->top) {
            rank_line(export, &line);
            continue;
        }
        begin_line(export);
        line_put(&export->out, export->query, &line);
        if (export->out.len >= PIECE_BYTES && !hand_over(export, error))
            return false;
    }
    sums_clear(&export->sums);
    return true;
}

static bool enter_group(struct export *export, const struct row_name *name, struct error *error)
{
    const unsigned by = export->query->by;
    if ((!(by & BY_ACCOUNT) || span_equal(name->account, buf_span(&export->account))) &&
        (!(by & BY_KEY) || span_equal(name->caller, buf_span(&export->caller))))
        return true;
    if (!end_group(export, error))
        return false;
    buf_clear(&export->account);
    buf_add(&export->account, name->account);
    buf_clear(&export->caller);
    buf_add(&export->caller, name->caller);
    return true;
}

static bool add_to_group(struct export *export, struct span model, uint32_t day,
                         const struct statement_counts *counts, struct error *error)
{
    if (!(export->query->by & BY_MODEL))
        model = SPAN("");
    if (sums_add(&export->sums, model, day, counts, model.len ? GROUP_LINES_MOST : SIZE_MAX) ||
        (export->sums.count >= GROUP_LINES_MOST &&
         sums_add(&export->sums, SPAN(OTHER_MODELS), day, counts, SIZE_MAX)))
        return true;
    return error_set(error, "out of memory");
}

static bool add_row(void *context, const struct scanned_row *row, struct error *error)
{
    struct export *export = context;
    const struct statement_query *query = export->query;
    if (!enter_group(export, &row->name, error))
        return false;
    struct statement_counts total = {0};
    bool has_total = false;
    struct span cells = row->cells;
    for (struct statement_cell cell; cell_next(&cells, &cell);) {
        const uint32_t day = row->month_first_day + cell.day - 1;
        if (day < query->first_day || day > query->last_day)
            continue;
        if (query->requests)
            *query->requests += cell.counts.of[COUNT_REQUESTS] + cell.counts.of[COUNT_REFUSALS];
        if (!(query->by & BY_DAY)) {
            statement_counts_add(&total, &cell.counts);
            has_total = true;
        } else if (!add_to_group(export, row->name.model, day, &cell.counts, error)) {
            return false;
        }
    }
    if (cells.len)
        return error_set(error, STATEMENTS_DAMAGED);
    return !has_total || add_to_group(export, row->name.model, 0, &total, error);
}

static bool write_all(struct export *export, struct statement_store *store, struct error *error)
{
    const struct statement_query *query = export->query;
    if (query->is_csv)
        line_put_headings(&export->out, query);
    else
        buf_add_char(&export->out, '[');
    if (!statements_scan(store, query, add_row, export, error) || !end_group(export, error))
        return false;
    for (size_t at = 0; at < export->top_count; at++) {
        begin_line(export);
        buf_add(&export->out, buf_span(&export->top[at].text));
        export->out.failed |= export->top[at].text.failed;
    }
    if (query->is_csv)
        buf_add(&export->out, SPAN("\r\n"));
    else
        buf_add(&export->out, export->has_lines ? SPAN("\n]\n") : SPAN("]\n"));
    return hand_over(export, error);
}

bool statements_export(struct statement_store *store, const struct statement_query *query, export_sink *sink,
                       void *context, struct error *error)
{
    struct export export = {.query = query, .sink = sink, .context = context};
    const bool written = write_all(&export, store, error);
    for (size_t at = 0; at < COUNT_OF(export.top); at++)
        buf_fini(&export.top[at].text);
    sums_fini(&export.sums);
    buf_fini(&export.account);
    buf_fini(&export.caller);
    buf_fini(&export.out);
    return written;
}
