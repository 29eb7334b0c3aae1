#include "pace/copy.h"

#include <assert.h>

#include "client/freshness.h"

enum {
    MOST_COPIED_BYTES = 4 << 20, /* a larger response only passes through */
    MOST_COPIED_IN_ALL = 256 << 20,
    STREAM_MS = 500, /* a body that is still coming after this long may never end, so nobody waits for it */
};

static struct copy *copy_of(struct reuse *reuse)
{
    return CONTAINER_OF(reuse, struct copy, reuse);
}

/* Good until the exchange's scratch is next used. */
static struct span url_of(const struct copy *copy)
{
    struct buf *url = exchange_scratch(copy->exchange);
    buf_add(url, buf_span(&copy->pool->base));
    buf_add(url, copy->exchange->request.target);
    return buf_span(url);
}

/* ---- The body ---- */

static char *extend_body(struct copy *copy, size_t len)
{
    if (len > MOST_COPIED_BYTES - copy->body.len || len > MOST_COPIED_IN_ALL - copy->pool->copied_bytes)
        return NULL;
    char *room = buf_reserve(&copy->body, len);
    if (room) {
        copy->body.len += len;
        copy->pool->copied_bytes += len;
    }
    return room;
}

static void forget_response(struct copy *copy)
{
    assert(copy->pool->copied_bytes >= copy->body.len);
    copy->pool->copied_bytes -= copy->body.len;
    buf_fini(&copy->body);
    header_block_fini(&copy->headers);
    cache_entry_fini(&copy->reuse.stored);
}

/* Reads the stored body, if there is one. One that does not fit counts as a miss. */
static bool load_body(struct copy *copy)
{
    const struct cache_entry *stored = &copy->reuse.stored;
    if (!stored->file)
        return false;
    char *room = extend_body(copy, stored->body_len);
    if (room && fread(room, 1, stored->body_len, stored->file) == stored->body_len)
        return true;
    forget_response(copy);
    return false;
}

/* ---- Followers ---- */

static bool is_sent(struct reuse *leader)
{
    return copy_of(leader)->exchange->sent;
}

/* The caller releases the exchange once it has acted. */
static struct exchange *stop_following(struct copy *copy)
{
    assert(copy->following);
    copy->following = copy->exchange->impatient = false;
    return copy->exchange;
}

static void dismiss(struct reuse *follower)
{
    struct exchange *exchange = stop_following(copy_of(follower));
    copy_of(follower)->pool->ask(exchange);
    exchange_release(exchange);
}

static void give_up_on_streams(uv_timer_t *timer)
{
    struct copy_pool *pool = CONTAINER_OF(timer, struct copy_pool, timer);
    while (!list_empty(&pool->receiving)) {
        struct copy *oldest = CONTAINER_OF(pool->receiving.next, struct copy, link);
        const uint64_t age_ms = uv_now(timer->loop) - oldest->head_at_ms;
        if (age_ms < STREAM_MS) {
            uv_timer_start(timer, give_up_on_streams, STREAM_MS - age_ms, 0);
            return;
        }
        list_remove(&oldest->link);
        reuse_dismiss_followers(&oldest->reuse);
    }
}

/* ---- One exchange ---- */

bool copy_pool_init(struct copy_pool *pool, uv_loop_t *loop, const struct weir_client_options *options,
                    struct error *error)
{
    pool->reuse = (struct reuse_pool){.is_sent = is_sent, .dismiss = dismiss};
    list_init(&pool->receiving);
    uv_timer_init(loop, &pool->timer);
    return reuse_pool_init(&pool->reuse, options, error);
}

void copy_init(struct copy *copy, struct copy_pool *pool, struct exchange *exchange)
{
    *copy = (struct copy){.pool = pool, .exchange = exchange};
    reuse_init(&copy->reuse, &pool->reuse);
    list_init(&copy->link);
}

void copy_drop(struct copy *copy)
{
    list_remove(&copy->link);
    reuse_dismiss_followers(&copy->reuse);
    reuse_end(&copy->reuse);
    forget_response(copy);
    if (copy->following)
        exchange_release(stop_following(copy));
}

void copy_end(struct copy *copy)
{
    if (!copy->headers.head.status)
        return;
    if (copy->to_store) {
        reuse_begin_storing(&copy->reuse, &copy->headers);
        cache_writer_add(&copy->reuse.writer, buf_span(&copy->body));
        cache_writer_commit(&copy->pool->reuse.cache, &copy->reuse.writer);
    }
    list_remove(&copy->link);
    for (struct list *link; (link = list_shift(&copy->reuse.followers));) {
        struct exchange *follower = stop_following(CONTAINER_OF(link, struct copy, reuse.link));
        copy->pool->reply(follower, &copy->headers.head, buf_span(&copy->body));
        exchange_release(follower);
    }
}

static void reply_from_cache(struct copy *copy, const struct http_head *not_modified)
{
    if (!reuse_stored_head(&copy->reuse, not_modified, &copy->headers)) {
        exchange_abort(copy->exchange);
        return;
    }
    copy->to_store = reuse_accept(&copy->reuse, &copy->headers.head);
    copy_end(copy);
    copy->pool->reply(copy->exchange, &copy->headers.head, buf_span(&copy->body));
}

void copy_begin(struct copy *copy)
{
    struct exchange *exchange = copy->exchange;
    const struct http_head *request = &exchange->request;
    const struct span url = url_of(copy);
    const struct digest key = reuse_key(url, SPAN(" relayed\n"), SPAN(""), request, FIELD_BIT(FIELD_HOST));
    /* If memory ran out, the URL is cut short, and its key may be another request's. */
    const bool named = url.len == copy->pool->base.len + request->target.len;
    reuse_begin(&copy->reuse, key, request, named && request->body == BODY_NONE && !request->websocket);
    if (reuse_follow(&copy->reuse)) {
        exchange_hold(exchange);
        copy->following = exchange->impatient = true;
        return;
    }
    const bool fresh = reuse_look_up(&copy->reuse, url);
    if (load_body(copy) && fresh) {
        reply_from_cache(copy, NULL);
        return;
    }
    freshness_put_conditions(&exchange->added, &copy->reuse.stored.headers.head);
    reuse_lead(&copy->reuse);
    copy->pool->ask(exchange);
}

bool copy_head(struct copy *copy, const struct http_head *head)
{
    assert(!copy->following);
    if (reuse_invalidate(&copy->reuse, &copy->exchange->request, url_of(copy), head)) {
        reply_from_cache(copy, head);
        return true;
    }
    forget_response(copy);
    copy->to_store = reuse_accept(&copy->reuse, head);
    if (!list_empty(&copy->reuse.followers)) {
        copy->head_at_ms = uv_now(copy->pool->timer.loop);
        list_append(&copy->pool->receiving, &copy->link);
        give_up_on_streams(&copy->pool->timer);
    } else if (!copy->to_store) {
        return false;
    }
    buf_printf(&copy->headers.text, "HTTP/1.1 %u\r\n", head->status);
    http_put_fields(&copy->headers.text, head, 0);
    if (!header_block_index(&copy->headers))
        copy_drop(copy);
    return false;
}

void copy_body(struct copy *copy, struct span piece)
{
    if (!copy->headers.head.status || !piece.len)
        return;
    char *room = extend_body(copy, piece.len);
    if (room)
        put_span(room, piece);
    else
        copy_drop(copy);
}
