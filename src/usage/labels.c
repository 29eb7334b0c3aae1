#include "usage/labels.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "base/printable.h"
#include "config/pattern.h"
#include "usage/metrics.h"

_Static_assert(SERIES_MOST <= UINT8_MAX + 1, "an event has a byte for each series");

static const uint64_t BUCKETS_US[DURATION_BUCKETS] = {
    500, 1000, 2500, 5000, 10000, 25000, 50000, 100000, 250000, 500000, 1000000, 2500000, 10000000, 60000000};

void labels_fini(struct label labels[LABEL_COUNT])
{
    for (struct label *label = labels; label < labels + LABEL_COUNT; label++)
        for (size_t i = 0; i < label->value_count; i++)
            free(label->values[i]);
}

/* Numbering */

static uint8_t series_of(struct label *label, struct span value)
{
    struct buf text = {0};
    text_add_printable(&text, value);
    size_t at = 0;
    while (at < label->value_count && !span_equal(span_of(label->values[at]), buf_span(&text)))
        at++;
    if (at == label->value_count && at < LABEL_VALUES_MOST && text.len && !text.failed &&
        (label->values[at] = span_dup(buf_span(&text))))
        label->value_count++;
    buf_fini(&text);
    return at < label->value_count ? (uint8_t)(SERIES_FIRST_NAMED + at) : SERIES_OTHER;
}

/* The name that its capacity's metrics have too. A URL's path is left out, as it may hold a secret. */
static struct span upstream_name(const struct config *config, const struct upstream_group *group,
                                 char text[ENDPOINT_TEXT_SIZE])
{
    if (group->capacity)
        return span_of(group->capacity->name);
    if (group == config->upstream)
        return SPAN("default");
    return span_of(endpoint_format(&group->origins->endpoint, text));
}

static void number_routes(struct label *label, const struct config *config, uint8_t *numbers)
{
    struct buf text = {0};
    for (size_t at = 0; at < config->route_count; at++) {
        const struct route *route = &config->routes[at];
        for (size_t i = 0; i < route->pattern_count; i++) {
            buf_clear(&text);
            pattern_add_text(&text, &route->patterns[i]);
            numbers[route->patterns[i].index] = series_of(label, buf_span(&text));
        }
    }
    buf_fini(&text);
}

struct series_numbers *labels_number(struct label labels[LABEL_COUNT], const struct config *config)
{
    struct series_numbers *numbers =
        malloc(sizeof *numbers + config->pattern_count + config->tier_count + config->all_upstream_count);
    if (!numbers)
        return NULL;
    numbers->of_pattern = (uint8_t *)(numbers + 1);
    numbers->of_tier = numbers->of_pattern + config->pattern_count;
    numbers->of_upstream = numbers->of_tier + config->tier_count;
    number_routes(&labels[LABEL_ROUTE], config, numbers->of_pattern);
    for (size_t i = 0; i < config->tier_count; i++)
        numbers->of_tier[i] = series_of(&labels[LABEL_TIER], config->tiers[i].name);
    char text[ENDPOINT_TEXT_SIZE];
    for (size_t i = 0; i < config->all_upstream_count; i++)
        numbers->of_upstream[i] =
            series_of(&labels[LABEL_UPSTREAM], upstream_name(config, config->all_upstreams[i], text));
    return numbers;
}

/* Counting */

void labels_count(struct label labels[LABEL_COUNT], const struct packed_event *packed)
{
    const size_t outcome = packed->outcome, class = MIN(packed->status / 100, STATUS_CLASSES - 1);
    const uint64_t duration_us = packed->duration_us, cost = packed->cost;
    size_t bucket = 0;
    while (outcome == USAGE_ADMITTED && bucket < DURATION_BUCKETS && duration_us > BUCKETS_US[bucket])
        bucket++;
#pragma GCC unroll 3
    for (size_t i = 0; i < LABEL_COUNT; i++) {
        struct series *series = &labels[i].series[packed->series[i]];
        series->requests[outcome]++;
        series->responses[class]++;
        if (outcome == USAGE_ADMITTED) {
            series->durations[bucket]++;
            series->duration_us += duration_us;
            series->units += cost;
        }
    }
}

/* Writing */

/* One series of one metric. */
struct sample {
    struct buf *out;
    const char *prefix, *metric; /* "route_", "requests_total" */
    struct span label;           /* route="/a", or empty */
    const struct series *series;
};

/* Writes up to the value. `more` is another label, or empty. */
static void begin_line(const struct sample *sample, const char *suffix, const char *more)
{
    const struct span label = sample->label;
    buf_printf(sample->out, "weir_%s%s%s", sample->prefix, sample->metric, suffix);
    if (label.len || *more)
        buf_printf(sample->out, "{%.*s%s%s}", SPAN_ARG(label), label.len && *more ? "," : "", more);
    buf_add_char(sample->out, ' ');
}

static void write_line(const struct sample *sample, const char *suffix, const char *more, uint64_t value)
{
    begin_line(sample, suffix, more);
    buf_add_u64(sample->out, value);
    buf_add_char(sample->out, '\n');
}

