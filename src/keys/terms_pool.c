#include "keys/terms_pool.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"

enum { FIRST_CAPACITY = 64, SLAB_BYTES = 1 << 20 };

/* The overrides follow, and then the tier, the account and the overrides as text. */
struct pooled_terms {
    struct key_terms terms;
    size_t overrides_len;
    struct limit_override overrides[];
};

/* The hash is here so that neither searching nor growing need look at other terms. */
struct terms_cell {
    uint64_t hash;
    const struct pooled_terms *pooled;
};

struct terms_slab {
    struct terms_slab *older;
    size_t used;
    char bytes[SLAB_BYTES];
};

/* Any key's terms fit a slab many times over. */
static void *take_room(struct terms_pool *pool, size_t size)
{
    size = divide_up(size, _Alignof(struct pooled_terms)) * _Alignof(struct pooled_terms);
    if (!pool->slab || pool->slab->used + size > SLAB_BYTES) {
        struct terms_slab *slab = size <= SLAB_BYTES ? malloc(sizeof *slab) : NULL;
        if (!slab)
            return NULL;
        slab->older = pool->slab;
        slab->used = 0;
        pool->slab = slab;
    }
    pool->slab->used += size;
    return pool->slab->bytes + pool->slab->used - size;
}

static bool grow(struct terms_pool *pool)
{
    const size_t capacity = MAX(pool->capacity * 2, FIRST_CAPACITY);
    struct terms_cell *cells = calloc(capacity, sizeof *cells);
    if (!cells)
        return false;
    for (size_t i = 0; i < pool->capacity; i++) {
        if (!pool->cells[i].pooled)
            continue;
        size_t at = pool->cells[i].hash;
        while (cells[at & (capacity - 1)].pooled)
            at++;
        cells[at & (capacity - 1)] = pool->cells[i];
    }
    free(pool->cells);
    pool->cells = cells;
    pool->capacity = capacity;
    return true;
}

static struct span keep(char **end, struct span text)
{
    const struct span copy = {*end, text.len};
    *end = put_span(*end, text);
    return copy;
}

static struct pooled_terms *copy_terms(struct terms_pool *pool, const struct key *key, uint64_t until_s)
{
    uint32_t count = 0;
    struct limit_override override;
    for (struct span rest = key->overrides; key_override_next(&rest, &override);)
        count++;
    struct pooled_terms *pooled = take_room(pool, sizeof *pooled + count * sizeof override + key->tier.len +
                                                      key->account.len + key->overrides.len);
    if (!pooled)
        return NULL;
    char *text = (char *)(pooled->overrides + count);
    pooled->terms = (struct key_terms){.until_s = until_s,
                                       .revoked = key->revoked_s != 0,
                                       .resets = key->resets,
                                       .override_count = count,
                                       .overrides = pooled->overrides};
    pooled->terms.tier = keep(&text, key->tier);
    pooled->terms.account = keep(&text, key->account);
    pooled->overrides_len = key->overrides.len;
    struct span rest = keep(&text, key->overrides);
    for (uint32_t i = 0; i < count; i++)
        key_override_next(&rest, &pooled->overrides[i]);
    return pooled;
}

static bool describes(const struct pooled_terms *pooled, const struct key *key, uint64_t until_s)
{
    const struct span account = pooled->terms.account;
    return pooled->terms.until_s == until_s && pooled->terms.revoked == (key->revoked_s != 0) &&
           pooled->terms.resets == key->resets && span_equal(pooled->terms.tier, key->tier) &&
           span_equal(account, key->account) &&
           span_equal((struct span){account.ptr + account.len, pooled->overrides_len}, key->overrides);
}

const struct key_terms *terms_pool_get(struct terms_pool *pool, const struct key *key,
                                       uint64_t secret_until_s)
{
    const uint64_t key_until_s = key->expires_s ? key->expires_s : UINT64_MAX;
    const uint64_t until_s = key->revoked_s ? 0 : MIN(key_until_s, secret_until_s);
    if (pool->latest && describes(pool->latest, key, until_s))
        return &pool->latest->terms;
    const uint64_t hash = hash_span(key->tier, hash_span(key->account, hash_span(key->overrides, until_s)));
    if (pool->count == pool->capacity / 4 * 3 && !grow(pool))
        return NULL;

    struct terms_cell *cell;
    for (size_t at = hash; (cell = &pool->cells[at & (pool->capacity - 1)])->pooled; at++)
        if (cell->hash == hash && describes(cell->pooled, key, until_s))
            break;
    if (!cell->pooled) {
        *cell = (struct terms_cell){hash, copy_terms(pool, key, until_s)};
        pool->count += cell->pooled != NULL;
    }
    pool->latest = cell->pooled;
    return cell->pooled ? &cell->pooled->terms : NULL;
}

void terms_pool_fini(struct terms_pool *pool)
{
    for (struct terms_slab *slab = pool->slab, *older; slab; slab = older) {
        older = slab->older;
        free(slab);
    }
    free(pool->cells);
}
