/* All that one fleet keeps in a shared store: the keys that start with its prefix. PREFIX:format says how
 * they are laid out, and nothing here touches them until that has been found to be our format. */
#pragma once

#include <stdatomic.h>

#include "db/redis/args.h"
#include "db/redis/client.h"

struct redis_keyspace {
    struct redis_client *client;
    const char *prefix;
    atomic_bool checked; /* its format is ours */
    bool warns;          /* of settings that could lose data, when it is checked */
    bool keeps_format;   /* an older one is not upgraded */
    bool restores;       /* so it accepts a keyspace that is half restored */
    bool is_half_restored;
};

enum redis_check { REDIS_OURS, REDIS_UNREACHABLE, REDIS_NOT_OURS };

/* Reads the format, and writes it if there is none. Blocks. */
enum redis_check redis_keyspace_check(struct redis_keyspace *keyspace, struct error *error);

/* While it is marked as being restored, no gateway or command opens it. */
bool redis_keyspace_mark_restoring(struct redis_keyspace *keyspace, bool is_restoring, struct error *error);

/* As redis_client_run. It leaves `args` empty. */
redisReply *redis_keyspace_run(struct redis_keyspace *keyspace, const char *script, struct redis_args *args,
                               struct error *error);

/* For a script whose reply is a number. */
bool redis_keyspace_run_u64(struct redis_keyspace *keyspace, const char *script, struct redis_args *args,
                            uint64_t *number, struct error *error);

/* For the key PREFIX:name. One that is absent reads as 0. */
bool redis_keyspace_set(struct redis_keyspace *keyspace, const char *name, struct span value,
                        struct error *error);
bool redis_keyspace_get_u64(struct redis_keyspace *keyspace, const char *name, uint64_t *number,
                            struct error *error);
