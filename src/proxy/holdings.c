#include "proxy/holdings.h"

#include "base/hash.h"
#include "proxy/internal.h"
#include "proxy/protocol.h"

/* How long a new connection has to say whose it is, before it counts as idle. */
enum { NEW_MS = 500 };

void stream_measure(const struct stream *stream, struct census_entry *entry)
{
    if (stream->state == STREAM_CLOSED)
        return;
    entry->held[RESOURCE_SOCKETS]++;
    entry->held[RESOURCE_BUFFERS] +=
        buf_held(&stream->in) + buf_held(&stream->out) + buf_held(&stream->ciphertext);
}

/* Exchanges */

void exchange_set_tenant(struct exchange *exchange, uint64_t tenant, bool verified, bool through_proxy)
{
    exchange->holding.tenant = tenant;
    exchange->holding.verified = verified;
    exchange->holding.since_ms = exchange->proxy->net->loop->time;
    if (exchange->downstream_side)
        exchange->downstream_ops->set_tenant(exchange, through_proxy);
}

void exchange_measure(struct exchange *exchange, struct census_entry *entry)
{
    const bool gathers = exchange->body_use == BODY_USE_GATHER || exchange->wanted_bytes;
    uint64_t *bytes = &entry->held[RESOURCE_BUFFERS];
    *bytes += exchange->reserved_bytes ? MAX(exchange->reserved_bytes, exchange->body.len)
                                       : buf_held(&exchange->body);
    if (gathers) /* nothing else bounds the number of HTTP/2 streams that send no body */
        *bytes += sizeof *exchange + exchange->state_size + buf_held(&exchange->storage);
    if (exchange->handler->buffered)
        *bytes += exchange->handler->buffered(exchange);
    if (exchange->upstream_side)
        exchange->upstream_ops->measure(exchange, entry);
    entry->wanted_bytes = exchange->wanted_bytes;
    entry->state = exchange->sent || exchange->status ? HOLDING_BUSY : HOLDING_UNSENT;
    if (exchange->go_on && !exchange->wanted_bytes) {
        entry->state = HOLDING_WAITING;
        entry->held[RESOURCE_SOCKETS]++;
    }
}

/* A 503 would tell the client that it is safe to send the request again. */
void exchange_give_way(struct exchange *exchange)
{
    if (exchange->sent || exchange->status)
        exchange_abort(exchange);
    else
        exchange_fail(exchange, PROBLEM_OVERLOADED);
}

static void set_reserved(struct exchange *exchange, size_t bytes)
{
    struct shares_member *shares = exchange->proxy->shares;
    if (bytes > exchange->reserved_bytes)
        shares_take(shares, RESOURCE_BUFFERS, bytes - exchange->reserved_bytes);
    else if (bytes < exchange->reserved_bytes)
        shares_give_back(shares, RESOURCE_BUFFERS, exchange->reserved_bytes - bytes);
    exchange->reserved_bytes = bytes;
}

void exchange_go_on(struct exchange *exchange)
{
    if (!exchange || !exchange->go_on)
        return;
    exchange_stage *go_on = exchange->go_on;
    set_reserved(exchange, exchange->reserved_bytes + exchange->wanted_bytes);
    exchange->go_on = NULL;
    exchange->wanted_bytes = 0;
    exchange_hold(exchange);
    go_on(exchange);
    exchange_release(exchange);
}

void exchange_await_room(struct exchange *exchange, enum resource resource, uint64_t amount,
                         exchange_stage *go_on)
{
    assert(!exchange->over && !exchange->go_on);
    exchange->go_on = go_on;
    if (shares_have_room(exchange->proxy->shares, resource, amount, exchange->holding.verified))
        exchange_go_on(exchange);
}

/* A larger reservation could never be made. Such a body is read all the same, until it passes the cap. */
static size_t largest_reservation(const struct exchange *exchange)
{
    const uint64_t cap = exchange->proxy->limits.buffered_bytes;
    return (exchange->holding.verified ? cap : cap / 2) / 3 * 2;
}

void exchange_reserve(struct exchange *exchange, size_t bytes, exchange_stage *done)
{
    if (exchange->over)
        return;
    bytes = MIN(bytes, largest_reservation(exchange));
    if (bytes <= exchange->reserved_bytes) {
        done(exchange);
        return;
    }
    exchange->wanted_bytes = bytes - exchange->reserved_bytes;
    exchange_await_room(exchange, RESOURCE_BUFFERS, exchange->wanted_bytes, done);
}

