#include "admin/waiting.h"

#include <inttypes.h>
#include <stdlib.h>

#include "admin/api_request.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/json_writer.h"
#include "config/config.h"

enum { MOST_ROWS = 1024, SHOWN_ROWS = 50, ROW_SLOTS = 2 * MOST_ROWS };

/* A caller's requests that wait for one cause. */
struct row {
    uint64_t hash, count, longest_ns;
    json_t *json;
};

struct waiting_tally {
    uint64_t total;
    size_t row_count;
    struct row rows[ROW_SLOTS];
};

static json_t *text_or_null(struct span text)
{
    return text.len ? json_text(text) : json_null();
}

static json_t *row_json(const struct waiting_request *request)
{
#define X(constant, name) [constant] = (name),
    static const char *const REASONS[] = {WAIT_REASONS(X)};
#undef X
    return json_pack("{so so so ss so}", "caller", json_text(request->caller), "account",
                     text_or_null(request->account), "tier", json_text(request->tier), "reason",
                     REASONS[request->reason], "cause", text_or_null(request->cause));
}

void waiting_tally_add(struct waiting_tally *tally, const struct waiting_request *request)
{
    const uint64_t hash = hash_span(request->caller, hash_span(request->cause, hash_seed + request->reason));
    size_t at = hash % ROW_SLOTS;
    while (tally->rows[at].count && tally->rows[at].hash != hash)
        at = (at + 1) % ROW_SLOTS;
    struct row *row = &tally->rows[at];
    tally->total++;
    if (!row->count) {
        if (tally->row_count == MOST_ROWS)
            return;
        tally->row_count++;
        *row = (struct row){.hash = hash, .json = row_json(request)};
    }
    row->count++;
    row->longest_ns = MAX(row->longest_ns, request->age_ns);
}

static int most_first(const void *a, const void *b)
{
    const struct row *first = a, *second = b;
    if (first->count != second->count)
        return first->count > second->count ? -1 : 1;
    return (first->hash > second->hash) - (first->hash < second->hash);
}

static json_t *seconds_json(uint64_t ns)
{
    return json_real((double)ns / NS_PER_S);
}

/* It empties the tally. */
static json_t *callers_json(struct waiting_tally *tally)
{
    json_t *list = json_array();
    qsort(tally->rows, ROW_SLOTS, sizeof *tally->rows, most_first);
    for (size_t i = 0; i < tally->row_count; i++) {
        const struct row *row = &tally->rows[i];
        json_t *json = json_with(row->json, "requests", json_integer((json_int_t)row->count));
        json = json_with(json, "longest_wait", seconds_json(row->longest_ns));
        if (i < SHOWN_ROWS)
            list = json_with_element(list, json);
        else
            json_decref(json);
    }
    return list;
}

static json_t *rate_json(struct rate rate)
{
    struct buf text = {0};
    if (rate.count)
        rate_format(&text, rate);
    json_t *json = text.failed ? NULL : text_or_null(buf_span(&text));
    buf_fini(&text);
    return json;
}

static json_t *weights_json(const struct config *config, const struct capacity *capacity)
{
    json_t *weights = json_object();
    for (size_t i = 0; i < config->tier_count; i++)
        weights = json_with(weights, config->tiers[i].name.ptr, json_integer(capacity->weights[i]));
    return weights;
}

static json_t *capacity_json(const struct config *config, const struct capacity *capacity,
                             const struct capacity_state *state)
{
    /* clang-format off */
    return json_pack("{so so sb so so so sI sI sI sI sI sI sI}",
        "name", json_text(span_of(capacity->name)),
        "requests", state->limit ? json_integer((json_int_t)state->limit) : json_null(),
        "auto", capacity->is_auto,
        "rate", rate_json(capacity->rate),
        "wait", seconds_json(capacity->wait_ns),
        "weights", weights_json(config, capacity),
        "in_flight", (json_int_t)state->in_flight,
        "waiting", (json_int_t)state->waiting,
        "in_flight_elsewhere", (json_int_t)state->in_flight_elsewhere,
        "waiting_elsewhere", (json_int_t)state->waiting_elsewhere,
        "sent", (json_int_t)state->counts.started,
        "delayed", (json_int_t)state->counts.delayed,
        "refused", (json_int_t)state->counts.refused);
    /* clang-format on */
}

