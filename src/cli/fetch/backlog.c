#include "cli/fetch/backlog.h"

#include <curl/curl.h>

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

/* A line's headers and the base are left out, so that a token or an address may change between runs. */
static uint64_t hash_request(const struct backlog *backlog, const struct entry *entry)
{
    uint64_t hash = job_state_hash(&backlog->state, method_of(backlog, entry), 0);
    hash = job_state_hash(&backlog->state, span_skip(entry->url, entry->base_len), hash);
    return job_state_hash(&backlog->state, body_of(backlog, entry), hash);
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
    listed->id_hash = results_hash_id(&backlog->state, listed->id);
    job_state_prefetch(&backlog->state, listed->id_hash);
    listed->request_hash = hash_request(backlog, &listed->entry);
    *place = job_state_find(&backlog->state, listed->id_hash, row);
    listed->sending = row->sending;
    if (backlog->state.failure)
        return error_set(&backlog->source->lines.error, "cannot use a temporary file in $TMPDIR: %s",
                         strerror(backlog->state.failure));
    return true;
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
        backlog->has_writes = backlog->has_writes || !launcher_is_read(method_of(backlog, &listed->entry));
        if (row.id) {
            error_format(&why, "the id %.*s is an earlier line's too; a line without one has its number",
                         SPAN_ARG(span_take(listed->id, 200)));
            source_fail(backlog->source, why.text);
            return;
        }
        if (backlog->total + 1 == backlog->state.capacity) {
            fail_changed(backlog);
            return;
        }
        job_state_put(
            &backlog->state, place,
            &(struct state_row){listed->id_hash, .request = state_row_request(listed->request_hash)});
    }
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
    if (!pass(backlog, enter_all, error))
        return CURLE_URL_MALFORMAT;
    if (results && !job_state_recall(state, error))
        return EXIT_MISTAKE;
    if (state->any_changed && !pass(backlog, refuse_changes, error))
        return CURLE_URL_MALFORMAT;
    if (results && !results_recall(results, state, &backlog->earlier, error))
        return EXIT_MISTAKE;
    backlog->left = backlog->total - backlog->earlier.finished;
    return 0;
}

void backlog_fini(struct backlog *backlog)
{
    job_state_fini(&backlog->state);
    credentials_fini(&backlog->credentials);
}

bool backlog_next(struct backlog *backlog, struct listed *listed)
{
    struct state_row row;
    for (uint64_t place; backlog->left;) {
        if (!read_next(backlog, listed, &row, &place))
            return !*backlog->source->lines.error.text && fail_changed(backlog);
        if (!row.id || row.request != state_row_request(listed->request_hash))
            return fail_changed(backlog);
        if (!row.finished) {
            backlog->left--;
            return true;
        }
    }
    return false;
}
