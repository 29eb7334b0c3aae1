#include "jwt/cache.h"

#include <stdlib.h>

#include "base/lock.h"

enum { SHARDS = 64, BUCKETS = 1024 };

struct shard {
    struct lock lock;
    struct list by_age;
    size_t bytes;
    struct jwt *buckets[BUCKETS];
};

struct jwt_cache {
    size_t shard_bytes;
    struct shard shards[SHARDS];
};

struct jwt_cache *jwt_cache_new(size_t most_bytes)
{
    struct jwt_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    cache->shard_bytes = most_bytes / SHARDS;
    for (struct shard *shard = cache->shards; shard < cache->shards + SHARDS; shard++) {
        lock_init(&shard->lock, LOCK_JWTS);
        list_init(&shard->by_age);
    }
    return cache;
}

void jwt_cache_free(struct jwt_cache *cache)
{
    for (size_t at = 0; cache && at < SHARDS; at++) {
        for (struct list *link; (link = list_shift(&cache->shards[at].by_age));)
            jwt_release(CONTAINER_OF(link, struct jwt, link));
        lock_fini(&cache->shards[at].lock);
    }
    free(cache);
}

static struct shard *shard_of(struct jwt_cache *cache, const struct digest *digest)
{
    return &cache->shards[digest->bytes[0] % SHARDS];
}

/* What points to the token, or the NULL that ends its bucket. Only the issuer can choose a digest that is
 * here, and timing could tell no more than a digest, so neither needs guarding. */
static struct jwt **place_of(struct shard *shard, const struct digest *digest)
{
    LOCK_ASSERT_HELD(&shard->lock);
    struct jwt **place = &shard->buckets[(digest->bytes[1] << 8 | digest->bytes[2]) % BUCKETS];
    while (*place && memcmp(&(*place)->digest, digest, sizeof *digest) != 0)
        place = &(*place)->next;
    return place;
}

struct jwt *jwt_cache_find(struct jwt_cache *cache, const struct digest *digest)
{
    struct shard *shard = shard_of(cache, digest);
    lock_take(&shard->lock);
    struct jwt *jwt = *place_of(shard, digest);
    if (jwt)
        atomic_fetch_add(&jwt->holds, 1);
    lock_release(&shard->lock);
    return jwt;
}

static void drop(struct shard *shard, const struct digest *digest)
{
    struct jwt **place = place_of(shard, digest), *jwt = *place;
    if (!jwt)
        return;
    *place = jwt->next;
    list_remove(&jwt->link);
    shard->bytes -= jwt->size;
    jwt_release(jwt);
}

void jwt_cache_add(struct jwt_cache *cache, struct jwt *jwt, uint64_t wall_s)
{
    assert(jwt->state == JWT_GOOD && !jwt->next);
    struct shard *shard = shard_of(cache, &jwt->digest);
    lock_take(&shard->lock);
    drop(shard, &jwt->digest);
    while (!list_empty(&shard->by_age)) {
        const struct jwt *oldest = CONTAINER_OF(shard->by_age.next, struct jwt, link);
        if (shard->bytes + jwt->size <= cache->shard_bytes && wall_s < oldest->refused_from_s)
            break;
        drop(shard, &oldest->digest);
    }
    atomic_fetch_add(&jwt->holds, 1);
    *place_of(shard, &jwt->digest) = jwt;
    list_append(&shard->by_age, &jwt->link);
    shard->bytes += jwt->size;
    lock_release(&shard->lock);
}
