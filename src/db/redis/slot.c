/* The Redis Cluster specification's key distribution: CRC-16/XMODEM of a key, or of its hash tag. */
#include "db/redis/async.h"

static struct span hashed_part(struct span key)
{
    const char *open = key.len ? memchr(key.ptr, '{', key.len) : NULL;
    if (!open)
        return key;
    const struct span rest = span_skip(key, (size_t)(open - key.ptr) + 1);
    const char *close = memchr(rest.ptr, '}', rest.len);
    return close && close != rest.ptr ? span_take(rest, (size_t)(close - rest.ptr)) : key;
}

unsigned redis_slot(struct span key)
{
    const struct span part = hashed_part(key);
    unsigned crc = 0;
    for (size_t i = 0; i < part.len; i++) {
        unsigned mixed = (crc >> 8) ^ (uint8_t)part.ptr[i];
        mixed ^= mixed >> 4;
        crc = ((crc << 8) ^ (mixed << 12) ^ (mixed << 5) ^ mixed) & 0xffff;
    }
    return crc % REDIS_SLOTS;
}
