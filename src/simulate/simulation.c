#include "simulate/simulation.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/json_reader.h"
#include "base/json_writer.h"
#include "base/printable.h"
#include "base/rfc3339.h"
#include "config/limit.h"

enum { RECORDS_PER_PROGRESS = 1 << 14 };

static bool are_alike(const struct log_record *a, const struct log_record *b)
{
    return a->traits == b->traits && !a->key.len == !b->key.len && !a->model.len == !b->model.len &&
           !a->request.authority.len == !b->request.authority.len;
}

static void survey_add(struct log_survey *survey, struct log_record *record, const struct verdict *verdict)
{
    survey->has_keys |= record->key.len > 0 && !record->is_weirs;
    survey->has_key_field |= record->has_key_field;
    survey->has_whole_seconds |= !record->has_fraction;
    survey->has_others |= !record->is_weirs;
    survey->replayed += record->is_weirs;
    survey->changed += record->is_weirs && record->outcome != verdict->outcome;
    for (size_t at = 0; at < survey->sample_count; at++)
        if (are_alike(survey->samples[at], record))
            return;
    if (survey->sample_count < SAMPLES_MAX) {
        record->references++;
        survey->samples[survey->sample_count++] = record;
    }
}

static void write_verdict(struct simulation *simulation, const struct log_record *record,
                          const struct verdict *verdict, const struct caller_row *caller)
{
#define X(constant, name) [constant] = SPAN_INIT(name),
    static const struct span OUTCOMES[] = {USAGE_OUTCOMES(X)};
#undef X
    char time[RFC3339_SIZE];
    struct buf *file = &simulation->scores.scratch;
    struct json_writer json = {.out = &simulation->line};
    buf_clear(json.out);
    buf_clear(file);
    text_add_printable(file, span_of(record->file));
    json_write_open(&json, NULL, '{');
    json_write_plain(&json, "time", rfc3339_format(record->began_ns, time));
    json_write_string(&json, "file", buf_span(file));
    json_write_u64(&json, "line", record->line);
    json_write_plain(&json, "event", OUTCOMES[verdict->outcome]);
    json_write_string(&json, "caller", name_table_text(&simulation->scores.callers, caller->row.named.name));
    if (verdict->limit.len)
        json_write_plain(&json, "limit", verdict->limit);
    else
        json_write_null(&json, "limit");
    json_write_end_line(&json);
    fputs(buf_text(json.out), simulation->options.verdicts);
}

bool simulation_is_verdicts(struct span start)
{
    static const struct span NAMES[] = {SPAN_INIT("time"), SPAN_INIT("file"), SPAN_INIT("line"),
                                        SPAN_INIT("event"), SPAN_INIT("caller")};
    struct json_reader reader = {.rest = start};
    struct span name;
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return false;
    json_read_enter(&reader);
    for (size_t at = 0; at < COUNT_OF(NAMES); at++) {
        if (!json_read_member(&reader, &name) || !span_equal(name, NAMES[at]))
            return false;
        json_read_skip(&reader);
    }
    return true;
}

/* False without memory. */
static bool simulate(struct simulation *simulation, struct log_record *record)
{
    struct scores *scores = &simulation->scores;
    struct verdict verdict;
    if (!simulator_decide(simulation->simulator, record, &verdict))
        return false;
    struct caller_row *caller = scores_add(scores, record, &verdict);
    if (!caller)
        return false;
    survey_add(&simulation->survey, record, &verdict);
    if (simulation->options.verdicts)
        write_verdict(simulation, record, &verdict, caller);
    const size_t number = (size_t)(caller - (struct caller_row *)name_table_at(&scores->callers, 0));
    if (simulation->options.spared_ppm && verdict.cost &&
        !gauge_add(&simulation->gauge, number, verdict.cost, record->began_ns))
        return false;
    if (!simulation->against)
        return true;
    if (!simulator_decide(simulation->against, record, &verdict))
        return false;
    totals_add(&simulation->against_totals, verdict.outcome);
    caller->turned_away_against += verdict.outcome == USAGE_REFUSED || verdict.outcome == USAGE_REJECTED;
    return true;
}

/* With many callers, most of a decision's time would go in waiting for memory. */
static void prefetch(const struct simulation *simulation, const struct log_record *next)
{
    if (!next)
        return;
    char text[SUBJECT_TEXT_SIZE];
    const struct span caller = next->key.len ? next->key : address_subject(&next->address, text);
    simulator_prefetch(simulation->simulator, caller);
    name_table_prefetch(&simulation->scores.callers, hash_span(caller, hash_seed));
}

static bool simulate_all(struct simulation *simulation, struct error *error)
{
    const struct simulation_options *options = &simulation->options;
    for (struct log_record *record; merge_next(simulation->merge, &record, error);) {
        if (!record)
            return true;
        prefetch(simulation, merge_peek(simulation->merge));
        const bool has_memory = simulate(simulation, record);
        log_record_release(record);
        if (!has_memory)
            return error_set(error, "out of memory");
        if (options->progress && simulation->scores.totals.requests % RECORDS_PER_PROGRESS == 0)
            options->progress(merge_counts(simulation->merge)->lines, merge_percent(simulation->merge));
    }
    return false;
}

/* Results */

