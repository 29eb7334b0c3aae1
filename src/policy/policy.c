#include "policy/policy.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "config/limit.h"
#include "limiter/table.h"
#include "llm/dialect.h"
#include "policy/bans.h"

/* A window's period, or the time that a bucket takes to fill. */
static uint64_t span_s(const struct weir_limit *spec)
{
    const unsigned __int128 whole = (unsigned __int128)spec->period_ns * weir_limit_size(spec);
    return divide_up((uint64_t)((whole + spec->count - 1) / spec->count), NS_PER_S);
}

static void describe(struct rule *rule, const struct weir_limit *spec)
{
    char *end = put_span(rule->text, SPAN("\""));
    end = put_span(put_span(end, rule->limit->name), SPAN("\";q="));
    end = put_u64(end, weir_limit_size(spec));
    if (spec->kind == WEIR_CONCURRENT)
        end = put_span(end, SPAN(CONCURRENT_UNIT));
    else
        end = put_u64(put_span(end, SPAN(";w=")), span_s(spec));
    if (unit_is_metered(rule->unit))
        end = put_span(end, rule->unit == UNIT_MONEY ? SPAN(";qu=\"millionths\"") : SPAN(";qu=\"tokens\""));
    rule->text_len = (uint32_t)(end - rule->text);
}

/* A total that misses requests is short for the rest of its window. So it is kept in every tier that shares
 * the budget, and without a webhook too. */
static bool needs_total(const struct config *config, const struct limit *limit)
{
    for (size_t at = 0; at < config->all_limits.count; at++) {
        const struct limit *other = config->all_limits.at[at];
        if (other->model == limit->model && (other->over_percent || *other->notify_percents))
            return true;
    }
    return false;
}

#define TOTAL_SUFFIX "@total"
#define FIRST_END_SUFFIX "@first"

/* Whether totals may be open from before a reload or a restart. */
static bool had_total(struct weir_limiter *limiter, const char *budget_name)
{
    char name[WEIR_MAX_NAME + sizeof TOTAL_SUFFIX];
    snprintf(name, sizeof name, "%s" TOTAL_SUFFIX, budget_name);
    return rules_have_name(&limiter->rules, name);
}

static const struct weir_rule *rule_beside(struct weir_limiter *limiter, struct weir_limit spec,
                                           const char *suffix, struct calendar calendar)
{
    char name[WEIR_MAX_NAME + 1];
    snprintf(name, sizeof name, "%s%s", spec.name, suffix);
    spec.name = name;
    spec.count = WEIR_MAX_COUNT;
    spec.ban.after = 0;
    const struct weir_rule *rule = weir_rule(limiter, &spec);
    return rule ? rules_vary(&limiter->rules, rule, (struct rule_variation){.calendar = calendar}) : NULL;
}

static const struct weir_rule *handle_of(const struct policy *policy, const struct limit *limit,
                                         const struct allowance *allowance, struct calendar own)
{
    const struct config *config = policy->config;
    char budget_name[WEIR_MAX_NAME + 1];
    limit_budget_name(limit, allowance, budget_name);
    struct weir_limit spec = limit_for_limiter(limit, allowance);
    spec.name = budget_name;
    spec.count += limit_extra(limit, allowance);
    const struct weir_rule *rule = weir_rule(policy->limiter, &spec);
    if (!rule || limit->kind != WEIR_FIXED_WINDOW)
        return rule;
    const bool is_needed = needs_total(config, limit);
    const bool has_total = !limit->shadow && (is_needed || had_total(policy->limiter, budget_name));
    if (!own.day && !config->time_zone && !has_total && !limit->over_percent)
        return rule;

    struct rule_variation variation = {
        .calendar = {own.zone ? own.zone : config->time_zone, MAX(own.day, 1)},
        .included = limit->over_percent ? allowance->rate.count : 0,
    };
    if (has_total) {
        variation.total = rule_beside(policy->limiter, spec, TOTAL_SUFFIX, variation.calendar);
        variation.first_end = rule_beside(policy->limiter, spec, FIRST_END_SUFFIX, variation.calendar);
        variation.total_is_retired = !is_needed;
        if (!variation.total || !variation.first_end)
            return NULL;
    }
    return rules_vary(&policy->limiter->rules, rule, variation);
}

