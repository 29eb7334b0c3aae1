#include "usage/metrics.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "base/printable.h"

void metrics_fini(struct metrics *metrics)
{
    for (size_t i = 0; i < metrics->limit_count; i++)
        free(metrics->limits[i].name);
    labels_fini(metrics->labels);
    sums_fini(&metrics->models);
}

/* NULL past METRICS_LIMITS names. */
static struct limit_metrics *limit_of(struct metrics *metrics, const struct hashed_event *event)
{
    for (size_t i = 0; i < metrics->limit_count; i++)
        if (metrics->limits[i].hash == event->limit)
            return &metrics->limits[i];
    if (metrics->limit_count == METRICS_LIMITS)
        return NULL;
    struct buf name = {0};
    event_add_limit(&name, event);
    struct limit_metrics *limit = &metrics->limits[metrics->limit_count++];
    *limit = (struct limit_metrics){.hash = event->limit, .name = span_dup(buf_span(&name))};
    buf_fini(&name);
    return limit;
}

void metrics_count(struct metrics *metrics, const struct hashed_event *event)
{
    const struct packed_event *packed = event->packed;
    labels_count(metrics->labels, packed);
    struct limit_metrics *limit = event->limit ? limit_of(metrics, event) : NULL;
    if (limit)
        limit->hits[packed->outcome == USAGE_REFUSED]++;
}

void metrics_count_tokens(struct metrics *metrics, struct span model, const struct usage_amounts *amounts)
{
    const struct statement_counts counts = {.of = {[COUNT_INPUT_TOKENS] = amounts->input_tokens,
                                                   [COUNT_CACHED_TOKENS] = amounts->cached_tokens,
                                                   [COUNT_OUTPUT_TOKENS] = amounts->output_tokens,
                                                   [COUNT_MONEY] = amounts->money}};
    char text[3 * UINT8_MAX];
    const struct span label = {text, (size_t)(put_printable(text, span_take(model, UINT8_MAX)) - text)};
    if (!sums_add(&metrics->models, label, 0, &counts, METRICS_MODELS))
        sums_add(&metrics->models, SPAN(OTHER_MODELS), 0, &counts, METRICS_MODELS + 1);
}

void metrics_write_head(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP weir_%s %s\n# TYPE weir_%s %s\n", name, help, name, type);
}

void metrics_write_one(struct buf *out, const char *name, const char *help, uint64_t value)
{
    metrics_write_head(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    buf_printf(out, "weir_%s %" PRIu64 "\n", name, value);
}

static void write_sample(struct buf *out, const char *name, const char *label, const char *text,
                         uint64_t value)
{
    buf_printf(out, "weir_%s{%s=", name, label);
    json_quote(out, span_of(text));
    buf_printf(out, "} %" PRIu64 "\n", value);
}

/* The names of the limits without a hit, as an object's keys. They are written as 0, since Prometheus sees no
 * increase in a series' first sample. Once the table is full, 0 might be untrue. */
static json_t *quiet_limits(const struct metrics *metrics, const struct limits *in_force)
{
    json_t *names = json_object();
    for (size_t i = 0; i < in_force->count && metrics->limit_count < METRICS_LIMITS; i++)
        json_object_set_new(names, in_force->at[i]->name.ptr, json_null());
    for (size_t i = 0; i < metrics->limit_count; i++)
        json_object_del(names, metrics->limits[i].name);
    return names;
}

static void write_limits(const struct metrics *metrics, const struct limits *in_force, struct buf *out)
{
    static const char *const FAMILIES[2][2] = {
        {"shadow_refusals_total", "Requests that a limit in shadow would have refused."},
        {"refusals_total", "Requests refused, by limit."}};
    json_t *quiet = quiet_limits(metrics, in_force);
    for (size_t refused = 0; refused < COUNT_OF(FAMILIES); refused++) {
        const char *name = FAMILIES[refused][0];
        metrics_write_head(out, name, "counter", FAMILIES[refused][1]);
        for (size_t i = 0; i < metrics->limit_count; i++)
            write_sample(out, name, "limit", metrics->limits[i].name, metrics->limits[i].hits[refused]);
        for (void *at = json_object_iter(quiet); at; at = json_object_iter_next(quiet, at))
            write_sample(out, name, "limit", json_object_iter_key(at), 0);
    }
    json_decref(quiet);
}

static void write_models(const struct metrics *metrics, struct buf *out, enum statement_count count,
                         const char *name, const char *help)
{
    metrics_write_head(out, name, "counter", help);
    struct span rest = buf_span(&metrics->models.entries);
    for (const struct sum *sum; (sum = sums_next(&rest));) {
        buf_printf(out, "weir_%s{model=", name);
        json_quote(out, sum_name(sum));
        buf_add(out, SPAN("} "));
        if (count == COUNT_MONEY)
            money_format(out, sum->counts.of[count]);
        else
            buf_add_u64(out, sum->counts.of[count]);
        buf_add_char(out, '\n');
    }
}

void metrics_write(const struct metrics *metrics, const struct limits *in_force, struct buf *out)
{
    labels_write(metrics->labels, out);
    write_limits(metrics, in_force, out);
    metrics_write_one(out, "overage_total", "Units and tokens spent past the counts of limits.",
                      metrics->overage);
    metrics_write_head(out, "overage_money_total", "counter", "Money spent past them.");
    buf_add(out, SPAN("weir_overage_money_total "));
    money_format(out, metrics->overage_money);
    buf_add_char(out, '\n');
    write_models(metrics, out, COUNT_INPUT_TOKENS, "input_tokens_total", "Tokens of prompts, by model.");
    write_models(metrics, out, COUNT_CACHED_TOKENS, "cached_input_tokens_total",
                 "Those that the provider had cached.");
    write_models(metrics, out, COUNT_OUTPUT_TOKENS, "output_tokens_total", "Tokens generated, by model.");
    write_models(metrics, out, COUNT_MONEY, "money_spent_total", "What tokens cost, by model.");
    metrics_write_one(out, "statement_lost_requests_total",
                      "Requests missing from statements, as they could be neither saved nor held.",
                      metrics->unbilled_requests);
    metrics_write_one(out, "usage_failed_saves_total", "Attempts to store usage that failed.",
                      metrics->failed_saves);
    metrics_write_one(out, "usage_lost_requests_total",
                      "Requests missing from usage after a long store outage.", metrics->lost_requests);
}