void exchange_unreserve(struct exchange *exchange, size_t kept)
{
    set_reserved(exchange, MIN(kept, exchange->reserved_bytes));
}

static struct exchange *orphan_of(struct holding *holding)
{
    return CONTAINER_OF(holding, struct exchange, holding);
}

static void measure_orphan(struct holding *holding, struct census_entry *entry)
{
    exchange_measure(orphan_of(holding), entry);
}

static void orphan_gives_way(struct holding *holding, enum resource short_of)
{
    (void)short_of;
    exchange_give_way(orphan_of(holding));
}

static void orphan_goes_on(struct holding *holding)
{
    exchange_go_on(orphan_of(holding));
}

void exchange_add_holding(struct exchange *exchange)
{
    static const struct holding_ops ops = {measure_orphan, orphan_gives_way, orphan_goes_on};
    shares_add_holding(exchange->proxy->shares, &exchange->holding, &ops);
}

/* Clients */

static struct client *client_of(struct holding *holding)
{
    return CONTAINER_OF(holding, struct client, holding);
}

uint64_t tenant_of_address(const struct ip *address)
{
    const struct ip network = ip_subscriber(address);
    return hash_span((struct span){(const char *)&network, sizeof network}, hash_seed);
}

void client_name_tenant(const struct client *client, struct census_entry *entry)
{
    if (!entry->tenant)
        entry->tenant = tenant_of_address(&client->peer.address);
}

static bool is_new(const struct client *client)
{
    const bool has_fresh_input = !list_empty(&client->stream.offer.link);
    const bool has_spoken = client->holding.tenant || client->h1.served;
    return client->stream.state == STREAM_OPEN &&
           (has_fresh_input ||
            (!has_spoken && uv_now(client->proxy->net->loop) < client->holding.since_ms + NEW_MS));
}

static void measure_client(struct holding *holding, struct census_entry *entry)
{
    struct client *client = client_of(holding);
    if (client->stream.state == STREAM_CLOSED)
        return;
    client_name_tenant(client, entry);
    stream_measure(&client->stream, entry);
    entry->held[RESOURCE_CONNECTIONS] = 1;
    entry->unused = !holding->tenant;
    if (client->h1.exchange)
        exchange_measure(client->h1.exchange, entry);
    else if (client->has_streams || client->stream.blocked)
        entry->state = HOLDING_BUSY;
    else
        entry->state = is_new(client) ? HOLDING_NEW : HOLDING_IDLE;
}

/* Lingering lets a client that is still sending read its answer, but would keep the socket. */
static void client_gives_way(struct holding *holding, enum resource short_of)
{
    struct client *client = client_of(holding);
    struct stream *stream = &client->stream;
    if (stream->state == STREAM_LINGERING)
        stream_close(stream);
    else if (stream->state == STREAM_FLUSHING && stream->blocked)
        stream_reset(stream);
    else if (stream->state == STREAM_OPEN)
        client->protocol->give_way(client);
    if (short_of != RESOURCE_BUFFERS)
        stream->lingers = false;
}

static void client_goes_on(struct holding *holding)
{
    exchange_go_on(client_of(holding)->h1.exchange);
}

bool client_count_accepted(struct client *client)
{
    static const struct holding_ops ops = {measure_client, client_gives_way, client_goes_on};
    struct proxy *proxy = client->proxy;
    client->holding.verified = !client->options.handler->has_tenants;
    shares_add_holding(proxy->shares, &client->holding, &ops);
    shares_take(proxy->shares, RESOURCE_CONNECTIONS, 1);
    shares_take(proxy->shares, RESOURCE_SOCKETS, 1);
    client->within_cap = shares_have_room(proxy->shares, RESOURCE_CONNECTIONS, 0, client->holding.verified);
    const bool has_socket = shares_have_room(proxy->shares, RESOURCE_SOCKETS, 0, client->holding.verified);
    return (client->within_cap && has_socket) || shares_may_accept(proxy->shares);
}

void client_count_closed(struct client *client)
{
    list_remove(&client->holding.link);
    shares_give_back(client->proxy->shares, RESOURCE_CONNECTIONS, 1);
    shares_give_back(client->proxy->shares, RESOURCE_SOCKETS, 1);
}
