#include "cli/fetch/strays.h"

#include <assert.h>

#include "cli/fetch/results.h"

struct id_row {
    uint64_t id;
    uint64_t last_mark : 63, failed : 1;
};

struct request_row {
    uint64_t key;
    enum stray_kind kind;
};

static_assert(sizeof(struct id_row) == ROW_BYTES && sizeof(struct request_row) == ROW_BYTES, "they are rows");

static uint64_t key_with_headers(const struct mark *mark)
{
    return MAX(mark->request ^ mark->headers, 1);
}

static void note_id(void *context, const struct mark *mark, uint64_t number)
{
    struct strays *strays = context;
    struct id_row row;
    const uint64_t place = row_table_find(&strays->ids, mark->id, &row);
    row_table_put(&strays->ids, place, &(struct id_row){mark->id, .last_mark = number});
}

static void note_failure(void *context, uint64_t id)
{
    struct strays *strays = context;
    struct id_row row;
    const uint64_t place = row_table_find(&strays->ids, id, &row);
    row.failed = true;
    if (row.id)
        row_table_put(&strays->ids, place, &row);
}

/* A line that differs from its mark only in its headers may have a new token. It may also have changed places
 * with a line like it, which then has the mark's headers. */
static void note_request(void *context, const struct mark *mark, uint64_t number)
{
    struct strays *strays = context;
    struct id_row id;
    struct state_row line;
    struct request_row row;
    row_table_find(&strays->ids, mark->id, &id);
    if (id.last_mark != number || !mark_is_sent_write(mark))
        return;
    row_table_find(&strays->state->rows, mark->id, &line);
    const bool in_place = state_row_has_request(&line, mark);
    if (in_place && state_row_has_headers(&line, mark))
        return;
    if (!in_place && !id.failed && !strays->line)
        strays->line = mark->line;
    const uint64_t key = in_place ? key_with_headers(mark) : mark->request;
    const uint64_t place = row_table_find(&strays->requests, key, &row);
    row.key = key;
    if (row.kind != STRAY_SENT)
        row.kind = id.failed && !in_place ? STRAY_FAILED : STRAY_SENT;
    row_table_put(&strays->requests, place, &row);
}

bool strays_find(struct strays *strays, struct job_state *state, const char *results, struct error *error)
{
    *strays = (struct strays){.state = state};
    return row_table_init(&strays->ids, state->recalled, error) &&
           row_table_init(&strays->requests, state->recalled, error) &&
           job_state_each_mark(state, note_id, strays, error) &&
           results_each_failure(results, state, note_failure, strays, error) &&
           job_state_each_mark(state, note_request, strays, error) && strays_check(strays, error);
}

void strays_fini(struct strays *strays)
{
    row_table_fini(&strays->ids);
    row_table_fini(&strays->requests);
}

enum stray_kind strays_match(struct strays *strays, const struct mark *line)
{
    struct request_row any, exact;
    row_table_find(&strays->requests, line->request, &any);
    row_table_find(&strays->requests, key_with_headers(line), &exact);
    return MAX(any.kind, exact.kind);
}

bool strays_check(const struct strays *strays, struct error *error)
{
    return row_table_check(&strays->ids, error) && row_table_check(&strays->requests, error);
}
