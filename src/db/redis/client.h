/* A client for callers that may block: commands, the admin API and background threads. It has a thread of its
 * own, and is safe from any other. Its timeout is the store's, or two seconds if that is longer. */
#pragma once

#include "db/redis/async.h"

struct redis_client;

/* Works whether or not the store is up. Keeps no pointer into `settings`. */
struct redis_client *redis_client_new(const struct store_settings *settings, struct error *error);

/* No EVAL may be under way. Accepts NULL. */
void redis_client_free(struct redis_client *client);

/* The reply, for the caller to pass to freeReplyObject, or NULL. */
redisReply *redis_client_run(struct redis_client *client, const struct redis_eval *eval, struct error *error);

/* As redis_async_list_primaries. An EVAL must have succeeded, by when the routes are known. */
void redis_client_list_primaries(struct redis_client *client, struct buf *slots);
