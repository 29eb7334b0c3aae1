#include "statements/line.h"

#include "base/json_writer.h"
#include "base/rfc3339.h"
#include "base/units.h"

enum line_form { LINE_JSON, LINE_CSV, LINE_HEADINGS };

struct line_writer {
    enum line_form form;
    struct json_writer json;
};

/* Writes what comes before a value. False if no value is to follow. */
static bool begin_value(struct line_writer *writer, const char *name)
{
    json_write_raw(&writer->json, writer->form == LINE_JSON ? name : NULL, SPAN(""));
    if (writer->form == LINE_HEADINGS)
        buf_add(writer->json.out, span_of(name));
    return writer->form != LINE_HEADINGS;
}

/* A spreadsheet runs a cell as a formula if it starts with one of these, even in quotes or after blanks. */
static bool looks_like_formula(struct span text)
{
    const struct span trimmed = span_trim(text);
    return trimmed.len && strchr("=+-@", trimmed.ptr[0]);
}

static void put_csv_text(struct buf *out, struct span text)
{
    const bool needs_quotes = span_has_any(text, "\",; ") || looks_like_formula(text);
    if (!needs_quotes) {
        buf_add(out, text);
        return;
    }
    buf_add(out, looks_like_formula(text) ? SPAN("\"'") : SPAN("\""));
    for (size_t at = 0; at < text.len; at++) {
        if (text.ptr[at] == '"')
            buf_add_char(out, '"');
        buf_add_char(out, text.ptr[at]);
    }
    buf_add_char(out, '"');
}

static void put_text(struct line_writer *writer, const char *name, struct span text)
{
    if (!begin_value(writer, name))
        return;
    if (writer->form == LINE_CSV)
        put_csv_text(writer->json.out, text);
    else if (text.len)
        json_quote(writer->json.out, text);
    else
        buf_add(writer->json.out, SPAN("null"));
}

static void put_count(struct line_writer *writer, const char *name, uint64_t count)
{
    if (begin_value(writer, name))
        buf_add_u64(writer->json.out, count);
}

static void put_money(struct line_writer *writer, const char *name, uint64_t millionths)
{
    if (begin_value(writer, name))
        money_format(writer->json.out, millionths);
}

static void put_values(struct line_writer *writer, unsigned by, const struct statement_line *line)
{
    const uint64_t *counts = line->counts->of;
    char date[RFC3339_SIZE];
    if (by & BY_KEY)
        put_text(writer, "key", line->caller);
    if (by & BY_ACCOUNT)
        put_text(writer, "account", line->account);
    if (by & BY_DAY)
        put_text(writer, "day",
                 span_take(rfc3339_format_s((uint64_t)line->day * DAY_S, date), RFC3339_DATE_LEN));
    if (by & BY_MODEL)
        put_text(writer, "model", line->model);
    put_count(writer, "requests", counts[COUNT_REQUESTS]);
    put_count(writer, "refusals", counts[COUNT_REFUSALS]);
    put_count(writer, "units", counts[COUNT_UNITS]);
    put_count(writer, "tokens", counts[COUNT_INPUT_TOKENS] + counts[COUNT_OUTPUT_TOKENS]);
    put_money(writer, "money", counts[COUNT_MONEY]);
    put_count(writer, "overage", counts[COUNT_OVERAGE]);
    put_money(writer, "overage_money", counts[COUNT_OVERAGE_MONEY]);
    put_count(writer, "input_tokens", counts[COUNT_INPUT_TOKENS]);
    put_count(writer, "cached_input_tokens", counts[COUNT_CACHED_TOKENS]);
    put_count(writer, "output_tokens", counts[COUNT_OUTPUT_TOKENS]);
}

void line_put_headings(struct buf *out, const struct statement_query *query)
{
    static const struct statement_counts NONE;
    put_values(&(struct line_writer){LINE_HEADINGS, {.out = out}}, query->by,
               &(struct statement_line){.counts = &NONE});
}

void line_put(struct buf *out, const struct statement_query *query, const struct statement_line *line)
{
    if (query->is_csv) {
        put_values(&(struct line_writer){LINE_CSV, {.out = out}}, query->by, line);
        return;
    }
    buf_add_char(out, '{');
    put_values(&(struct line_writer){LINE_JSON, {.out = out}}, query->by, line);
    buf_add_char(out, '}');
}
