/* A response is copied as it streams to its own client, and others get the copy once it is whole. So no
 * client's pace or departure can harm another's response. */
#include "pace/reuse.h"

#include "base/clock.h"
#include "client/freshness.h"
#include "client/request.h"
#include "http/idempotence.h"

enum {
    MOST_COPIED_IN_ALL = 256 << 20,
    STREAM_MS = 500, /* a body that is still coming after this long may never end, so nobody waits for it */
};

void reuse_pool_init(struct reuse_pool *pool, uv_loop_t *loop)
{
    list_init(&pool->leaders);
    list_init(&pool->receiving);
    uv_timer_init(loop, &pool->timer);
}

void reuse_init(struct reuse *reuse, struct reuse_pool *pool, struct exchange *exchange)
{
    *reuse = (struct reuse){.pool = pool, .exchange = exchange};
    list_init(&reuse->link);
    list_init(&reuse->followers);
}

/* ---- The copy ---- */

static bool copy_head(struct header_block *copy, const struct http_head *head)
{
    buf_printf(&copy->text, "HTTP/1.1 %u\r\n", head->status);
    http_put_fields(&copy->text, head, 0);
    return header_block_index(copy);
}

static char *extend_copy(struct reuse *reuse, size_t len)
{
    const bool fits =
        len <= MOST_REUSED_BYTES - reuse->body.len && len <= MOST_COPIED_IN_ALL - reuse->pool->copied_bytes;
    char *room = fits ? buf_reserve(&reuse->body, len) : NULL;
    if (room) {
        reuse->body.len += len;
        reuse->pool->copied_bytes += len;
    }
    return room;
}

static void forget_copy(struct reuse *reuse)
{
    reuse->pool->copied_bytes -= reuse->body.len;
    buf_fini(&reuse->body);
    header_block_fini(&reuse->headers);
    cache_entry_fini(&reuse->stored);
}

/* Good until the exchange's scratch is next used. */
static struct span url_of(const struct reuse *reuse)
{
    struct buf *url = exchange_scratch(reuse->exchange);
    buf_add(url, buf_span(&reuse->pool->base));
    buf_add(url, reuse->exchange->request.target);
    return buf_span(url);
}

/* Reads the stored body into the copy. */
static bool load(struct reuse *reuse)
{
    if (!reuse->pool->cache.folder ||
        !cache_find(&reuse->pool->cache, &reuse->key, url_of(reuse), &reuse->stored))
        return false;
    const size_t len = reuse->stored.body_len;
    char *room = extend_copy(reuse, len);
    const bool loaded = room && fread(room, 1, len, reuse->stored.file) == len;
    if (!loaded)
        forget_copy(reuse);
    return loaded;
}

static void store(struct reuse *reuse)
{
    struct cache *cache = &reuse->pool->cache;
    struct cache_draft draft;
    if (!cache->folder || !freshness_storable(&reuse->headers.head))
        return;
    cache_draft_begin(cache, &reuse->key, &reuse->headers, reuse->asked_ns, &draft);
    if (reuse->body.len)
        cache_draft_add(&draft, buf_span(&reuse->body));
    cache_draft_commit(cache, &draft);
}

/* ---- Leading and following ---- */

static struct reuse *find_leader(const struct reuse *reuse)
{
    if (unmerged_has(&reuse->pool->unmerged, &reuse->key))
        return NULL;
    LIST_EACH (link, &reuse->pool->leaders) {
        struct reuse *other = CONTAINER_OF(link, struct reuse, link);
        if (digest_equal(&other->key, &reuse->key))
            return other;
    }
    return NULL;
}

/* Whether followers may have this response. If not, later requests do not follow at all. */
static bool judge_merging(struct reuse *reuse, const struct http_head *head)
{
    const bool merges = freshness_allows_merging(head, clock_wall_ns());
    if (reuse->shareable)
        unmerged_note(&reuse->pool->unmerged, &reuse->key, merges);
    return merges;
}

/* Gives each follower the copy, or if `head` is NULL, sends it on its own way. */
static void dismiss_followers(struct reuse *reuse, const struct http_head *head)
{
    list_remove(&reuse->link);
    for (struct list *link; (link = list_shift(&reuse->followers));) {
        struct reuse *follower = CONTAINER_OF(link, struct reuse, link);
        follower->following = follower->exchange->impatient = false;
        if (head)
            reuse->pool->reply(follower->exchange, head, buf_span(&reuse->body));
        else
            reuse->pool->ask(follower->exchange);
        exchange_release(follower->exchange);
    }
}

static void give_up_on_streams(uv_timer_t *timer)
{
    struct reuse_pool *pool = CONTAINER_OF(timer, struct reuse_pool, timer);
    while (!list_empty(&pool->receiving)) {
        struct reuse *oldest = CONTAINER_OF(pool->receiving.next, struct reuse, link);
        const uint64_t age_ms = uv_now(timer->loop) - oldest->head_at_ms;
        if (age_ms < STREAM_MS) {
            uv_timer_start(timer, give_up_on_streams, STREAM_MS - age_ms, 0);
            return;
        }
        dismiss_followers(oldest, NULL);
    }
}

