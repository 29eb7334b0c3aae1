#include "admin/limits.h"
#include "admin/operations.h"
#include "base/clock.h"
#include "base/time_zone.h"
#include "budgets/budgets.h"
#include "keys/keyring.h"
#include "store/store.h"
#include "usage/report.h"
#include "webhooks/notifier.h"

static json_t *listen_json(const struct config *config)
{
    json_t *list = json_array();
    for (size_t i = 0; i < config->listen_count; i++) {
        const struct listen_address *address = &config->listen[i];
        const char *scheme = address->certificate_count ? "https://" : "http://";
        char text[ENDPOINT_TEXT_SIZE];
        json_array_append_new(list, json_sprintf("%s%s", address->endpoint.is_unix ? "" : scheme,
                                                 endpoint_format(&address->endpoint, text)));
    }
    return list;
}

static json_t *tiers_json(const struct policy *policy)
{
    json_t *list = json_array();
    for (size_t i = 0; i < policy->config->tier_count; i++) {
        const struct tier *tier = &policy->config->tiers[i];
        json_array_append_new(list, json_pack("{ss so}", "name", tier->name.ptr, "limits",
                                              limits_json(policy, tier->limits, NULL)));
    }
    return list;
}

static json_t *built_in_json(const struct policy *policy)
{
    const struct limit *limits[2];
    size_t count = 0;
    if (policy->config->failed_auth)
        limits[count++] = policy->config->failed_auth;
    if (policy->config->preflight)
        limits[count++] = policy->config->preflight;
    return limits_json(policy, (struct limits){limits, count}, NULL);
}

static json_t *webhook_json(const struct webhook *webhook, const struct webhook_stats *stats)
{
    if (!webhook)
        return json_null();
    json_t *json =
        json_pack("{so sb}", "host", json_text(span_of(webhook->host)), "failing", (bool)stats->failing);
#define X(name, metric, help) json_object_set_new(json, #name, json_integer((json_int_t)stats->name));
    WEBHOOK_COUNTERS(X)
#undef X
    return json;
}

json_t *api_status(struct api_request *request)
{
    const struct config *config = request->policy->config;
    struct budgets *budgets = request->host->store->budgets;
    /* clang-format off */
    return json_pack("{ss s{ss ss} ss so so so so so so sI sI sb sb sI sI sb ss ss so so so sI so so}",
        "version", WEIR_VERSION,
        "token", "name", request->token->name.ptr, "role", admin_role_name(request->token->role),
        "time_zone", time_zone_name(config->time_zone),
        "webhook", webhook_json(config->webhook, request->host->webhook_stats),
        "issuers", issuers_json(request->policy),
        "started_at", json_time(request->started_ns),
        "time", json_time(request->now_ns),
        "file", config->path ? json_text(span_of(config->path)) : json_null(),
        "listen", listen_json(config),
        "workers", (json_int_t)config_worker_count(config),
        "shutdown_delay_ms", (json_int_t)(config->timeouts.shutdown_delay_ns / NS_PER_MS),
        "shadow", config->shadow,
        "meters_tokens", config->has_llm,
        "keys", (json_int_t)keyring_count(request->host->keyring),
        "connections", (json_int_t)request->stats.shares.used[RESOURCE_CONNECTIONS],
        "store_failing", budgets->ops->stats(budgets).failing,
        "default_tier", config->default_tier->name.ptr,
        "anonymous_tier", config->anonymous_tier->name.ptr,
        "tiers", tiers_json(request->policy),
        "limits", limits_json(request->policy, config->limits, NULL),
        "built_in_limits", built_in_json(request->policy),
        "cost", (json_int_t)config->cost,
        "cost_header", config->cost_header.len ? json_text(config->cost_header) : json_null(),
        "routes", routes_json(request->policy, NULL));
    /* clang-format on */
}
