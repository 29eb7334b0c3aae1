/* Finds the routes that match a request, in time that does not grow with their number.
 *
 * A request is matched in every reading that a server might give it, and also exactly as written. A reading
 * is one of its methods (method.h), one of its paths (its own, one that a header names, either with its
 * escapes decoded repeatedly), and one set of quirks (path.h). The limits of a route that matches in any of
 * these apply, and where their other settings differ the strictest holds. So respelling escapes nothing and
 * earns nothing.
 *
 * Some readings are only guesses, such as /login for /login.json. A guess counts only if it finds a route
 * that the others missed, so /robots.txt stays exempt although /robots is not.
 *
 * A route whose conditions only might hold (conditions.h) is treated in the same way: as if it matched in one
 * reading and not in another. */
#pragma once

#include "routes/facts.h"

/* A path's length times the number of its readings; and likewise the work of judging conditions. */
enum { ROUTES_MAX_WORK = 128 * 1024 };

/* How to get the segments of one reading again. */
struct path_reading {
    struct span path; /* in the request's head */
    uint8_t quirks;
    bool decoded;
    uint8_t removed_from, removed_count; /* the segments around a script's name */
};

struct route_limit {
    const struct limit *limit;
    const struct pattern *pattern; /* the match that brought it, and the reading that matched */
    struct path_reading reading;
    uint32_t order;
    bool disputed; /* a header names another path that brings it too */
};

/* What the routes, and failing them the top level, say of one request. */
struct route_settings {
    enum auth_mode auth;
    enum idempotency_mode idempotency;
    uint32_t cost;
    bool exempt;
    bool auth_by_default;     /* nobody wrote it, in some reading */
    bool needs_key;           /* even if it is exempt */
    bool by_method;           /* a pattern for this path names a method */
    bool by_host;             /* a route for this path judges by the host */
    bool override_matters;    /* with another method the settings could be stricter */
    uint16_t limited_methods; /* the other methods that have limits at this path, as in method.h */
    bool denied;
    bool denial_needs_body, upstream_needs_body; /* a body that cannot be read has left it in doubt */
    /* Routes that cannot be judged without the caller, or the body, are left out. These are their EFFECT_...
     */
    uint8_t caller_effects, body_effects;
    const struct route *missing_scope; /* the first whose scope the caller lacks, or NULL */
    struct span cost_header;
    const struct cost_from *cost_from; /* may be NULL */
    const struct llm *llm;             /* NULL unless tokens are metered */
    uint64_t max_body_read;
    const struct upstream_group *upstream; /* NULL if none is configured */
    const struct pattern *pattern;         /* of the first match, or NULL */
    size_t limit_count;
    struct route_limit limits[CONFIG_LIMITS_PER_REQUEST]; /* in the order of the file */
};

/* False if the request is too ambiguous to judge: it exceeds ROUTES_MAX_WORK, or its readings together meet
 * more limits than fit. `settings` is filled in regardless, and is then not exempt. */
bool routes_match(const struct config *config, const struct request_facts *facts,
                  struct route_settings *settings, struct buf scratch[2]);

/* Sets `value` to what stands for {name} in the match that brought `limit`, decoded into `scratch`. False if
 * that pattern has no such name. */
bool route_parameter(const struct route_limit *limit, struct span name, struct span *value,
                     struct buf *scratch);
