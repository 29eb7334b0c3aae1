#include "statements/backlog.h"

struct backlog {
    struct statement_store base; /* it can only `read` */
    struct statement_store *store;
    const struct sum *const *sorted; /* by name */
    size_t count;
    struct buf marks; /* of struct batch_sum */
    struct buf page;
};

/* A batch that reached the store after it was summed would count twice. */
static bool is_unchanged(struct backlog *backlog, struct error *error)
{
    const struct batch_sum *marks = (const void *)backlog->marks.ptr;
    for (size_t at = 0; at < backlog->marks.len / sizeof *marks; at++) {
        uint64_t last;
        if (!backlog->store->last_batch(backlog->store, marks[at].writer, &last, error))
            return false;
        if (last != marks[at].after)
            return error_set(error, "the store took its waiting statements during the export; run it again");
    }
    return true;
}

static size_t first_after(const struct backlog *backlog, struct span name)
{
    size_t low = 0, high = backlog->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (name_compare(sum_name(backlog->sorted[middle]), name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Writes the sums from `at` up to `end`, and returns where it stopped. */
static size_t put_sums(const struct backlog *backlog, size_t at, size_t end, struct buf *rows)
{
    for (; at < end; at++)
        row_put_cell(rows, sum_name(backlog->sorted[at]), backlog->sorted[at]->day,
                     &backlog->sorted[at]->counts);
    return at;
}

/* A name may come several times, but only within one page. Readers add such rows together. */
static bool read_merged(struct statement_store *base, struct span after, struct span before, struct buf *rows,
                        struct error *error)
{
    struct backlog *backlog = CONTAINER_OF(base, struct backlog, base);
    buf_clear(&backlog->page);
    if (!backlog->store->read(backlog->store, after, before, &backlog->page, error) ||
        !is_unchanged(backlog, error))
        return false;
    rows->failed |= backlog->page.failed;
    size_t at = first_after(backlog, after);
    if (backlog->page.len == 0)
        put_sums(backlog, at, first_after(backlog, before), rows);
    struct span rest = buf_span(&backlog->page);
    for (struct statement_row row; row_next(&rest, &row);) {
        at = put_sums(backlog, at, first_after(backlog, row.name), rows);
        row_put(rows, row);
    }
    return true;
}

bool backlog_export(struct spool *spool, struct statement_store *store, struct sums *waiting,
                    const struct statement_query *query, export_sink *sink, void *context,
                    struct error *error)
{
    struct backlog backlog = {.base.read = read_merged, .store = store};
    bool ok = spool_sum_waiting(spool, waiting, &backlog.marks, error);
    if (ok) {
        backlog.sorted = sums_sort(waiting, SUMS_BY_NAME);
        backlog.count = waiting->count;
        ok = statements_export(&backlog.base, query, sink, context, error);
    }
    buf_fini(&backlog.marks);
    buf_fini(&backlog.page);
    return ok;
}
