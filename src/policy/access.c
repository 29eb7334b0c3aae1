/* Tells routes/ what its conditions and scopes ask about a caller. */
#include "policy/access.h"

#include "routes/values.h"

/* A credential of the upstream's that comes beside a key says nothing of who is calling. */
static bool speaks_for_caller(const struct caller *caller, const struct principal *principal)
{
    return principal == caller->principals || principal_is_verified(principal);
}

static void read_principal(const struct principal *principal, const struct variable *variable,
                           struct values *values)
{
    struct span value = {0}, claims = principal->claims;
    if (variable->kind == VARIABLE_TIER)
        value = principal->tier->name;
    else if (variable->kind == VARIABLE_ACCOUNT)
        value = principal->account;
    else if (!claim_next(&claims, variable->name, &value))
        value = (struct span){0};
    if (value.len == 0) {
        values->respelled = true; /* what another principal has is not the whole caller's */
        return;
    }
    values_add(values, VALUE_READING, value);
    while (variable->kind == VARIABLE_CLAIM && claim_next(&claims, variable->name, &value))
        values_add(values, VALUE_ALSO, value);
}

static void read_caller(const struct caller *caller, const struct variable *variable, struct values *values)
{
    for (size_t at = 0; at < caller->principal_count; at++)
        if (speaks_for_caller(caller, &caller->principals[at]))
            read_principal(&caller->principals[at], variable, values);
}

static bool has_any_scope(const struct principal *principal, const struct route *route)
{
    for (size_t at = 0; at < route->scope_count; at++)
        if (principal_has_scope(principal, route->scopes[at]))
            return true;
    return false;
}

static bool has_scope(const struct caller *caller, const struct route *route)
{
    for (size_t at = 0; at < caller->principal_count; at++)
        if (speaks_for_caller(caller, &caller->principals[at]) &&
            !has_any_scope(&caller->principals[at], route))
            return false;
    return true;
}

const struct caller_ops CALLER_OPS = {read_caller, has_scope};

/* Whether the principal meets the condition, which is about the caller. */
static bool meets(const struct principal *principal, const struct condition *condition)
{
    const struct variable *variable = condition->variable;
    if (variable->kind == VARIABLE_TIER)
        return condition_takes(condition, principal->tier->name);
    if (variable->kind == VARIABLE_ACCOUNT)
        return principal->account.len && condition_takes(condition, principal->account);
    for (struct span claims = principal->claims, value; claim_next(&claims, variable->name, &value);)
        if (value.len && condition_takes(condition, value))
            return true;
    return false;
}

/* One that stands in for a caller whom usage names may lack that caller's account and claims. */
static bool can_tell(const struct principal *principal, const struct condition *condition)
{
    const struct variable *variable = condition->variable;
    if (!variable_is_callers(variable))
        return false;
    if (variable->kind == VARIABLE_TIER || principal->kind == PRINCIPAL_KEY || principal->claims.len)
        return true;
    return principal->kind == PRINCIPAL_CREDENTIAL || principal->kind == PRINCIPAL_ADDRESS;
}

bool route_may_take(const struct route *route, const struct principal *principal)
{
    if (!route->conditions)
        return true;
    EACH_CONDITION (condition, route->conditions->when)
        if (can_tell(principal, condition) && !meets(principal, condition))
            return false;
    EACH_CONDITION (condition, route->conditions->unless)
        if (!can_tell(principal, condition) || !meets(principal, condition))
            return true;
    return route->conditions->unless.count == 0;
}

bool route_is_closed_to(const struct route *route, const struct principal *principal)
{
    return route->deny || (route->scope_count && !has_any_scope(principal, route));
}
