#include "simulate/log/merge.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/json_reader.h"
#include "simulate/heap.h"
#include "simulate/log/input.h"

/* A file that begins with this many lines of no known form is no log. */
enum { MOST_STRANGE_LINES = 10000 };

#define LATEST_NS (60 * NS_PER_S)

/* A file is open only from the time of its first request to its end, since a load balancer writes thousands.
 */
struct source {
    const char *path;
    struct input *input;
    uint64_t size, lines, strange_lines;
    uint64_t ended_ns; /* of the record before */
    enum skip mistake; /* on its first strange line */
    bool is_log, is_done;
};

struct merge {
    struct log_parser *parser;
    struct merge_counts counts;
    bool has_pipe;
    struct heap unread; /* sources, by the time that they have reached */

    /* The window. Most records come in order and only queue; the others go into the heap. */
    struct log_record *first, *last;
    struct heap stragglers;
    size_t held, held_bytes;
    uint64_t now_ns; /* of the record that left last */

    size_t source_count;
    struct source sources[];
};

const char *skip_name(enum skip skip)
{
#define X(constant, name, cause) [constant] = (name),
    static const char *const NAMES[] = {SKIPS(X)};
#undef X
    return NAMES[skip];
}

const char *skip_cause(enum skip skip)
{
#define X(constant, name, cause) [constant] = (cause),
    static const char *const CAUSES[] = {SKIPS(X)};
#undef X
    return CAUSES[skip];
}

static void count_skip(struct merge_counts *counts, enum skip skip, const char *file, uint64_t line)
{
    counts->skipped++;
    if (counts->skips[skip].count++ == 0)
        counts->skips[skip] = (struct skipped_lines){1, file, line};
}

/* Reading one file */

static bool is_no_log(const struct source *source, struct error *error)
{
    return error_set(
        error,
        "%s is no access log that Weir can read (its first line: %s). A log is UTF-8 text, plain "
        "or gzipped; --format describes a format of your own",
        source->path, skip_cause(source->mistake));
}

/* Rotating by copytruncate leaves NULs before the first line. */
static struct span trim_line(struct span line)
{
    while (line.len && line.ptr[0] == '\0')
        line = span_skip(line, 1);
    while (line.len && (line.ptr[line.len - 1] == '\r' || line.ptr[line.len - 1] == ' '))
        line.len--;
    return span_trim(line).len ? json_without_bom(line) : (struct span){0};
}

static void note_line(struct source *source, enum skip skip, struct merge_counts *counts)
{
    counts->lines++;
    source->is_log |= skip == SKIP_NONE || skip == SKIP_JUNK;
    if (skip == SKIP_NONE)
        return;
    count_skip(counts, skip, source->path, source->lines);
    source->strange_lines += skip != SKIP_NOTICE;
    if (!source->mistake)
        source->mistake = skip;
}

/* Sets `*record` to NULL at the file's end. */
static bool read_record(struct merge *merge, struct source *source, struct merge_counts *counts,
                        struct log_record **record, struct error *error)
{
    *record = NULL;
    if (!source->input && !(source->input = input_open(source->path)))
        return error_set(error, "cannot open %s: %s", source->path, strerror(errno));
    while (!*record && (source->is_log || source->strange_lines < MOST_STRANGE_LINES)) {
        struct span line = {0};
        const enum input_result result = input_next(source->input, &line);
        if (result == INPUT_FAILED)
            return error_set(error, "cannot read %s: %s", source->path, strerror(errno));
        if (result == INPUT_END)
            break;
        source->lines++;
        line = trim_line(line);
        if (result == INPUT_LINE && line.len == 0)
            continue;
        enum skip skip = result == INPUT_DAMAGED ? SKIP_DAMAGED : SKIP_LONG;
        if (result == INPUT_LINE)
            skip = log_parse(merge->parser, line, record);
        if (skip == SKIP_NO_MEMORY)
            return error_set(error, "out of memory");
        note_line(source, skip, counts);
    }
    return source->is_log || !source->mistake || is_no_log(source, error);
}

/* Finds the time at which a file begins, and leaves it unread. */
static bool probe(struct merge *merge, struct source *source, struct error *error)
{
    struct source trial = *source;
    struct log_record *record;
    const bool was_read = read_record(merge, &trial, &(struct merge_counts){0}, &record, error);
    source->ended_ns = record ? record->began_ns : 0;
    log_record_release(record);
    input_close(trial.input);
    return was_read;
}

