/* The KEYS and ARGV of a call, gathered one at a time. All zeroes is none yet. */
#pragma once

#include "base/buf.h"
#include "db/redis/link.h"

struct redis_words {
    struct buf bytes; /* a word may be appended here, and then closed with redis_words_end */
    struct buf spans;
    size_t ended_at;
    size_t count, key_count;
};

void redis_words_fini(struct redis_words *words);

/* Makes it none again, and keeps the memory. */
void redis_words_clear(struct redis_words *words);

void redis_words_end(struct redis_words *words);
void redis_words_add(struct redis_words *words, struct span word);
void redis_words_add_u64(struct redis_words *words, uint64_t number);

/* Adds PREFIX:NAME as a key. Keys come first. */
void redis_words_add_key(struct redis_words *words, const char *prefix, const char *name);

/* The call is good until the words change. False if memory ran out. */
bool redis_words_call(struct redis_words *words, const char *script, struct redis_call *call);

/* Defines `now`, the store's Unix time in microseconds, and `now_ms`. */
#define LUA_NOW                                                                                              \
    "local time = redis.call('TIME')\n"                                                                      \
    "local now = time[1] * 1000000 + time[2]\n"                                                              \
    "local now_ms = math.floor(now / 1000)\n"