void reuse_drop(struct reuse *reuse)
{
    dismiss_followers(reuse, NULL);
    forget_copy(reuse);
    if (reuse->following) {
        reuse->following = false;
        exchange_release(reuse->exchange);
    }
}

/* ---- An exchange's way ---- */

static struct digest key_of(const struct reuse *reuse)
{
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, buf_span(&reuse->pool->base));
    digester_add(&digester, reuse->exchange->request.target);
    digester_add(&digester, SPAN(" relayed\n"));
    return request_key_end(&digester, &reuse->exchange->request, FIELD_BIT(FIELD_HOST));
}

void reuse_begin(struct reuse *reuse)
{
    struct reuse_pool *pool = reuse->pool;
    struct exchange *exchange = reuse->exchange;
    const struct http_head *request = &exchange->request;
    reuse->key = key_of(reuse);
    reuse->shareable = request->body == BODY_NONE && !request->websocket && freshness_applies(request);
    const bool content = reuse->shareable && !freshness_demands_check(request);
    struct reuse *leader = content ? find_leader(reuse) : NULL;
    if (leader) {
        exchange_hold(exchange);
        reuse->following = exchange->impatient = true;
        list_append(&leader->followers, &reuse->link);
        return;
    }
    if (reuse->shareable) {
        if (load(reuse) && content && cache_entry_is_fresh(&reuse->stored)) {
            freshness_put_aged_head(&reuse->headers.text, &reuse->stored.headers, reuse->stored.asked_ns,
                                    clock_wall_ns());
            if (header_block_index(&reuse->headers))
                pool->reply(exchange, &reuse->headers.head, buf_span(&reuse->body));
            else
                exchange_abort(exchange);
            return;
        }
        freshness_put_conditions(&exchange->added, &reuse->stored.headers.head);
        list_append(&pool->leaders, &reuse->link);
    }
    pool->ask(exchange);
}

/* Whoever reads after a write must not get what was read before it. */
static void note_write(struct reuse *reuse)
{
    struct reuse_pool *pool = reuse->pool;
    if (pool->cache.folder)
        cache_outdate(&pool->cache, url_of(reuse));
    LIST_EACH (link, &pool->leaders) {
        struct reuse *leader = CONTAINER_OF(link, struct reuse, link);
        if (leader->exchange->sent) {
            leader->shareable = false;
            list_remove(link);
        }
    }
}

static void confirm(struct reuse *reuse, const struct http_head *update)
{
    freshness_put_head(&reuse->headers.text, &reuse->stored.headers, update);
    if (!header_block_index(&reuse->headers)) {
        exchange_abort(reuse->exchange);
        return;
    }
    if (!freshness_storable(&reuse->headers.head) ||
        freshness_supersedes(update, &reuse->stored.headers.head))
        cache_forget(&reuse->pool->cache, &reuse->key);
    else if (reuse->shareable && cache_entry_needs_update(&reuse->stored, &reuse->headers.head))
        store(reuse);
    const bool merges = judge_merging(reuse, &reuse->headers.head);
    dismiss_followers(reuse, merges ? &reuse->headers.head : NULL);
    reuse->pool->reply(reuse->exchange, &reuse->headers.head, buf_span(&reuse->body));
}

bool reuse_head(struct reuse *reuse, const struct http_head *head)
{
    if (head->status == 304 && reuse->stored.file) {
        confirm(reuse, head);
        return true;
    }
    if (head->status < 400 && !http_request_safe(&reuse->exchange->request))
        note_write(reuse);
    else if (reuse->stored.file && freshness_supersedes(head, &reuse->stored.headers.head))
        cache_forget(&reuse->pool->cache, &reuse->key);
    forget_copy(reuse);
    list_remove(&reuse->link);
    if (!judge_merging(reuse, head))
        dismiss_followers(reuse, NULL);
    if (!list_empty(&reuse->followers)) {
        reuse->head_at_ms = uv_now(reuse->pool->timer.loop);
        list_append(&reuse->pool->receiving, &reuse->link);
        give_up_on_streams(&reuse->pool->timer);
    }
    const bool wanted = !list_empty(&reuse->followers) ||
                        (reuse->shareable && reuse->pool->cache.folder && freshness_storable(head));
    if (wanted && !copy_head(&reuse->headers, head))
        reuse_drop(reuse);
    return false;
}

void reuse_body(struct reuse *reuse, struct span piece)
{
    if (!reuse->headers.head.status || !piece.len)
        return;
    char *room = extend_copy(reuse, piece.len);
    if (room)
        put_span(room, piece);
    else
        reuse_drop(reuse);
}

void reuse_end(struct reuse *reuse)
{
    if (!reuse->headers.head.status)
        return;
    if (reuse->shareable)
        store(reuse);
    dismiss_followers(reuse, &reuse->headers.head);
}
