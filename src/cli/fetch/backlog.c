#include "cli/fetch/backlog.h"

#include <curl/curl.h>
#include <inttypes.h>

#include "cli/args.h"
#include "cli/fetch/launcher.h"

static struct span body_of(const struct backlog *backlog, const struct entry *entry)
{
    const struct weir_request *defaults = backlog->defaults;
    return entry->body.ptr ? entry->body : (struct span){defaults->body, defaults->body_len};
}

static struct span method_of(const struct backlog *backlog, const struct entry *entry)
{
    const struct span method = entry->method.len ? entry->method : span_of(backlog->defaults->method);
    if (method.len)
        return method;
    return body_of(backlog, entry).ptr ? SPAN("POST") : SPAN("GET");
}

/* A line's headers and the base stay out of `request`, so that a token or an address may change between runs.
 */
static struct mark mark_of(const struct backlog *backlog, const struct listed *listed)
{
    const struct job_state *state = &backlog->state;
    const struct entry *entry = &listed->entry;
    const struct span method = method_of(backlog, entry);
    struct mark mark = {results_hash_id(state, listed->id),
                        .line = entry->id.len ? 0 : (uint32_t)listed->line,
                        .is_write = !launcher_is_read(method)};
    row_table_prefetch(&state->rows, mark.id);
    mark.request = job_state_hash(state, method, 0);
    mark.request = job_state_hash(state, span_skip(entry->url, entry->base_len), mark.request);
    mark.request = job_state_hash(state, body_of(backlog, entry), mark.request);
    mark.headers = job_state_hash(state, entry->headers, 0);
    return mark;
}

static uint32_t hash_defaults(const struct backlog *backlog)
{
    const struct weir_request *defaults = backlog->defaults;
    uint64_t hash = job_state_hash(&backlog->state, backlog->source->base, 0);
    for (size_t i = 0; i < defaults->header_count; i++) {
        hash = job_state_hash(&backlog->state, span_of(defaults->headers[i].name), hash);
        hash = job_state_hash(&backlog->state, span_of(defaults->headers[i].value), hash);
    }
    return (uint32_t)hash;
}

static bool read_next(struct backlog *backlog, struct listed *listed, struct state_row *row, uint64_t *place)
{
    if (!source_next(backlog->source, &listed->entry))
        return false;
    listed->line = backlog->source->lines.number;
    listed->id = listed->entry.id;
    if (!listed->id.len)
        listed->id =
            (struct span){listed->number, (size_t)(put_u64(listed->number, listed->line) - listed->number)};
    listed->mark = mark_of(backlog, listed);
    *place = row_table_find(&backlog->state.rows, listed->mark.id, row);
    listed->mark.sending = row->sending;
    return row_table_check(&backlog->state.rows, &backlog->source->lines.error);
}

static bool fail_changed(struct backlog *backlog)
{
    return source_fail(backlog->source, "the file changed while it was being read; run the command again");
}

static void enter_all(struct backlog *backlog, struct listed *listed)
{
    struct state_row row;
    for (uint64_t place; read_next(backlog, listed, &row, &place); backlog->total++) {
        struct error why;
        if (!credentials_check(&backlog->credentials, listed->entry.url, &why)) {
            source_fail(backlog->source, why.text);
            return;
        }
        backlog->has_writes |= listed->mark.is_write;
        if (row.id) {
            error_format(&why, "the id %.*s is an earlier line's too; a line without one has its number",
                         SPAN_ARG(span_take(listed->id, 200)));
            source_fail(backlog->source, why.text);
            return;
        }
        if (backlog->total + 1 == backlog->state.rows.capacity) {
            fail_changed(backlog);
            return;
        }
        row = state_row_of(&listed->mark);
        row_table_put(&backlog->state.rows, place, &row);
    }
}

/* A write without an id is known only by its line, and may have been reformatted as well as moved. So while
 * one is missing, any unsent write could be it. */
