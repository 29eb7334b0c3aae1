#include "statements/scan.h"

#include <stdlib.h>

#include "base/printable.h"
#include "base/subject_name.h"
#include "statements/sums.h"

/* A place in one month's rows. */
struct cursor {
    struct buf after, before, page;
    struct span rest;         /* of the page */
    struct statement_row row; /* with no name at the end */
    uint32_t first_day;
};

static void cursor_fini(struct cursor *cursor)
{
    buf_fini(&cursor->after);
    buf_fini(&cursor->before);
    buf_fini(&cursor->page);
}

static bool cursor_advance(struct cursor *cursor, struct statement_store *store, struct error *error)
{
    if (row_next(&cursor->rest, &cursor->row))
        return true;
    if (cursor->row.name.len) {
        buf_clear(&cursor->after);
        buf_add(&cursor->after, cursor->row.name);
    }
    buf_clear(&cursor->page);
    if (!store->read(store, buf_span(&cursor->after), buf_span(&cursor->before), &cursor->page, error))
        return false;
    if (cursor->after.failed || cursor->before.failed || cursor->page.failed)
        return error_set(error, "out of memory");
    cursor->rest = buf_span(&cursor->page);
    if (!row_next(&cursor->rest, &cursor->row))
        cursor->row.name.len = 0;
    else if (cursor->row.name.len < ROW_MONTH_BYTES)
        return error_set(error, STATEMENTS_DAMAGED);
    return true;
}

/* Every name is longer than the prefix, and goes on with a byte below 0xff, which UTF-8 never has. */
static void cursor_init(struct cursor *cursor, const struct statement_query *query, unsigned month)
{
    *cursor = (struct cursor){.first_day = month_first_day(month)};
    row_name_add_month(&cursor->after, month);
    if (query->has_account)
        row_name_add_text(&cursor->after, query->account);
    if (query->has_account && query->caller.len)
        row_name_add_text(&cursor->after, query->caller);
    buf_add(&cursor->before, buf_span(&cursor->after));
    buf_add(&cursor->before, SPAN("\xff"));
}

/* The one whose row comes first, or NULL once all have ended. */
static struct cursor *find_first(struct cursor *cursors, size_t count)
{
    struct cursor *first = NULL;
    for (struct cursor *cursor = cursors; cursor < cursors + count; cursor++) {
        if (!cursor->row.name.len)
            continue;
        if (!first || name_compare(span_skip(cursor->row.name, ROW_MONTH_BYTES),
                                   span_skip(first->row.name, ROW_MONTH_BYTES)) < 0)
            first = cursor;
    }
    return first;
}

static bool merge(struct statement_store *store, struct cursor *cursors, size_t count, struct span caller,
                  row_visitor *visit, void *context, struct error *error)
{
    for (struct cursor *first; (first = find_first(cursors, count));) {
        struct scanned_row row = {.month_first_day = first->first_day, .cells = first->row.cells};
        if (!row_name_read(first->row.name, &row.name))
            return error_set(error, STATEMENTS_DAMAGED);
        const bool is_wanted = !caller.len || span_equal(row.name.caller, caller);
        if ((is_wanted && !visit(context, &row, error)) || !cursor_advance(first, store, error))
            return false;
    }
    return true;
}

bool statements_scan(struct statement_store *store, const struct statement_query *query, row_visitor *visit,
                     void *context, struct error *error)
{
    const unsigned first = day_split(query->first_day).month, last = day_split(query->last_day).month;
    struct cursor *cursors = calloc(last - first + 1, sizeof *cursors);
    struct buf spelled = {0}, caller = {0};
    subject_add_typed(&spelled, query->caller);
    text_add_printable(&caller, buf_span(&spelled));
    bool ok = (cursors && !spelled.failed && !caller.failed) || error_set(error, "out of memory");
    size_t count = 0;
    for (unsigned month = first; ok && month <= last; month++) {
        cursor_init(&cursors[count], query, month);
        ok = cursor_advance(&cursors[count], store, error);
        if (cursors[count].row.name.len)
            count++;
        else
            cursor_fini(&cursors[count]);
    }
    ok = ok && merge(store, cursors, count, buf_span(&caller), visit, context, error);
    while (count)
        cursor_fini(&cursors[--count]);
    free(cursors);
    buf_fini(&spelled);
    buf_fini(&caller);
    return ok;
}
