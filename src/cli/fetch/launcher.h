/* Decides which requests of a list are under way: --parallel of them, in the list's order. Those that are
 * held up by their budget do not count against other hosts, models or routes, whose requests overtake theirs.
 * The exception is a list with writes that goes one at a time: a request may need what an earlier one made,
 * so those to one host and model keep their order. */
#pragma once

#include "client/session.h"

enum { LANES = 1024 };
enum { LANES_PER_HOST = 16 }; /* bounds how many wait when all of its routes are spent */

/* The requests to one host, for one model and route. Several may share a lane by chance. */
struct lane {
    struct list parked; /* read from the list, and not started */
    struct list link;   /* among those with any parked */
    unsigned running;
};

/* One request's part. */
struct slot {
    struct list link;
    struct lane *lane; /* NULL once it has left */
    size_t bytes;
    uint64_t number; /* in the list */
};

struct launcher {
    size_t most, running;
    size_t held; /* of the running */
    size_t parked, parked_bytes;
    uint64_t added;
    bool in_order;
    size_t route_count;
    uint64_t routes[LANES_PER_HOST]; /* hashes of the first few, which thus never share a lane */
    struct list crowded;
    struct lane lanes[LANES];
};

/* Also keeps the session to that many transfers, for when held requests go on. */
void launcher_init(struct launcher *launcher, struct session *session, unsigned parallel, bool has_writes);

static inline bool launcher_is_read(struct span method)
{
    return span_equal(method, SPAN("GET")) || span_equal(method, SPAN("HEAD"));
}

/* Call it after each step of the session. */
void launcher_count_held(struct launcher *launcher, const struct session *session);

/* Whether to read another request and add it, once launcher_take has none. */
bool launcher_wants_more(const struct launcher *launcher);
/* Whether another may be added before it is wanted. */
bool launcher_can_park(const struct launcher *launcher);

/* `method` and `body` are empty unless the request has its own. */
void launcher_add(struct launcher *launcher, struct slot *slot, struct span method, struct span url,
                  struct span body);

/* A request to start now, or NULL. */
struct slot *launcher_take(struct launcher *launcher);

/* For one that has finished, or will not be started. */
void launcher_remove(struct launcher *launcher, struct slot *slot);

static inline bool slot_is_parked(const struct slot *slot)
{
    return !list_empty(&slot->link);
}
