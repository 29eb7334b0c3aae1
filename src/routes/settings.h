/* Combines what several routes, in several readings of a request, say about it. */
#pragma once

#include "routes/routes.h"

/* For each setting, the first route in one reading that has it. */
struct first_routes {
    const struct route *auth, *idempotency, *cost, *exempt, *deny, *llm, *max_body_read;
};

static inline void keep_first(const struct route **first, const struct route *route, bool has_setting)
{
    if (has_setting && (!*first || route < *first))
        *first = route;
}

/* `upstream` is the weakest: it gives any credential a budget of its own. */
static inline enum auth_mode stricter_auth(enum auth_mode a, enum auth_mode b)
{
    static const uint8_t rank[] = {[AUTH_UPSTREAM] = 1, [AUTH_OPTIONAL] = 2, [AUTH_REQUIRED] = 3};
    return rank[a] > rank[b] ? a : b;
}

void first_routes_note(struct first_routes *firsts, const struct route *route);

/* Makes each setting the stricter of what it is and what one reading gives. */
void settings_tighten(struct route_settings *settings, const struct first_routes *firsts,
                      const struct config *config);

/* Adds it unless it is there. False if there is no room. */
bool settings_add_limit(struct route_settings *settings, struct route_limit added);

/* Takes from the top level what no route has said. */
void settings_fill_in(struct route_settings *settings, const struct config *config);