static bool add_source(struct merge *merge, const char *path, struct error *error)
{
    struct source *source = &merge->sources[merge->source_count++];
    struct stat status = {0};
    source->path = path;
    if (strcmp(path, "-") != 0 && stat(path, &status) != 0)
        return error_set(error, "cannot open %s: %s", path, strerror(errno));
    source->size = (uint64_t)status.st_size;
    merge->has_pipe |= !S_ISREG(status.st_mode);
    if (S_ISREG(status.st_mode) && !probe(merge, source, error))
        return false;
    return heap_add(&merge->unread, source->ended_ns, source) || error_set(error, "out of memory");
}

struct merge *merge_new(struct log_parser *parser, char *const *paths, size_t count, struct error *error)
{
    struct merge *merge = calloc(1, sizeof *merge + count * sizeof *merge->sources);
    if (!merge) {
        error_format(error, "out of memory");
        return NULL;
    }
    merge->parser = parser;
    for (size_t at = 0; at < count; at++) {
        if (!add_source(merge, paths[at], error)) {
            merge_free(merge);
            return NULL;
        }
    }
    return merge;
}

/* The window */

static bool hold(struct merge *merge, struct log_record *record, struct error *error)
{
    /* A long request may be late although its line is not. */
    if (record->began_ns + record->duration_ns + LATEST_NS < merge->now_ns) {
        count_skip(&merge->counts, SKIP_ORDER, record->file, record->line);
        log_record_release(record);
        return true;
    }
    if (!merge->first) {
        merge->first = merge->last = record;
    } else if (record->began_ns >= merge->last->began_ns) {
        merge->last = merge->last->next = record;
    } else if (!heap_add(&merge->stragglers, record->began_ns, record)) {
        log_record_release(record);
        return error_set(error, "out of memory");
    }
    merge->held++;
    merge->held_bytes += record->size;
    return true;
}

/* Of two records of one time, one in the queue came before one in the heap. */
static struct log_record *let_go(struct merge *merge)
{
    struct log_record *record = merge->first;
    if (record && record->began_ns <= heap_first_ns(&merge->stragglers))
        merge->first = record->next;
    else
        record = heap_take(&merge->stragglers);
    if (!record)
        return NULL;
    /* A record has left the cache by the time that it leaves the window. */
    for (size_t at = 0; merge->first && merge->first->next && at < sizeof *record + 128; at += 64)
        __builtin_prefetch((const char *)merge->first->next + at);
    merge->held--;
    merge->held_bytes -= record->size;
    merge->counts.late += record->began_ns < merge->now_ns;
    merge->now_ns = record->began_ns = MAX(record->began_ns, merge->now_ns);
    return record;
}

static bool read_earliest(struct merge *merge, struct error *error)
{
    struct source *source = heap_take(&merge->unread);
    struct log_record *record;
    if (!read_record(merge, source, &merge->counts, &record, error))
        return false;
    if (!record) {
        input_close(source->input);
        source->input = NULL;
        source->is_done = true;
        return true;
    }
    record->file = source->path;
    record->line = source->lines;
    /* The earlier of two, so that one line with a wrong date does not hold its file back. */
    const uint64_t ended_ns = record->began_ns + record->duration_ns;
    heap_add(&merge->unread, MIN(ended_ns, source->ended_ns), source);
    source->ended_ns = ended_ns;
    return hold(merge, record, error);
}

bool merge_next(struct merge *merge, struct log_record **record, struct error *error)
{
    while (merge->unread.count && merge->held < MERGE_WINDOW_LINES && merge->held_bytes < MERGE_WINDOW_BYTES)
        if (!read_earliest(merge, error))
            return false;
    *record = let_go(merge);
    return true;
}

void merge_free(struct merge *merge)
{
    if (!merge)
        return;
    while (merge->held)
        log_record_release(let_go(merge));
    for (size_t at = 0; at < merge->source_count; at++)
        input_close(merge->sources[at].input);
    heap_fini(&merge->unread);
    heap_fini(&merge->stragglers);
    free(merge);
}

const struct log_record *merge_peek(const struct merge *merge)
{
    return merge->first;
}

const struct merge_counts *merge_counts(const struct merge *merge)
{
    return &merge->counts;
}

int merge_percent(const struct merge *merge)
{
    uint64_t read = 0, size = 0;
    for (const struct source *source = merge->sources; source < merge->sources + merge->source_count;
         source++) {
        size += source->size;
        if (source->is_done)
            read += source->size;
        else if (source->input)
            read += MIN(input_offset(source->input), source->size);
    }
    return merge->has_pipe ? -1 : (int)(100 * read / MAX(size, 1));
}