static void refuse_repeats(struct backlog *backlog, struct listed *listed)
{
    struct strays *strays = &backlog->strays;
    struct lines *lines = &backlog->source->lines;
    struct state_row row;
    for (uint64_t place; read_next(backlog, listed, &row, &place);) {
        if (!listed->mark.is_write || row.sending != SENDING_NONE)
            continue;
        if (strays->line) {
            error_format(
                &lines->error,
                "%s:%" PRIu32 ": the write that was sent from this line has been changed or moved, and "
                "could be sent twice; put it back, with an empty line for each that you delete above it",
                lines->name, strays->line);
            return;
        }
        const enum stray_kind kind = strays_match(strays, &listed->mark);
        const bool has_new_id = listed->entry.id.len && !row.changed;
        if (kind == STRAY_SENT || (kind == STRAY_FAILED && !has_new_id)) {
            source_fail(backlog->source, "this write was sent under another id or line number; put it back "
                                         "there, and add a copy with a new \"id\" if you want it sent again");
            return;
        }
        backlog->renamed += kind == STRAY_FAILED;
    }
    strays_check(strays, &lines->error);
}

/* Its result would be taken for that of the new request. */
static void refuse_changes(struct backlog *backlog, struct listed *listed)
{
    struct state_row row;
    for (uint64_t place; read_next(backlog, listed, &row, &place);) {
        if (row.changed && row.sending != SENDING_NONE) {
            source_fail(backlog->source,
                        "another request was sent under this line's id or number; put that one "
                        "back, give this one a new \"id\", or name another file with --results");
            return;
        }
    }
}

static bool pass(struct backlog *backlog, void (*over)(struct backlog *, struct listed *),
                 struct error *error)
{
    struct listed listed = {0};
    over(backlog, &listed);
    buf_fini(&listed.entry.text);
    source_rewind(backlog->source);
    *error = backlog->source->lines.error;
    return !*error->text;
}

int backlog_prepare(struct backlog *backlog, const char *results, struct error *error)
{
    struct lines *lines = &backlog->source->lines;
    struct job_state *state = &backlog->state;
    if (backlog->source->json)
        credentials_init(&backlog->credentials, backlog->defaults, backlog->source->query,
                         backlog->source->base);
    for (struct span line; lines_next(lines, &line);)
        continue;
    const size_t count = lines->number + 1; /* and perhaps one that is too long */
    lines_rewind(lines);
    *lines->error.text = '\0';
    if (!job_state_init(state, count, error) ||
        (results && !job_state_open(state, results, &backlog->lost, error)))
        return EXIT_MISTAKE;
    state->defaults = hash_defaults(backlog);
    if (!pass(backlog, enter_all, error))
        return CURLE_URL_MALFORMAT;
    if (results && !job_state_recall(state, error))
        return EXIT_MISTAKE;
    if (state->any_unmatched && !strays_find(&backlog->strays, state, results, error))
        return EXIT_MISTAKE;
    if ((state->any_unmatched && !pass(backlog, refuse_repeats, error)) ||
        (state->any_changed && !pass(backlog, refuse_changes, error)))
        return CURLE_URL_MALFORMAT;
    if (results && !results_recall(results, state, &backlog->earlier, error))
        return EXIT_MISTAKE;
    backlog->left = backlog->total - backlog->earlier.finished;
    return 0;
}

void backlog_fini(struct backlog *backlog)
{
    job_state_fini(&backlog->state);
    strays_fini(&backlog->strays);
    credentials_fini(&backlog->credentials);
}

bool backlog_next(struct backlog *backlog, struct listed *listed)
{
    struct state_row row;
    for (uint64_t place; backlog->left;) {
        if (!read_next(backlog, listed, &row, &place))
            return !*backlog->source->lines.error.text && fail_changed(backlog);
        if (!state_row_has_request(&row, &listed->mark))
            return fail_changed(backlog);
        if (!row.finished) {
            backlog->left--;
            return true;
        }
    }
    return false;
}
