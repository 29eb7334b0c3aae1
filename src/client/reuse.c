#include "client/reuse.h"

#include <assert.h>

#include "base/clock.h"
#include "client/freshness.h"
#include "http/idempotence.h"

bool reuse_pool_init(struct reuse_pool *pool, const struct weir_client_options *options, struct error *error)
{
    list_init(&pool->leaders);
    return !options->cache_dir || cache_init(&pool->cache, options, error);
}

void reuse_init(struct reuse *reuse, struct reuse_pool *pool)
{
    *reuse = (struct reuse){.pool = pool};
    list_init(&reuse->link);
    list_init(&reuse->followers);
}

void reuse_end(struct reuse *reuse)
{
    list_remove(&reuse->link);
    list_remove(&reuse->followers);
    cache_entry_fini(&reuse->stored);
    cache_writer_discard(&reuse->writer);
}

struct digest reuse_key(struct span url, struct span variant, struct span removed,
                        const struct http_head *request, uint64_t drop)
{
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, url);
    digester_add(&digester, variant);
    digester_add(&digester, removed);
    HTTP_EACH_FIELD (field, request) {
        if (FIELD_BIT(field->id) & drop ||
            http_list_has(SPAN("cache-control,pragma,connection,weir-priority"), field->name) ||
            freshness_is_tracing(field->name))
            continue;
        digester_add(&digester, field->name);
        digester_add(&digester, SPAN(": "));
        digester_add(&digester, field->value);
        digester_add(&digester, SPAN("\n"));
    }
    return digester_end(&digester);
}

void reuse_begin(struct reuse *reuse, struct digest key, const struct http_head *request, bool eligible)
{
    assert(list_empty(&reuse->link) && list_empty(&reuse->followers) && !reuse->stored.file);
    reuse->key = key;
    reuse->shareable = eligible && freshness_applies(request);
    reuse->must_ask = !reuse->shareable || freshness_demands_check(request);
}

/* ---- Merging ---- */

static struct digest *unmerged_slot(const struct reuse *reuse)
{
    return &reuse->pool->unmerged[reuse->key.bytes[0]];
}

bool reuse_follow(struct reuse *reuse)
{
    if (reuse->must_ask || digest_equal(unmerged_slot(reuse), &reuse->key))
        return false;
    LIST_EACH (link, &reuse->pool->leaders) {
        struct reuse *leader = CONTAINER_OF(link, struct reuse, link);
        if (digest_equal(&leader->key, &reuse->key)) {
            list_append(&leader->followers, &reuse->link);
            return true;
        }
    }
    return false;
}

void reuse_lead(struct reuse *reuse)
{
    assert(list_empty(&reuse->link));
    if (reuse->shareable)
        list_append(&reuse->pool->leaders, &reuse->link);
}

void reuse_dismiss_followers(struct reuse *reuse)
{
    for (struct list *link; (link = list_shift(&reuse->followers));)
        reuse->pool->dismiss(CONTAINER_OF(link, struct reuse, link));
}

void reuse_stop_merging(struct reuse *reuse)
{
    if (reuse->shareable)
        *unmerged_slot(reuse) = reuse->key;
    reuse_dismiss_followers(reuse);
}

/* ---- The cache ---- */

static bool is_fresh(const struct cache_entry *entry)
{
    return freshness_holds(&entry->headers.head, entry->asked_ns, clock_wall_ns());
}

bool reuse_look_up(struct reuse *reuse, struct span url)
{
    const struct cache *cache = &reuse->pool->cache;
    if (!reuse->shareable || !cache->folder || !cache_find(cache, &reuse->key, url, &reuse->stored))
        return false;
    return !reuse->must_ask && is_fresh(&reuse->stored);
}

/* Whoever reads after a write must not get what was read before it. */
static void note_write(struct reuse_pool *pool, struct span url)
{
    if (pool->cache.folder)
        cache_outdate(&pool->cache, url);
    LIST_EACH (link, &pool->leaders) {
        struct reuse *leader = CONTAINER_OF(link, struct reuse, link);
        if (pool->is_sent(leader)) {
            leader->shareable = false;
            list_remove(link);
        }
    }
}

bool reuse_invalidate(struct reuse *reuse, const struct http_head *request, struct span url,
                      const struct http_head *response)
{
    if (response->status < 400 && !http_request_safe(request))
        note_write(reuse->pool, url);
    if (!reuse->stored.file)
        return false;
    const bool not_modified = response->status == 304;
    if (freshness_supersedes(response, &reuse->stored.headers.head)) {
        cache_forget(&reuse->pool->cache, &reuse->key);
        if (not_modified)
            reuse->shareable = false; /* or the old body would be stored again */
    }
    return not_modified;
}

bool reuse_stored_head(struct reuse *reuse, const struct http_head *not_modified, struct header_block *out)
{
    assert(reuse->stored.file);
    struct buf text = {0};
    if (not_modified)
        freshness_put_head(&text, &reuse->stored.headers, not_modified);
    else
        freshness_put_aged_head(&text, &reuse->stored.headers, reuse->stored.asked_ns, clock_wall_ns());
    reuse->source = not_modified ? SOURCE_CACHE_AFTER_304 : SOURCE_CACHE;
    buf_fini(&out->text);
    out->text = text;
    return header_block_index(out);
}

/* After a 304. An entry that was stale, and is stale again at once, gains nothing by being rewritten. */
static bool should_store_again(struct reuse *reuse, const struct http_head *updated)
{
    const uint64_t now_ns = clock_wall_ns();
    const bool storable = freshness_storable(updated);
    if (storable && !is_fresh(&reuse->stored) && !freshness_holds(updated, now_ns, now_ns))
        return false;
    if (storable && reuse->shareable)
        return true;
    cache_forget(&reuse->pool->cache, &reuse->key);
    return false;
}

bool reuse_accept(struct reuse *reuse, const struct http_head *response)
{
    list_remove(&reuse->link);
    if (reuse->source == SOURCE_CACHE) {
        assert(list_empty(&reuse->followers)); /* it never led */
        return false;
    }
    if (!freshness_allows_merging(response, clock_wall_ns()))
        reuse_stop_merging(reuse);
    else if (reuse->shareable && digest_equal(unmerged_slot(reuse), &reuse->key))
        *unmerged_slot(reuse) = (struct digest){0};
    if (reuse->source == SOURCE_CACHE_AFTER_304)
        return should_store_again(reuse, response);
    return reuse->pool->cache.folder && reuse->shareable && freshness_storable(response);
}

void reuse_begin_storing(struct reuse *reuse, const struct header_block *response)
{
    cache_writer_begin(&reuse->pool->cache, &reuse->key, response, reuse->asked_ns, &reuse->writer);
}