static struct rule *rule_new(const struct policy *policy, const struct limit *limit,
                             const struct allowance *allowance, struct calendar calendar)
{
    const struct weir_limit spec = limit_for_limiter(limit, allowance);
    const struct weir_rule *handle = handle_of(policy, limit, allowance, calendar);
    struct rule *rule = handle ? malloc(sizeof *rule) : NULL;
    if (!rule)
        return NULL;
    *rule = (struct rule){
        .handle = handle,
        .limit = limit,
        .window_s = MAX(divide_up(spec.period_ns, NS_PER_S), 1),
        .kind = (uint8_t)limit->kind,
        .shadow = limit->shadow,
        .hidden = limit->hidden,
        .unit = (uint8_t)(limit->kind == WEIR_CONCURRENT ? UNIT_REQUESTS : limit->unit),
        .reuses_name = limit->origin != 0,
        .refunds = limit->refunds,
        .bans = limit->ban.after != 0,
        .per_key_alone = limit->per_count == 1 && limit->per[0].kind == PER_KEY,
        .name_len = (uint32_t)limit->name.len,
        .allowance = *allowance,
        .awaits_settling = unit_is_metered(limit->unit) && !limit->shadow && limit->kind != WEIR_CONCURRENT &&
                           limit->kind != WEIR_LEAKY_BUCKET &&
                           span_s(&spec) > LLM_LONGEST_RETRY_NS / NS_PER_S,
        .is_labelled = limit->ban.after || *limit->notify_percents,
        .is_watched =
            handle->variation.total || limit->over_percent || (limit->ban.after && policy->config->webhook),
        .calendar = calendar,
        .extra = limit_extra(limit, allowance),
    };
    describe(rule, &spec);
    return rule;
}

const struct rule *policy_rule(const struct policy *policy, const struct limit *limit,
                               const struct allowance *allowance)
{
    return policy_rule_on(policy, limit, allowance, (struct calendar){0});
}

const struct rule *policy_rule_on(const struct policy *policy, const struct limit *limit,
                                  const struct allowance *allowance, struct calendar calendar)
{
    const uint64_t key[] = {limit->index + ((uint64_t)calendar.day << 32),
                            allowance->rate.count + (uintptr_t)calendar.zone};
    const uint64_t hash = hash_span((struct span){(const char *)key, sizeof key}, 0);
    _Atomic(const struct rule *) *bucket = &policy->rules[hash % POLICY_BUCKETS];
    const struct rule *first = atomic_load(bucket); /* sees the whole of what the exchange below published */
    for (const struct rule *rule = first; rule; rule = rule->next)
        if (rule->limit == limit && rule->calendar.zone == calendar.zone &&
            rule->calendar.day == calendar.day && allowance_same(&rule->allowance, allowance))
            return rule;
    /* Two threads may each add the same rule. Both have the same handle, so that is harmless. */
    struct rule *added = rule_new(policy, limit, allowance, calendar);
    if (!added)
        return NULL;
    do
        added->next = first;
    while (!atomic_compare_exchange_weak(bucket, &first, added));
    return added;
}

static const struct rule *tier_rule(const struct policy *policy, const struct limit *limit,
                                    const struct tier *tier)
{
    return limit ? policy_rule(policy, limit, limit_allowance(limit, tier)) : NULL;
}

static void add_tier_rules(struct policy *policy, const struct tier *tier, struct limits limits)
{
    struct tier_rules *rules = &policy->tiers[tier->index];
    for (size_t at = 0; at < limits.count; at++)
        rules->at[rules->count++] = tier_rule(policy, limits.at[at], tier);
}

static bool prepare_rules(struct policy *policy, struct error *error)
{
    const struct config *config = policy->config;
    for (size_t at = 0; at < config->all_limits.count; at++) {
        const struct limit *limit = config->all_limits.at[at];
        for (size_t tier = 0; tier < (limit->by_tier ? config->tier_count : 1); tier++)
            if (!tier_rule(policy, limit, &config->tiers[tier]))
                return error_set(
                    error,
                    "cannot add limit \"%s\": memory ran out, or the gateway has had %d different "
                    "limits since it started; restart it",
                    limit->name.ptr, WEIR_MAX_RULES);
    }
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        add_tier_rules(policy, tier, tier->limits);
        add_tier_rules(policy, tier, config->limits);
    }
    policy->failed_auth = tier_rule(policy, config->failed_auth, config->anonymous_tier);
    policy->preflight = tier_rule(policy, config->preflight, config->anonymous_tier);
    policy->ban_handle = ban_rule_register(policy->limiter);
    return policy->ban_handle || error_set(error, "out of memory while preparing the limits");
}

struct policy *policy_new(const struct config *config, struct weir_limiter *limiter, struct error *error)
{
    struct policy *policy = malloc(sizeof *policy);
    if (policy)
        *policy = (struct policy){
            .config = config,
            .limiter = limiter,
            .tiers = calloc(config->tier_count, sizeof *policy->tiers),
            .rules = calloc(POLICY_BUCKETS, sizeof *policy->rules),
        };
    if (!policy || !policy->tiers || !policy->rules)
        error_format(error, "out of memory while preparing the limits");
    else if (prepare_rules(policy, error))
        return policy;
    policy_free(policy);
    return NULL;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    for (size_t at = 0; policy->rules && at < POLICY_BUCKETS; at++)
        for (const struct rule *rule = policy->rules[at], *next; rule; rule = next) {
            next = rule->next;
            free((void *)rule);
        }
    free((void *)policy->rules);
    free(policy->tiers);
    free(policy);
}
