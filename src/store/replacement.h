/* `weir restore --replace` undoes changes on purpose. A gateway's copies of the shared store would make that
 * look like a loss, and the gateway would write the changes back. So each replacement leaves a stamp in the
 * store, and a gateway that starts and finds a new one removes its copies. */
#pragma once

#include "db/redis/keyspace.h"

bool replacement_stamp(struct redis_keyspace *keyspace, struct error *error);

/* For a gateway that holds data_dir, before it opens its copies. A failure is logged. */
void replacement_follow(struct redis_keyspace *keyspace, const char *data_dir);
