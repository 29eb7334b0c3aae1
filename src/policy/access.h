/* How routes with conditions or a scope bear on a caller. */
#pragma once

#include "policy/caller.h"
#include "routes/facts.h"

extern const struct caller_ops CALLER_OPS;

/* Whether some request of the principal's could meet the route's conditions. */
bool route_may_take(const struct route *route, const struct principal *principal);

/* Whether the route answers the principal with 403. */
bool route_is_closed_to(const struct route *route, const struct principal *principal);
