#include "cli/fetch/results.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "base/json_writer.h"
#include "base/printable.h"
#include "cli/fetch/json_path.h"
#include "cli/fetch/lines.h"
#include "cli/fetch/output.h"
#include "cli/fetch/verbose.h"

#define RESULT_START "{\"id\":"

enum { MOST_RESULT_BYTES = 512 << 20 }; /* escapes can make a body six times as long */

/* ---- Writing ---- */

static void write_base64(struct json_writer *json, const char *name, struct span bytes)
{
    json_write_open(json, name, '"');
    unsigned char *out = (unsigned char *)buf_reserve(json->out, bytes.len / 3 * 4 + 4);
    if (out)
        json->out->len += EVP_EncodeBlock(out, (const unsigned char *)bytes.ptr, (int)bytes.len);
    json_write_close(json, '"');
}

static void write_body(struct json_writer *json, const struct result *result)
{
    const struct span body = result->body;
    if (span_icontains(http_value(result->head, FIELD_CONTENT_TYPE), SPAN("json")) &&
        json_valid(json_without_bom(body), 1)) {
        json_write_raw(json, "body", SPAN(""));
        json_put_compact(json->out, json_without_bom(body));
    } else if (text_is_utf8(body)) {
        json_write_string(json, "body", body);
    } else {
        write_base64(json, "body", body);
        json_write_plain(json, "encoding", SPAN("base64"));
    }
}

static void write_printable(struct json_writer *json, const char *name, struct span bytes)
{
    struct buf text = {0};
    text_add_printable(&text, bytes);
    json_write_string(json, name, buf_span(&text));
    buf_fini(&text);
}

/* Fields of one name are joined, where the first stands. */
static void write_headers(struct json_writer *json, const struct http_head *head)
{
    struct buf text = {0};
    json_write_open(json, "headers", '{');
    HTTP_EACH_FIELD (field, head) {
        if (http_value_named(head, field->name).ptr != field->value.ptr)
            continue;
        buf_clear(&text);
        for (size_t i = 0; i < field->name.len; i++)
            buf_add_char(&text, ascii_lower(field->name.ptr[i]));
        json_write_name(json, buf_span(&text));
        buf_clear(&text);
        HTTP_EACH_FIELD (other, head)
            if (span_iequal(other->name, field->name))
                buf_printf(&text, "%s%.*s", text.len ? ", " : "", SPAN_ARG(other->value));
        write_printable(json, NULL, buf_span(&text));
    }
    json_write_close(json, '}');
    buf_fini(&text);
}

void result_put(struct buf *out, const struct result *result)
{
    struct json_writer json = {.out = out};
    json_write_open(&json, NULL, '{');
    json_write_raw(&json, "id", result->id);
    if (result->entry->custom_id)
        json_write_raw(&json, "custom_id", result->id);
    if (!result->entry->id.len) {
        struct buf url = {0};
        verbose_put_hiding(&url, result->entry->url);
        json_write_string(&json, "url", buf_span(&url));
        buf_fini(&url);
    }
    json_write_u64(&json, "status", result->status);
    json_write_u64(&json, "attempts", result->attempts);
    if (result->retry)
        json_write_bool(&json, "retry", true);
    if (result->unknown)
        json_write_plain(&json, "outcome", SPAN("unknown"));
    if (result->with_headers && result->status)
        write_headers(&json, result->head);
    if (result->error)
        write_printable(&json, "error", span_of(result->error));
    else
        write_body(&json, result);
    json_write_end_line(&json);
}

/* ---- Reading ---- */

uint64_t results_hash_id(const struct job_state *state, struct span id)
{
    struct buf scratch = {0};
    const uint64_t hash = job_state_hash(state, json_scalar(id, &scratch), 0);
    buf_fini(&scratch);
    return hash;
}

struct stored {
    struct span id;
    uint64_t status;
    bool retry, has_error, unknown;
};

static bool parse(struct span line, struct stored *stored)
{
    struct json_reader reader = {.rest = line};
    bool has_status = false;
    *stored = (struct stored){0};
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return false;
    json_read_enter(&reader);
    for (struct span name; json_read_member(&reader, &name);) {
        const struct span value = json_read_text(&reader);
        if (span_equal(name, SPAN("id")))
            stored->id = value;
        if (span_equal(name, SPAN("status")))
            has_status = span_to_u64(value, &stored->status);
        stored->retry |= span_equal(name, SPAN("retry")) && span_equal(value, SPAN("true"));
        stored->unknown |= span_equal(name, SPAN("outcome")) && span_equal(value, SPAN("\"unknown\""));
        stored->has_error |= span_equal(name, SPAN("error")) && !span_equal(value, SPAN("null"));
    }
    return json_read_end(&reader) && stored->id.ptr && has_status;
}

