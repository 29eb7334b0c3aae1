/* Reading and adding subjects in bulk. Each call blocks. */
#pragma once

#include "budgets/redis/session.h"

/* Makes each subject's state the session's in turn, at the session's time or later, until `visit` fails. */
bool budget_session_each(struct budget_session *session, struct redis_keyspace *keyspace,
                         bool (*visit)(void *context, uint64_t subject), void *context);

/* Adds the subjects of a limiter that has the fleet's seed, and counts them in `*added`. One that the store
 * knows is left as it is. Overflow budgets are left out, since a fleet would never read them. */
bool budget_session_add(struct budget_session *session, struct weir_limiter *limiter, uint64_t *added);
