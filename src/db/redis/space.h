/* All that one fleet keeps in a shared store: the keys that start with its prefix. PREFIX:format says how
 * they are laid out, and nothing here touches them until that has been found to be our format. */
#pragma once

#include <stdatomic.h>

#include "db/redis/client.h"
#include "db/redis/words.h"

struct redis_space {
    struct redis_client *client;
    const char *prefix;
    atomic_bool checked; /* its format is ours */
    bool warns;          /* of settings that could lose data, when it is checked */
};

enum redis_check { REDIS_OURS, REDIS_UNREACHABLE, REDIS_NOT_OURS };

/* Reads the format, and writes it if there is none. Blocks. */
enum redis_check redis_space_check(struct redis_space *space, struct error *error);

/* As redis_client_run. It leaves `words` empty. */
redisReply *redis_space_run(struct redis_space *space, const char *script, struct redis_words *words,
                            struct error *error);

/* For a script whose reply is a number. */
bool redis_space_run_u64(struct redis_space *space, const char *script, struct redis_words *words,
                         uint64_t *number, struct error *error);
