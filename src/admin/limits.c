#include "admin/limits.h"

#include "admin/api_request.h"
#include "base/clock.h"
#include "config/condition.h"
#include "config/describe.h"
#include "config/limit.h"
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
        [PER_KEY] = "key",       [PER_ACCOUNT] = "account", [PER_IP] = "ip",     [PER_GLOBAL] = "global",
        [PER_HEADER] = "header", [PER_PARAM] = "param",     [PER_BODY] = "body", [PER_CLAIM] = "claim"};
    struct buf text = {0};
    for (size_t i = 0; i < limit->per_count; i++)
        buf_printf(&text, "%s%s%s%.*s", i ? "," : "", NAMES[limit->per[i].kind],
                   limit->per[i].name.len ? ":" : "", SPAN_ARG(limit->per[i].name));
    return take_text(&text);
}

json_t *amount_json(const struct limit *limit, uint64_t amount)
{
    if (limit->unit == UNIT_MONEY)
        return json_real((double)amount / MONEY_SCALE);
    return json_integer((json_int_t)amount);
}

static json_t *rate_json(const struct limit *limit, struct rate rate)
{
    struct buf text = {0};
    if (limit->unit == UNIT_MONEY)
        money_rate_format(&text, rate);
    else if (rate.period_ns)
        rate_format(&text, rate);
    else
        buf_add_u64(&text, rate.count);
    return take_text(&text);
}

static json_t *over_json(const struct limit *limit)
{
    if (limit->over_percent == OVER_ALLOW)
        return json_string("allow");
    return limit->over_percent ? json_sprintf("%u%%", limit->over_percent) : NULL;
}

json_t *limit_json(const struct limit *limit, const struct allowance *allowance)
{
    /* clang-format off */
    return json_pack("{ss ss ss so so sI so sb so*}",
        "name", limit->name.ptr,
        "kind", limit_kind_name(limit->kind),
        "counts", limit_unit_name(limit->unit),
        "rate", rate_json(limit, allowance->rate),
        "limit", amount_json(limit, MAX(allowance->size, 1)),
        "window", (json_int_t)divide_up(limit_for_limiter(limit, allowance).period_ns, NS_PER_S),
        "per", per_json(limit),
        "shadow", limit->shadow,
        "over", over_json(limit));
    /* clang-format on */
}

static json_t *terms_json(const struct config *config, const struct limit *limit)
{
    struct buf text = {0};
    limit_describe(&text, config, limit);
    json_t *list = text.failed ? NULL : json_array();
    for (struct span rest = buf_span(&text); rest.len;)
        json_array_append_new(list, json_text(span_trim(span_cut(&rest, '\n'))));
    buf_fini(&text);
    return list;
}

static json_t *tier_rates_json(const struct config *config, const struct limit *limit)
{
    json_t *rates = json_object();
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        const struct allowance *allowance = limit_allowance(limit, tier);
        if (!allowance_same(allowance, &limit->allowance))
            json_object_set_new(rates, tier->name.ptr,
                                json_pack("{so so}", "rate", rate_json(limit, allowance->rate), "limit",
                                          amount_json(limit, MAX(allowance->size, 1))));
    }
    return rates;
}

/* As the operator sees it. */
static json_t *configured_json(const struct config *config, const struct limit *limit)
{
    json_t *json = limit_json(limit, &limit->allowance);
    json_object_set_new(json, "tiers", tier_rates_json(config, limit));
    json_object_set_new(json, "terms", terms_json(config, limit));
    return json;
}

json_t *limits_json(const struct policy *policy, struct limits limits, const struct principal *principal)
{
    json_t *list = json_array();
    for (size_t i = 0; i < limits.count; i++) {
        const struct limit *limit = limits.at[i];
        if (!principal)
            json_array_append_new(list, configured_json(policy->config, limit));
        else if (!limit->hidden)
            json_array_append_new(list, limit_json(limit, &plan_rule(policy, limit, principal)->allowance));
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

static void add_access(json_t *json, const struct route *route)
{
    if (route->has_deny)
        json_object_set_new(json, "deny", json_boolean(route->deny));
    if (route->scope_count == 0)
        return;
    json_t *scopes = json_array();
    for (size_t at = 0; at < route->scope_count; at++)
        json_array_append_new(scopes, json_text(route->scopes[at]));
    json_object_set_new(json, "scope", scopes);
}

static json_t *route_json(const struct policy *policy, const struct route *route,
                          const struct principal *principal)
{
    json_t *json = json_pack("{so so sb so}", "match", patterns_json(route), "cost",
                             route->has_cost ? json_integer(route->cost) : json_null(), "exempt",
                             route->exempt, "limits", limits_json(policy, route->limits, principal));
    if (route->conditions) {
        struct buf text = {0};
        route_describe_conditions(&text, route, principal != NULL);
        json_object_set_new(json, "conditions", take_text(&text));
    }
    add_access(json, route);
    if (!principal && route->cost_header.len)
        json_object_set_new(json, "cost_header", json_text(route->cost_header));
    return json;
}

json_t *routes_json(const struct policy *policy, const struct principal *principal)
{
    const struct config *config = policy->config;
    json_t *list = json_array();
    for (size_t i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        const bool has_terms = route->has_cost || route->cost_header.len || route->exempt ||
                               route->has_deny || route->scope_count || route->limits.count;
        if (principal ? route_shown_to(route, principal) : has_terms)
            json_array_append_new(list, route_json(policy, route, principal));
    }
    return list;
}
