/* The KEYS and ARGV of an EVAL, gathered one at a time. All zeroes is an empty list. */
#pragma once

#include "base/buf.h"
#include "db/redis/async.h"

struct redis_args {
    struct buf bytes; /* an argument may be appended here, and then closed with redis_args_end */
    struct buf spans;
    size_t ended_at;
    size_t count, key_count;
};

void redis_args_fini(struct redis_args *args);

/* Empties it, and keeps the memory. */
void redis_args_clear(struct redis_args *args);

void redis_args_end(struct redis_args *args);
void redis_args_add(struct redis_args *args, struct span arg);
void redis_args_add_u64(struct redis_args *args, uint64_t number);

/* Adds PREFIX:NAME as a key. Keys come first. */
void redis_args_add_key(struct redis_args *args, const char *prefix, const char *name);

/* `eval` is good until the args change. False if memory ran out. */
bool redis_args_eval(struct redis_args *args, const char *script, struct redis_eval *eval);