static bool is_declared(const struct config *config, const struct limit *limit)
{
    return limit != config->failed_auth && limit != config->preflight;
}

/* Limits of one name are reported as one. A built-in limit is listed only once it has refused. */
static bool count_limits(struct simulation *simulation)
{
    const struct config *config = simulation->options.main.config;
    struct name_table *limits = &simulation->scores.limits;
    for (size_t at = 0; at < config->all_limits.count; at++) {
        const struct limit *limit = config->all_limits.at[at];
        const struct limit_counts *counts = simulator_counts(simulation->simulator, limit);
        if (!is_declared(config, limit) && !counts->shadowed &&
            !name_table_find(limits, hash_span(limit->name, hash_seed)))
            continue;
        struct limit_row *row = name_table_row(limits, limit->name);
        if (!row)
            return false;
        row->row.requests += counts->met;
        row->shadowed += counts->shadowed;
        row->missed += counts->missed;
        row->shadow |= limit->shadow;
        if (!row->limit)
            row->limit = limit;
        if (counts->missed)
            row->gap = counts->gap;
    }
    return true;
}

static int compare_losses(const void *left, const void *right)
{
    const struct caller_row *a = *(const struct caller_row *const *)left,
                            *b = *(const struct caller_row *const *)right;
    if (caller_loss(a) != caller_loss(b))
        return caller_loss(a) > caller_loss(b) ? -1 : 1;
    return (a > b) - (a < b);
}

static bool find_changes(struct simulation *simulation)
{
    const struct name_table *callers = &simulation->scores.callers;
    simulation->changes = calloc(callers->count, sizeof(const struct caller_row *));
    if (!simulation->changes)
        return false;
    for (size_t at = 0; at < callers->count; at++) {
        const struct caller_row *caller = name_table_at(callers, at);
        if (caller_loss(caller) != 0)
            simulation->changes[simulation->change_count++] = caller;
        simulation->loser_count += caller_loss(caller) > 0;
    }
    qsort(simulation->changes, simulation->change_count, sizeof(const struct caller_row *), compare_losses);
    return true;
}

static bool conclude(struct simulation *simulation, struct error *error)
{
    const struct simulation_options *options = &simulation->options;
    const struct merge_counts *counts = merge_counts(simulation->merge);
    if (simulation->scores.totals.requests == 0 && counts->skips[SKIP_JUNK].count)
        return error_set(error, "there is no request in %s (line %" PRIu64 ": %s)",
                         counts->skips[SKIP_JUNK].file, counts->skips[SKIP_JUNK].line, skip_cause(SKIP_JUNK));
    if (simulation->scores.totals.requests == 0)
        return error_set(error, "there is no request in %s",
                         options->path_count > 1 ? "these logs" : *options->paths);
    if (options->key && !simulation->survey.has_key_field)
        return error_set(error, "--key %s: no line of the log has such a field, header or parameter",
                         options->key);
    if (options->spared_ppm)
        simulation->suggestion = gauge_suggest(&simulation->gauge, options->spared_ppm);
    if (!count_limits(simulation))
        return error_set(error, "out of memory");
    scores_sort(&simulation->scores);
    return !simulation->against || find_changes(simulation) || error_set(error, "out of memory");
}

/* Whether it might look at a header other than the usual ones for credentials and addresses. */
static bool names_headers(const struct config *config)
{
    bool found = false;
    for (size_t at = 0; config && at < config->all_limits.count; at++)
        found |= limit_is_per(config->all_limits.at[at], PER_HEADER);
    for (size_t at = 0; config && at < config->route_count; at++)
        found |= config->routes[at].conditions != NULL;
    for (size_t at = 0; config && at < config->key_from_count; at++)
        found |= config->key_from[at].place == KEY_IN_HEADER &&
                 !span_starts(config->key_from[at].name, SPAN("x-"));
    return found;
}

bool simulation_run(struct simulation *simulation, const struct simulation_options *options,
                    struct error *error)
{
    *simulation = (struct simulation){.options = *options};
    scores_init(&simulation->scores, options->key);
    struct error cause;
    if (!(simulation->parser = log_parser_new(options->format, options->key, &cause)))
        return error_set(error, "--format: %s", cause.text);
    if (!options->key && !names_headers(options->main.config) && !names_headers(options->against.config))
        log_parser_drop_agent_and_referrer(simulation->parser);
    if (!(simulation->simulator = simulator_new(&options->main, error)))
        return false;
    if (options->against.config && !(simulation->against = simulator_new(&options->against, error)))
        return false;
    if (options->spared_ppm && !gauge_init(&simulation->gauge, options->main.config))
        return error_set(error, "out of memory");
    simulation->merge = merge_new(simulation->parser, options->paths, options->path_count, error);
    return simulation->merge && simulate_all(simulation, error) && conclude(simulation, error);
}

void simulation_fini(struct simulation *simulation)
{
    for (size_t at = 0; at < simulation->survey.sample_count; at++)
        log_record_release(simulation->survey.samples[at]);
    free((void *)simulation->changes);
    scores_fini(&simulation->scores);
    buf_fini(&simulation->line);
    gauge_fini(&simulation->gauge);
    simulator_free(simulation->against);
    simulator_free(simulation->simulator);
    merge_free(simulation->merge);
    log_parser_free(simulation->parser);
}
