#include "policy/policy.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "config/limit.h"

/* A window's period, or the time that a bucket takes to fill. */
static uint64_t span_s(const struct weir_limit *terms)
{
    const unsigned __int128 whole = (unsigned __int128)terms->period_ns * weir_limit_size(terms);
    return divide_up((uint64_t)((whole + terms->count - 1) / terms->count), NS_PER_S);
}

static void describe(struct meter *meter, const struct weir_limit *terms)
{
    char *end = put_span(meter->text, SPAN("\""));
    end = put_span(put_span(end, meter->limit->name), SPAN("\";q="));
    end = put_u64(end, weir_limit_size(terms));
    if (terms->kind == WEIR_CONCURRENT)
        end = put_span(end, SPAN(CONCURRENT_UNIT));
    else
        end = put_u64(put_span(end, SPAN(";w=")), span_s(terms));
    meter->text_len = (uint32_t)(end - meter->text);
}

static struct meter *meter_new(struct weir_limiter *limiter, const struct limit *limit,
                               const struct allowance *allowance)
{
    char budget_name[WEIR_MAX_NAME + 1];
    limit_budget_name(limit, allowance, budget_name);
    struct weir_limit terms = limit_terms(limit, allowance);
    terms.name = budget_name;
    const struct weir_rule *rule = weir_rule(limiter, &terms);
    struct meter *meter = rule ? malloc(sizeof *meter) : NULL;
    if (!meter)
        return NULL;
    *meter = (struct meter){
        .rule = rule,
        .limit = limit,
        .window_s = MAX(divide_up(terms.period_ns, NS_PER_S), 1),
        .kind = (uint8_t)limit->kind,
        .shadow = limit->shadow,
        .hidden = limit->hidden,
        .counts_requests = limit->counts_requests || limit->kind == WEIR_CONCURRENT,
        .reuses_name = limit->origin != 0,
        .refunds = limit->refunds,
        .bans = limit->ban.after != 0,
        .per_key_alone = limit->per_count == 1 && limit->per[0].kind == PER_KEY,
        .name_len = (uint32_t)limit->name.len,
        .allowance = *allowance,
    };
    describe(meter, &terms);
    return meter;
}

const struct meter *policy_meter(const struct policy *policy, const struct limit *limit,
                                 const struct allowance *allowance)
{
    const uint64_t key[] = {limit->index, allowance->rate.count};
    const uint64_t hash = hash_span((struct span){(const char *)key, sizeof key}, 0);
    _Atomic(const struct meter *) *bucket = &policy->meters[hash % METER_BUCKETS];
    const struct meter *first = atomic_load(bucket); /* sees the whole of what the exchange below published */
    for (const struct meter *meter = first; meter; meter = meter->next)
        if (meter->limit == limit && allowance_same(&meter->allowance, allowance))
            return meter;
    /* Two threads may each add the same meter. Both stand for one rule, so that is harmless. */
    struct meter *added = meter_new(policy->limiter, limit, allowance);
    if (!added)
        return NULL;
    do
        added->next = first;
    while (!atomic_compare_exchange_weak(bucket, &first, added));
    return added;
}

static const struct meter *tier_meter(const struct policy *policy, const struct limit *limit,
                                      const struct tier *tier)
{
    return limit ? policy_meter(policy, limit, limit_allowance(limit, tier)) : NULL;
}

static void add_tier_meters(struct policy *policy, const struct tier *tier, struct limits limits)
{
    struct tier_meters *meters = &policy->tiers[tier->index];
    for (size_t at = 0; at < limits.count; at++)
        meters->at[meters->count++] = tier_meter(policy, limits.at[at], tier);
}

static bool prepare_meters(struct policy *policy, struct error *error)
{
    const struct config *config = policy->config;
    for (size_t at = 0; at < config->all_limits.count; at++) {
        const struct limit *limit = config->all_limits.at[at];
        for (size_t tier = 0; tier < (limit->by_tier ? config->tier_count : 1); tier++)
            if (!tier_meter(policy, limit, &config->tiers[tier]))
                return error_set(
                    error,
                    "cannot add limit \"%s\": memory ran out, or the gateway has had %d different "
                    "limits since it started; restart it",
                    limit->name.ptr, WEIR_MAX_RULES);
    }
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        add_tier_meters(policy, tier, tier->limits);
        add_tier_meters(policy, tier, config->limits);
    }
    policy->failed_auth = tier_meter(policy, config->failed_auth, config->anonymous_tier);
    policy->preflight = tier_meter(policy, config->preflight, config->anonymous_tier);
    return true;
}

struct policy *policy_new(const struct config *config, struct weir_limiter *limiter, struct error *error)
{
    struct policy *policy = malloc(sizeof *policy);
    if (policy)
        *policy = (struct policy){
            .config = config,
            .limiter = limiter,
            .tiers = calloc(config->tier_count, sizeof *policy->tiers),
            .meters = calloc(METER_BUCKETS, sizeof *policy->meters),
        };
    if (!policy || !policy->tiers || !policy->meters)
        error_format(error, "out of memory while preparing the limits");
    else if (prepare_meters(policy, error))
        return policy;
    policy_free(policy);
    return NULL;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    for (size_t at = 0; policy->meters && at < METER_BUCKETS; at++)
        for (const struct meter *meter = policy->meters[at], *next; meter; meter = next) {
            next = meter->next;
            free((void *)meter);
        }
    free((void *)policy->meters);
    free(policy->tiers);
    free(policy);
}
