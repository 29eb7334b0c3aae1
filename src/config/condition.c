#include "config/condition.h"

bool condition_takes(const struct condition *condition, struct span value)
{
    struct value_lookup lookup = value_lookup(&condition->index, value);
    return value_lookup_next(&lookup) != NULL;
}

unsigned route_effects(const struct route *route)
{
    unsigned effects = EFFECT_ANY;
    if (route->has_deny || route->scope_count || route->upstream || route->idempotency ||
        (route->has_exempt && !route->exempt))
        effects |= EFFECT_ON_EXEMPT;
    if (route->exempt || route->auth || (route->has_deny && !route->deny))
        effects |= EFFECT_ADMITS;
    if (route->exempt || (route->has_cost && route->cost == 0))
        effects |= EFFECT_FREES;
    return effects;
}

static bool has_host(struct conditions conditions)
{
    return conditions.count && conditions.at->variable->kind == VARIABLE_HOST; /* it would be first */
}

bool route_judges_by_host(const struct route *route)
{
    if (!route->conditions || (!has_host(route->conditions->when) && !has_host(route->conditions->unless)))
        return false;
    return route->limits.count || route->auth || route->has_cost || route->has_exempt || route->has_deny ||
           route->scope_count;
}

bool route_takes_tier(const struct route *route, const struct tier *tier)
{
    if (!route->conditions)
        return true;
    EACH_CONDITION (condition, route->conditions->when)
        if (condition->variable->kind == VARIABLE_TIER && !condition_takes(condition, tier->name))
            return false;
    const struct conditions unless = route->conditions->unless;
    return unless.count != 1 || unless.at->variable->kind != VARIABLE_TIER ||
           !condition_takes(unless.at, tier->name);
}

static bool has_same(struct conditions conditions, const struct condition *wanted)
{
    EACH_CONDITION (condition, conditions)
        if (condition->variable == wanted->variable && span_equal(condition->shown, wanted->shown))
            return true;
    return false;
}

static bool has_all(struct conditions conditions, struct conditions wanted)
{
    EACH_CONDITION (condition, wanted)
        if (!has_same(conditions, condition))
            return false;
    return true;
}

bool route_implies(const struct route *a, const struct tier *tier, const struct route *b)
{
    const struct route_conditions *given = a ? a->conditions : NULL, *asked = b->conditions;
    if (!asked)
        return true;
    if (tier && asked->by_tier_alone)
        return route_takes_tier(b, tier);
    if (!given || !has_all(given->when, asked->when))
        return false;
    return asked->unless.count == 0 || (given->unless.count && has_all(asked->unless, given->unless));
}

/* False if in doubt. */
static bool matches_none_of(const struct value_pattern *pattern, const struct condition *other)
{
    if (pattern->is_network)
        return !condition_takes(other,
                                (struct span){(const char *)&pattern->network.first, sizeof(struct ip)});
    return span_has_any(pattern->folded, "*") || !condition_takes(other, pattern->folded);
}

/* Two networks overlap only if one holds the other's first address. Two wildcards are taken to differ. */
static bool are_disjoint(const struct condition *a, const struct condition *b)
{
    for (size_t at = 0; at < a->pattern_count; at++)
        if (!matches_none_of(&a->patterns[at], b))
            return false;
    for (size_t at = 0; at < b->pattern_count; at++)
        if (!matches_none_of(&b->patterns[at], a))
            return false;
    return true;
}

static bool is_excepted(const struct route_conditions *a, const struct route_conditions *by)
{
    return by->unless.count && has_all(a->when, by->unless);
}

bool routes_exclude(const struct route *a, const struct route *b)
{
    if (!a->conditions || !b->conditions)
        return false;
    EACH_CONDITION (one, a->conditions->when)
        EACH_CONDITION (other, b->conditions->when)
            if (one->variable == other->variable && are_disjoint(one, other))
                return true;
    return is_excepted(a->conditions, b->conditions) || is_excepted(b->conditions, a->conditions);
}

static void describe_condition(struct buf *out, const struct condition *condition, bool for_holder)
{
    static const struct {
        const char *words;
        bool is_public;
    } KINDS[] = {
        [VARIABLE_HOST] = {"the host", true},   [VARIABLE_IP] = {"the address", false},
        [VARIABLE_HEADER] = {"header ", false}, [VARIABLE_PARAM] = {"parameter ", true},
        [VARIABLE_TIER] = {"the tier", true},   [VARIABLE_ACCOUNT] = {"the account", false},
        [VARIABLE_CLAIM] = {"claim ", false},   [VARIABLE_BODY] = {"body field ", true},
    };
    const struct variable *variable = condition->variable;
    buf_printf(out, "%s%.*s is ", KINDS[variable->kind].words, SPAN_ARG(variable->name));
    const bool is_hidden = !KINDS[variable->kind].is_public || span_contains(condition->shown, "${");
    buf_add(out, for_holder && is_hidden ? SPAN("a listed one") : condition->shown);
}

static void describe_all(struct buf *out, const char *before, struct conditions conditions, bool for_holder)
{
    EACH_CONDITION (condition, conditions) {
        buf_add(out, span_of(condition == conditions.at ? before : " and "));
        describe_condition(out, condition, for_holder);
    }
}

void route_describe_conditions(struct buf *out, const struct route *route, bool for_holder)
{
    const struct route_conditions *conditions = route->conditions;
    describe_all(out, "when ", conditions->when, for_holder);
    describe_all(out, conditions->when.count ? ", unless " : "unless ", conditions->unless, for_holder);
}
