#include "keys/attrs_pool.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/time_zone.h"

enum { FIRST_CAPACITY = 64, SLAB_BYTES = 1 << 20 };

/* The overrides follow, and then the tier, the scopes or the time zone, the account and the overrides as
 * text. */
struct pooled_attrs {
    struct key_attrs attrs;
    uint32_t overrides_len;
    bool of_account;
    struct limit_override overrides[];
};

/* The hash is here so that neither searching nor growing need look at other attrs. */
struct attrs_cell {
    uint64_t hash;
    const struct pooled_attrs *pooled;
};

struct attrs_slab {
    struct attrs_slab *older;
    size_t used;
    char bytes[SLAB_BYTES];
};

/* Any key's attrs fit a slab many times over. */
static void *take_room(struct attrs_pool *pool, size_t size)
{
    size = divide_up(size, _Alignof(struct pooled_attrs)) * _Alignof(struct pooled_attrs);
    if (!pool->slab || pool->slab->used + size > SLAB_BYTES) {
        struct attrs_slab *slab = size <= SLAB_BYTES ? malloc(sizeof *slab) : NULL;
        if (!slab)
            return NULL;
        slab->older = pool->slab;
        slab->used = 0;
        pool->slab = slab;
    }
    pool->slab->used += size;
    return pool->slab->bytes + pool->slab->used - size;
}

static bool grow(struct attrs_pool *pool)
{
    const size_t capacity = MAX(pool->capacity * 2, FIRST_CAPACITY);
    struct attrs_cell *cells = calloc(capacity, sizeof *cells);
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

/* These two share their place in the attrs. */
static struct span scopes_or_zone(const struct key *key)
{
    return id_is_account(key->id) ? key->time_zone : key->scopes;
}

static const struct time_zone *zone_of(const struct key *key)
{
    if (!id_is_account(key->id) || !key->time_zone.len)
        return NULL;
    struct error error;
    const struct time_zone *zone = time_zone_get(key->time_zone, &error);
    if (!zone)
        log_error("an account's windows follow the gateway's time zone, because %s", error.text);
    return zone;
}

static struct pooled_attrs *copy_attrs(struct attrs_pool *pool, const struct key *key, uint64_t until_s)
{
    uint32_t count = 0;
    struct limit_override override;
    for (struct span rest = key->overrides;
         count < KEY_OVERRIDES_MOST && key_override_next(&rest, &override);)
        count++;
    const size_t text_len = key->tier.len + scopes_or_zone(key).len + key->account.len + key->overrides.len;
    struct pooled_attrs *pooled = take_room(pool, sizeof *pooled + count * sizeof override + text_len);
    struct billing_cycle *changed = key->changed.end_s ? take_room(pool, sizeof *changed) : NULL;
    if (!pooled || (key->changed.end_s && !changed))
        return NULL;
    if (changed)
        *changed = key->changed;
    char *text = (char *)(pooled->overrides + count);
    pooled->attrs = (struct key_attrs){.until_s = until_s,
                                       .revoked = key->revoked_s != 0,
                                       .suspended = key->suspended,
                                       .billing_day = key->billing_day,
                                       .zone = zone_of(key),
                                       .changed = changed,
                                       .resets = key->resets,
                                       .override_count = (uint8_t)count,
                                       .overrides = pooled->overrides};
    pooled->attrs.tier = keep(&text, key->tier);
    pooled->attrs.scopes = keep(&text, scopes_or_zone(key));
    pooled->attrs.account = keep(&text, key->account);
    pooled->overrides_len = (uint32_t)key->overrides.len;
    pooled->of_account = id_is_account(key->id);
    struct span rest = keep(&text, key->overrides);
    for (uint32_t i = 0; i < count; i++) {
        key_override_next(&rest, &pooled->overrides[i]);
        pooled->overrides[i].owner = pooled->of_account ? PER_ACCOUNT : PER_KEY;
    }
    return pooled;
}

static bool is_same_cycle(const struct billing_cycle *pooled, const struct billing_cycle *cycle)
{
    return pooled ? memcmp(pooled, cycle, sizeof *cycle) == 0 : !cycle->end_s;
}

static bool describes(const struct pooled_attrs *pooled, const struct key *key, uint64_t until_s)
{
    const struct span account = pooled->attrs.account;
    return pooled->of_account == id_is_account(key->id) && pooled->attrs.until_s == until_s &&
           pooled->attrs.revoked == (key->revoked_s != 0) && pooled->attrs.resets == key->resets &&
           span_equal(pooled->attrs.tier, key->tier) && pooled->attrs.suspended == key->suspended &&
           pooled->attrs.billing_day == key->billing_day &&
           is_same_cycle(pooled->attrs.changed, &key->changed) &&
           span_equal(pooled->attrs.scopes, scopes_or_zone(key)) && span_equal(account, key->account) &&
           span_equal((struct span){account.ptr + account.len, pooled->overrides_len}, key->overrides);
}

const struct key_attrs *attrs_pool_get(struct attrs_pool *pool, const struct key *key,
                                       uint64_t secret_until_s)
{
    const uint64_t key_until_s = key->expires_s ? key->expires_s : UINT64_MAX;
    const uint64_t until_s = key->revoked_s ? 0 : MIN(key_until_s, secret_until_s);
    if (pool->latest && describes(pool->latest, key, until_s))
        return &pool->latest->attrs;
    uint64_t hash = until_s + key->billing_day + key->changed.end_s + (key->changed.requests << 32);
    const struct span texts[] = {key->overrides, key->account, key->tier, scopes_or_zone(key)};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i].len)
            hash = hash_span(texts[i], hash);
    if (pool->count == pool->capacity / 4 * 3 && !grow(pool))
        return NULL;

    struct attrs_cell *cell;
    for (size_t at = hash; (cell = &pool->cells[at & (pool->capacity - 1)])->pooled; at++)
        if (cell->hash == hash && describes(cell->pooled, key, until_s))
            break;
    if (!cell->pooled) {
        *cell = (struct attrs_cell){hash, copy_attrs(pool, key, until_s)};
        if (cell->pooled)
            pool->count++;
    }
    pool->latest = cell->pooled;
    return cell->pooled ? &cell->pooled->attrs : NULL;
}

void attrs_pool_fini(struct attrs_pool *pool)
{
    for (struct attrs_slab *slab = pool->slab, *older; slab; slab = older) {
        older = slab->older;
        free(slab);
    }
    free(pool->cells);
}