static json_t *capacities_json(const struct admin_host *host, const struct admin_view *view)
{
    json_t *list = json_array();
    for (size_t i = 0; i < view->config->all_upstream_count; i++) {
        const struct capacity *capacity = view->config->all_upstreams[i]->capacity;
        if (!capacity)
            continue;
        const struct capacity_state state = host->read_capacity(view, i);
        list = json_with_element(list, capacity_json(view->config, capacity, &state));
    }
    return list;
}

static json_t *resources_json(const struct shares_stats *shares)
{
#define X(constant, name, setting) name,
    static const char *const NAMES[] = {RESOURCES(X)};
#undef X
    json_t *list = json_array();
    for (size_t i = 0; i < RESOURCE_COUNT; i++)
        list = json_with_element(
            list, json_pack("{ss sI sI sI sI}", "name", NAMES[i], "used", (json_int_t)shares->used[i], "cap",
                            (json_int_t)shares->cap[i], "idle_gave_way", (json_int_t)shares->idle_gave_way[i],
                            "busy_gave_way", (json_int_t)shares->busy_gave_way[i]));
    return list;
}

void waiting_serve(const struct admin_host *host, const struct admin_view *view, struct exchange *exchange)
{
    struct waiting_tally *tally = calloc(1, sizeof *tally);
    json_t *json = NULL;
    if (tally) {
        host->count_waiting(host->context, tally);
        const struct shares_stats shares = host->stats(host->context).shares;
        json = json_pack("{sI so so so}", "total", (json_int_t)tally->total, "callers", callers_json(tally),
                         "capacities", capacities_json(host, view), "resources", resources_json(&shares));
    }
    char *text = json ? json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(6)) : NULL;
    if (text)
        exchange_reply(exchange, 200, SPAN(JSON_FIELDS "X-Content-Type-Options: nosniff\r\n"), span_of(text));
    else
        exchange_reply_problem(exchange, 503, (struct span){0}, problem_detail(PROBLEM_OVERLOADED));
    free(text);
    json_decref(json);
    free(tally);
}

/* Metrics */

static const struct {
    const char *name, *help;
    size_t offset;
} METRICS[] = {
#define AT(field) offsetof(struct capacity_state, field)
    {"capacity_limit", "Requests that may be in flight, in the whole fleet; 0 for any number.", AT(limit)},
    {"capacity_in_flight", "Requests that have a seat.", AT(in_flight)},
    {"capacity_waiting", "Requests that wait for a seat.", AT(waiting)},
    {"capacity_sent_total", "Requests that got a seat.", AT(counts.started)},
    {"capacity_delayed_total", "Requests that got a seat after a wait.", AT(counts.delayed)},
    {"capacity_refused_total", "Requests that would have waited too long (503).", AT(counts.refused)},
    {"capacity_abandoned_total", "Requests whose client left while they waited.", AT(counts.left)},
    {"capacity_wait_seconds_total", "The waits of those that got a seat.", AT(counts.waited_ns)},
#undef AT
};

static void write_sample(struct buf *out, size_t metric, const char *upstream,
                         const struct capacity_state *state)
{
    const char *name = METRICS[metric].name;
    uint64_t value;
    memcpy(&value, (const char *)state + METRICS[metric].offset, sizeof value);
    buf_printf(out, "weir_%s{upstream=", name);
    json_quote(out, span_of(upstream));
    if (strstr(name, "_seconds"))
        buf_printf(out, "} %.6f\n", (double)value / NS_PER_S);
    else
        buf_printf(out, "} %" PRIu64 "\n", value);
}

void waiting_write_metrics(const struct admin_host *host, struct buf *out)
{
    const struct admin_view view = host->acquire(host->context);
    for (size_t metric = 0; metric < COUNT_OF(METRICS); metric++) {
        const char *name = METRICS[metric].name;
        buf_printf(out, "# HELP weir_%s %s\n# TYPE weir_%s %s\n", name, METRICS[metric].help, name,
                   strstr(name, "_total") ? "counter" : "gauge");
        for (size_t i = 0; i < view.config->all_upstream_count; i++) {
            const struct capacity *capacity = view.config->all_upstreams[i]->capacity;
            if (!capacity)
                continue;
            const struct capacity_state state = host->read_capacity(&view, i);
            write_sample(out, metric, capacity->name, &state);
        }
    }
    host->release(host->context, view);
}
