/* Which server holds each slot: the one that is configured, the one that a sentinel names, or the one in the
 * cluster's map. It asks one sentinel or node, its source, at intervals and whenever something fails. */
#pragma once

#include "db/redis/server.h"

struct redis_topology;

/* `env` must outlast it, and has its `dispatch` queued when routes change. NULL without memory. */
struct redis_topology *redis_topology_new(struct redis_env *env);

/* Ends every server's requests before it returns. Accepts NULL. */
void redis_topology_free(struct redis_topology *topology);

/* True also while a lone configured server has yet to say. */
bool redis_topology_is_cluster(const struct redis_topology *topology);

/* NULL while it is not known. Servers may be freed whenever the loop runs. */
struct redis_server *redis_topology_route(const struct redis_topology *topology, unsigned slot);

/* Why an EVAL for this slot should fail without waiting, or NULL. */
const char *redis_topology_trouble(const struct redis_topology *topology, unsigned slot);

bool redis_topology_is_failing(const struct redis_topology *topology);

/* The server at this address, connected to if it is new. NULL without room. */
struct redis_server *redis_topology_server(struct redis_topology *topology, const struct endpoint *endpoint);

/* A server says that the slot now belongs at `endpoint`. */
void redis_topology_moved(struct redis_topology *topology, unsigned slot, const struct endpoint *endpoint);

/* An EVAL waited in vain for a route. */
void redis_topology_overdue(struct redis_topology *topology);

/* Asks a source soon, as a server has come or gone. */
void redis_topology_review(struct redis_topology *topology);

/* Asks another source soon, as a primary that this one named refuses to write. */
void redis_topology_doubt(struct redis_topology *topology);

/* Reads "SLOT HOST:PORT", as after MOVED or ASK. An IPv6 host has no brackets, and an empty one means the
 * host of `sender`. */
bool redis_redirection(struct span text, const struct redis_server *sender, struct endpoint *endpoint);
