/* A sync as the arguments and the reply of gateway/redis/capacity.lua. */
#pragma once

#include "capacity/fleet_share.h"
#include "db/redis/args.h"

/* `eval` is good until `args` change. False without memory. */
bool capacity_script(struct redis_args *args, const char *prefix, const char *name, uint64_t gateway,
                     const struct sync_request *request, struct redis_eval *eval);

/* `read` points into `reply`, and into `peers`, which this fills. False for a reply of another shape, for
 * NULL, and without memory. */
bool capacity_script_reply(const redisReply *reply, struct buf *peers, struct sync_reply *read);