static void write_requests(const struct sample *sample)
{
#define X(constant, name) write_line(sample, "", "outcome=\"" name "\"", sample->series->requests[constant]);
    USAGE_OUTCOMES(X)
#undef X
}

static void write_responses(const struct sample *sample)
{
    static const char *const CLASSES[STATUS_CLASSES] = {"class=\"none\"", "class=\"1xx\"", "class=\"2xx\"",
                                                        "class=\"3xx\"",  "class=\"4xx\"", "class=\"5xx\""};
    for (size_t i = 0; i < STATUS_CLASSES; i++)
        write_line(sample, "", CLASSES[i], sample->series->responses[i]);
}

static void write_cost(const struct sample *sample)
{
    write_line(sample, "", "", sample->series->units);
}

/* A histogram has many lines, so a label's value gets one only with its first request. */
static void write_durations(const struct sample *sample)
{
    const struct series *series = sample->series;
    if (sample->label.len && !series->requests[USAGE_ADMITTED])
        return;
    uint64_t count = 0;
    for (size_t i = 0; i < DURATION_BUCKETS; i++) {
        char bound[32];
        snprintf(bound, sizeof bound, "le=\"%g\"", (double)BUCKETS_US[i] / 1e6);
        count += series->durations[i];
        write_line(sample, "_bucket", bound, count);
    }
    count += series->durations[DURATION_BUCKETS];
    write_line(sample, "_bucket", "le=\"+Inf\"", count);
    begin_line(sample, "_sum", "");
    buf_printf(sample->out, "%.6f\n", (double)series->duration_us / 1e6);
    write_line(sample, "_count", "", count);
}

static const struct metric {
    const char *name, *type, *help;
    void (*write)(const struct sample *sample);
} METRICS[] = {
    {"requests_total", "counter", "Finished requests, by what the gateway decided.", write_requests},
    {"responses_total", "counter", "Finished requests, by status; none if the client left first.",
     write_responses},
    {"request_duration_seconds", "histogram", "From an admitted request's head to the end of its response.",
     write_durations},
    {"cost_spent_total", "counter", "The cost of admitted requests.", write_cost},
};

static bool has_requests(const struct series *series)
{
    static const struct series NONE;
    return memcmp(series->requests, NONE.requests, sizeof NONE.requests) != 0;
}

/* NULL for a series that is not shown. */
static const char *value_of(const struct label *label, size_t number)
{
    if (number >= SERIES_FIRST_NAMED)
        return label->values[number - SERIES_FIRST_NAMED];
    if (!has_requests(&label->series[number]))
        return NULL;
    return number == SERIES_NONE ? "(none)" : "(other)";
}

static void write_label(const struct label *label, const char *name, const struct metric *metric,
                        struct buf *out)
{
    char prefix[16], family[64];
    struct buf text = {0};
    snprintf(prefix, sizeof prefix, "%s_", name);
    snprintf(family, sizeof family, "%s%s", prefix, metric->name);
    metrics_write_head(out, family, metric->type, metric->help);
    for (size_t number = 0; number < SERIES_FIRST_NAMED + label->value_count; number++) {
        const char *value = value_of(label, number);
        if (!value)
            continue;
        buf_clear(&text);
        buf_printf(&text, "%s=", name);
        json_quote(&text, span_of(value));
        out->failed |= text.failed;
        metric->write(&(struct sample){out, prefix, metric->name, buf_span(&text), &label->series[number]});
    }
    buf_fini(&text);
}

/* Each request is in exactly one series of a label, so any label's series add up to the totals. */
static struct series total_of(const struct label *label)
{
    struct series total = {0};
    for (size_t number = 0; number < SERIES_FIRST_NAMED + label->value_count; number++) {
        const struct series *series = &label->series[number];
        for (size_t i = 0; i < USAGE_OUTCOME_COUNT; i++)
            total.requests[i] += series->requests[i];
        for (size_t i = 0; i < STATUS_CLASSES; i++)
            total.responses[i] += series->responses[i];
        for (size_t i = 0; i <= DURATION_BUCKETS; i++)
            total.durations[i] += series->durations[i];
        total.duration_us += series->duration_us;
        total.units += series->units;
    }
    return total;
}

void labels_write(const struct label labels[LABEL_COUNT], struct buf *out)
{
    static const char *const NAMES[LABEL_COUNT] = {
        [LABEL_ROUTE] = "route", [LABEL_TIER] = "tier", [LABEL_UPSTREAM] = "upstream"};
    const struct series total = total_of(&labels[LABEL_TIER]);
    for (const struct metric *metric = METRICS; metric < METRICS + COUNT_OF(METRICS); metric++) {
        metrics_write_head(out, metric->name, metric->type, metric->help);
        metric->write(&(struct sample){out, "", metric->name, SPAN(""), &total});
        for (size_t i = 0; i < LABEL_COUNT; i++)
            write_label(&labels[i], NAMES[i], metric, out);
    }
}
