/* An exchange's memory and life. One hold stands for "not yet over"; any function that calls a hook and then
 * goes on takes another. */
#include <stdlib.h>

#include "proxy/internal.h"
#include "proxy/protocol.h"

enum { MOST_SPARES = 1024, SPARE_BUFFER_BYTES = 16 << 10 };

static void exchange_free(struct exchange *exchange)
{
    buf_fini(&exchange->added);
    buf_fini(&exchange->storage);
    buf_fini(&exchange->body);
    buf_fini(&exchange->hop_names);
    free(exchange);
}

void exchange_free_spares(struct proxy *proxy)
{
    for (struct list *link; (link = list_shift(&proxy->spares));)
        exchange_free(CONTAINER_OF(link, struct exchange, link));
    proxy->spare_count = 0;
}

/* The one used last is the likeliest to be in the cache. */
static struct exchange *take_spare(struct proxy *proxy, size_t state_size)
{
    if (!proxy->spare_count)
        return NULL;
    struct exchange *exchange = CONTAINER_OF(proxy->spares.prev, struct exchange, link);
    list_remove(&exchange->link);
    proxy->spare_count--;
    if (exchange->state_size >= state_size)
        return exchange;
    exchange_free(exchange);
    return NULL;
}

struct exchange *exchange_new(const struct client *client, const struct http_head *head, struct span bytes,
                              const struct downstream_ops *ops, void *downstream_side)
{
    struct proxy *proxy = client->proxy;
    const struct listener_options *options = &client->options;
    const size_t state_size = options->handler->state_size;
    struct exchange *exchange = take_spare(proxy, state_size);
    if (!exchange) {
        exchange = calloc(1, sizeof *exchange + state_size);
        if (!exchange)
            return NULL;
        exchange->state_size = state_size;
        list_init(&exchange->link);
        list_init(&exchange->holding.link);
    }
    if (!h1_copy_request(&exchange->request, head, bytes, &exchange->storage)) {
        exchange_free(exchange);
        return NULL;
    }
    proxy->exchange_count++;
    exchange->proxy = proxy;
    exchange->context = options->context;
    exchange->peer = client->peer;
    exchange->status = 0;
    exchange->over = exchange->complete = exchange->client_gone = exchange->sent = false;
    exchange->outlives_client = exchange->at_most_once = exchange->anonymous = exchange->impatient = false;
    exchange->continued = exchange->tunnel = exchange->held_back = false;
    exchange->last_told = exchange->sealed = exchange->over_cap = false;
    exchange->request_bytes = exchange->response_bytes = exchange->drop = exchange->never_indexed = 0;
    exchange->response_step = 0;
    exchange->body_use = BODY_USE_HOLD;
    exchange->replayable = true;
    exchange->holding.tenant = 0;
    exchange->holding.verified = !options->handler->has_tenants;
    exchange->holds = 1;
    exchange->head_bytes = (uint32_t)bytes.len;
    exchange->handler = options->handler;
    exchange->downstream_ops = ops;
    exchange->downstream_side = downstream_side;
    exchange->upstream_side = NULL;
    return exchange;
}

static void recycle(struct buf *buf)
{
    if (buf->cap > SPARE_BUFFER_BYTES)
        buf_fini(buf);
    buf_clear(buf);
}

static void retire(struct exchange *exchange)
{
    struct proxy *proxy = exchange->proxy;
    assert(!exchange->go_on && !exchange->feeding);
    proxy->exchange_count--;
    if (exchange->reserved_bytes)
        exchange_unreserve(exchange, 0);
    if (proxy->spare_count == MOST_SPARES) {
        exchange_free(exchange);
        return;
    }
    recycle(&exchange->added);
    recycle(&exchange->storage);
    recycle(&exchange->body);
    recycle(&exchange->hop_names);
    proxy->spare_count++;
    list_append(&proxy->spares, &exchange->link);
}

void exchange_release(struct exchange *exchange)
{
    assert(exchange->holds > 0);
    if (exchange->holds > 1) {
        exchange->holds--;
        return;
    }
    assert(exchange->over && !exchange->downstream_side && !exchange->upstream_side);
    if (exchange->handler->finished)
        exchange->handler->finished(exchange);
    retire(exchange);
}

void exchange_begin(struct exchange *exchange)
{
    exchange->request_ended = exchange->request.body == BODY_NONE;
    exchange_hold(exchange);
    exchange->handler->request(exchange);
    exchange_release(exchange);
}

uv_loop_t *exchange_loop(const struct exchange *exchange)
{
    return exchange->proxy->net->loop;
}

struct buf *exchange_scratch(struct exchange *exchange)
{
    recycle(&exchange->proxy->scratch);
    return &exchange->proxy->scratch;
}
