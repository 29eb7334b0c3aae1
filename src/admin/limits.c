#include "admin/limits.h"

#include "admin/job.h"
#include "base/clock.h"
#include "policy/plan.h"

static json_t *take_text(struct buf *text)
{
    json_t *json = json_text(buf_span(text));
    buf_fini(text);
    return json;
}

static json_t *per_json(const struct limit *limit)
{
    static const char *const NAMES[] = {
        [PER_KEY] = "key",       [PER_ACCOUNT] = "account", [PER_IP] = "ip",    [PER_GLOBAL] = "global",
        [PER_HEADER] = "header", [PER_PARAM] = "param",     [PER_BODY] = "body"};
    struct buf text = {0};
    for (size_t i = 0; i < limit->per_count; i++)
        buf_printf(&text, "%s%s%s%.*s", i ? "," : "", NAMES[limit->per[i].kind],
                   limit->per[i].name.len ? ":" : "", SPAN_ARG(limit->per[i].name));
    return take_text(&text);
}

static json_t *rate_json(struct rate rate)
{
    struct buf text = {0};
    if (rate.period_ns)
        rate_format(&text, rate);
    else
        buf_add_u64(&text, rate.count);
    return take_text(&text);
}

static json_t *limit_json(const struct limit *limit, const struct allowance *allowance)
{
    /* clang-format off */
    return json_pack("{ss ss so sI sI so sb}",
        "name", limit->name.ptr,
        "kind", limit_kind_name(limit->kind),
        "rate", rate_json(allowance->rate),
        "limit", (json_int_t)MAX(allowance->size, 1),
        "window", (json_int_t)divide_up(allowance->rate.period_ns, NS_PER_S),
        "per", per_json(limit),
        "shadow", limit->shadow);
    /* clang-format on */
}

json_t *limits_json(const struct policy *policy, struct limits limits, const struct party *party)
{
    json_t *list = json_array();
    for (size_t i = 0; i < limits.count; i++) {
        const struct limit *limit = limits.at[i];
        if (party && limit->hidden)
            continue;
        json_array_append_new(list, limit_json(limit, party ? &plan_meter(policy, limit, party)->allowance
                                                            : &limit->allowance));
    }
    return list;
}

static json_t *patterns_json(const struct route *route)
{
    json_t *list = json_array();
    for (const struct pattern *at = route->patterns; at < route->patterns + route->pattern_count; at++) {
        struct buf text = {0};
        buf_printf(&text, "%.*s%s%.*s", SPAN_ARG(at->method), at->method.len ? " " : "", SPAN_ARG(at->path));
        json_array_append_new(list, take_text(&text));
    }
    return list;
}

json_t *routes_json(const struct policy *policy, const struct party *party)
{
    const struct config *config = policy->config;
    json_t *list = json_array();
    for (size_t i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        if (party ? route_shown_to(route, party) : route->has_cost || route->exempt || route->limits.count)
            json_array_append_new(list, json_pack("{so so sb so}", "match", patterns_json(route), "cost",
                                                  route->has_cost ? json_integer(route->cost) : json_null(),
                                                  "exempt", route->exempt, "limits",
                                                  limits_json(policy, route->limits, party)));
    }
    return list;
}

/* Seconds until nothing is left, or null if the budget recovers faster than it is spent. A route's limit
 * meets only some of the caller's requests, so the caller's pace says nothing of it. */
static json_t *exhausted_in(const struct gauge *gauge, struct pace pace)
{
    const struct weir_outcome *outcome = &gauge->charge->outcome;
    const struct meter *meter = gauge->meter;
    if (!outcome->remaining)
        return json_integer(0);
    if (gauge->on_routes || meter->kind == WEIR_CONCURRENT)
        return json_null();
    const double spending = meter->counts_requests ? pace.requests : pace.units;
    const double period_s = (double)meter->allowance.rate.period_ns / NS_PER_S;
    const double refill = (double)meter->allowance.rate.count / period_s;
    const bool is_bucket = meter->kind == WEIR_TOKEN_BUCKET || meter->kind == WEIR_LEAKY_BUCKET;
    const double drain = is_bucket ? spending - refill : spending;
    if (drain <= 0)
        return json_null();
    const double left_s = (double)outcome->remaining / drain;
    const bool before_release = left_s < (double)outcome->reset_ns / NS_PER_S;
    const bool runs_out =
        is_bucket || before_release || (meter->kind == WEIR_SLIDING_WINDOW && spending > refill);
    return runs_out ? json_integer((json_int_t)MIN(left_s + 1, INT32_MAX)) : json_null();
}

json_t *budgets_json(const struct gauges *gauges, struct pace pace, uint64_t now_ns)
{
    json_t *list = json_array();
    for (size_t i = 0; i < gauges->count; i++) {
        const struct gauge *gauge = &gauges->at[i];
        if (!gauge->charge)
            continue;
        const struct weir_outcome *outcome = &gauge->charge->outcome;
        json_t *budget = limit_json(gauge->meter->limit, &gauge->meter->allowance);
        json_object_update_new(
            budget, json_pack("{sI sI sb so}", "remaining", (json_int_t)outcome->remaining, "reset",
                              (json_int_t)divide_up(now_ns + outcome->reset_ns, NS_PER_S), "banned",
                              outcome->banned, "exhausted_in", exhausted_in(gauge, pace)));
        json_array_append_new(list, budget);
    }
    return list;
}

double budgets_spent(const struct gauges *gauges)
{
    double most = 0;
    for (size_t i = 0; i < gauges->count; i++) {
        const struct gauge *gauge = &gauges->at[i];
        const struct limit *limit = gauge->meter->limit;
        if (!gauge->charge || (limit->per_count == 1 && limit->per[0].kind == PER_GLOBAL))
            continue;
        const struct weir_outcome *outcome = &gauge->charge->outcome;
        most = MAX(most, 1 - (double)outcome->remaining / (double)MAX(outcome->limit, 1));
    }
    return most;
}
