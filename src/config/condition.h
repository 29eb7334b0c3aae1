/* A route's `when` and `unless`, and what can be told from them without a request. Judging a request by them
 * is in routes/. */
#pragma once

#include "base/buf.h"
#include "config/config.h"
#include "config/value_index.h"

/* In the order in which they become known: with the head, with the caller, with the body. */
enum variable_kind {
    VARIABLE_HOST,
    VARIABLE_IP,
    VARIABLE_HEADER,
    VARIABLE_PARAM,
    VARIABLE_TIER,
    VARIABLE_ACCOUNT,
    VARIABLE_CLAIM,
    VARIABLE_BODY,
};

#define VARIABLE_FORMS "host, ip, header:NAME, param:NAME, tier, account, claim:NAME, body:FIELD"

enum { CONFIG_VARIABLES_MAX = 1024, CONFIG_ROUTES_MAX = 4096 };

/* What a condition looks at. All the conditions that look at one thing share its variable. */
struct variable {
    enum variable_kind kind;
    struct span name; /* of the header (in lower case), parameter, claim or field */
    size_t index;     /* below CONFIG_VARIABLES_MAX */
};

static inline bool variable_is_callers(const struct variable *variable)
{
    return variable->kind >= VARIABLE_TIER && variable->kind <= VARIABLE_CLAIM;
}

/* One entry of `when` or `unless`. It holds if the variable matches any of the patterns. */
struct condition {
    const struct variable *variable;
    const struct value_pattern *patterns;
    size_t pattern_count;
    struct value_index index;
    struct span shown; /* the patterns as the file has them, so never what ${NAME} stands for */
    bool has_comma;    /* so a header's list is meant whole */
    bool in_path;      /* a parameter that one of the route's matches has as {NAME} */
};

/* All of them must hold. They are in the order of their variables' kinds. */
struct conditions {
    const struct condition *at;
    size_t count;
};

#define EACH_CONDITION(each, all)                                                                            \
    for (const struct condition *(each) = (all).at; (each) && (each) < (all).at + (all).count; (each)++)

/* What a route could change for a request that turns out to meet its conditions. */
enum route_effect {
    EFFECT_ANY = 1,
    EFFECT_ON_EXEMPT = 2, /* even for one that is exempt */
    EFFECT_ADMITS = 4,    /* it could spare the request a 401 or a 403 */
    EFFECT_FREES = 8,     /* it could let the request past a spent budget */
};

struct route_conditions {
    struct conditions when, unless;
    bool in_path;         /* as any of them is */
    bool by_body;         /* one looks at the body */
    bool by_tier_alone;   /* none looks at anything else */
    bool names_callers;   /* `when` has an account or a claim */
    uint64_t fingerprint; /* of the variables and `shown`; equal for routes with the same conditions */
};

/* EFFECT_... */
unsigned route_effects(const struct route *route);

/* Whether the host can change a verdict through this route, and not only where the request goes. */
bool route_judges_by_host(const struct route *route);

/* Whether any pattern matches a value that is already folded. */
bool condition_takes(const struct condition *condition, struct span value);

/* Whether some request from that tier could meet the route's conditions. */
bool route_takes_tier(const struct route *route, const struct tier *tier);

/* Whether every request that meets the conditions of `a`, and is from `tier` unless that is NULL, is known to
 * meet those of `b`. `a` may be NULL, for any request. */
bool route_implies(const struct route *a, const struct tier *tier, const struct route *b);

/* Whether it is known that no plainly written request meets the conditions of both. */
bool routes_exclude(const struct route *a, const struct route *b);

/* Appends "when host is a or b and ip is c, unless tier is d". A key's holder is not told the addresses,
 * headers and callers that a route names, since those may be secrets or other people's. */
void route_describe_conditions(struct buf *out, const struct route *route, bool for_holder);
