/* Going through a keyspace's keys, on every primary. Each call blocks. */
#pragma once

#include "db/redis/keyspace.h"

/* Is given some keys' names, without "PREFIX:". Each ends with a NUL. It may use the store. */
typedef bool redis_names_visitor(void *context, const char *const *names, size_t count);

enum { REDIS_NAMES_AT_ONCE = 64 };

/* Visits the keys whose names match a glob, until `visit` fails. Any key that exists throughout is
 * visited, and perhaps twice. It fails if a slot moves or a primary is replaced meanwhile. */
bool redis_keyspace_scan(struct redis_keyspace *keyspace, const char *glob, redis_names_visitor *visit,
                         void *context, struct error *error);

/* Deletes every key but the format. */
bool redis_keyspace_clear(struct redis_keyspace *keyspace, struct error *error);