/* Counts a result, and returns whether it stays. One goes when its line was refused and has been corrected.
 */
static bool take(struct job_state *state, const struct stored *stored, struct earlier_results *earlier)
{
    struct state_row row;
    const uint64_t place = row_table_find(&state->rows, results_hash_id(state, stored->id), &row);
    const bool had_no_effect = row.sending == SENDING_NONE;
    if (row.id && (stored->retry || (had_no_effect && (row.changed || row.amended))))
        return false;
    if (!row.id || row.finished)
        return true;
    row.finished = true;
    row_table_put(&state->rows, place, &row);
    earlier->finished++;
    earlier->broken += stored->has_error;
    earlier->refused += !stored->has_error && stored->status >= 400;
    earlier->correctable += had_no_effect && stored->status >= 400;
    return true;
}

/* A kill leaves the start of a line, and a power cut perhaps zeroes. */
static bool is_cut_short(const struct lines *lines, struct span line)
{
    return !lines->ended &&
           (!line.ptr[0] || span_starts(SPAN(RESULT_START), span_take(line, strlen(RESULT_START))));
}

/* Copies the results that stay to `kept`, unless that is NULL. Returns whether the file is fit to add to. */
static bool sift(struct lines *lines, struct job_state *state, struct earlier_results *earlier,
                 struct output *kept)
{
    bool fit = true;
    for (struct span line; lines_next(lines, &line);) {
        struct stored stored;
        line = span_trim(json_without_bom(line));
        const bool whole = parse(line, &stored), stays = whole && take(state, &stored, earlier);
        if (!whole && line.len && !is_cut_short(lines, line))
            return error_set(&lines->error,
                             "%s:%zu: this is no result of weir fetch; name another file with --results",
                             lines->name, lines->number);
        fit &= lines->ended && (stays || !line.len);
        if (stays && kept && !kept->failure &&
            (!write_all(kept->fd, line) || !write_all(kept->fd, SPAN("\n"))))
            kept->failure = errno;
    }
    return fit;
}

static void rewrite(struct lines *lines, struct job_state *state, struct earlier_results *earlier)
{
    struct output kept;
    output_open(&kept, lines->name);
    lines_rewind(lines);
    sift(lines, state, earlier, &kept);
    if (!kept.failure && fsync(kept.fd) != 0)
        kept.failure = errno;
    output_close(&kept, !*lines->error.text);
    if (kept.failure)
        error_format(&lines->error, "cannot rewrite %s: %s", lines->name, strerror(kept.failure));
}

/* If it fails, `error` is empty for a file that does not exist. */
static bool open_results(struct lines *lines, const char *path, struct error *error)
{
    lines_init(lines, open(path, O_RDONLY | O_CLOEXEC), path, MOST_RESULT_BYTES);
    *error->text = '\0';
    if (lines->fd < 0 && errno != ENOENT)
        error_format(error, "cannot read %s: %s", path, strerror(errno));
    return lines->fd >= 0;
}

bool results_each_failure(const char *path, const struct job_state *state,
                          void (*visit)(void *context, uint64_t id), void *context, struct error *error)
{
    struct lines lines;
    struct stored stored;
    if (!open_results(&lines, path, error))
        return !*error->text;
    for (struct span line; lines_next(&lines, &line);)
        if (parse(json_without_bom(line), &stored) && !stored.retry &&
            (stored.unknown || stored.status >= 400))
            visit(context, results_hash_id(state, stored.id));
    *error = lines.error;
    lines_fini(&lines);
    return !*error->text;
}

bool results_recall(const char *path, struct job_state *state, struct earlier_results *earlier,
                    struct error *error)
{
    struct lines lines;
    if (!open_results(&lines, path, error))
        return !*error->text;
    if (!sift(&lines, state, earlier, NULL) && !*lines.error.text)
        rewrite(&lines, state, earlier);
    *error = lines.error;
    lines_fini(&lines);
    return !*error->text;
}
