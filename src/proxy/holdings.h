/* What clients and exchanges hold of the gateway's shares (net/shares.h), how they wait for more, and how
 * they give way.
 *
 * An HTTP/1 connection is one holding with its exchange and that exchange's upstream connection. An HTTP/2
 * connection is one, and each of its streams another. An exchange that outlives its client is its own. */
#pragma once

#include "net/stream.h"
#include "proxy/exchange.h"

struct client;

/* The memory behind a buffer, unless it is one of the small ones that every request borrows. */
static inline size_t buf_held(const struct buf *buf)
{
    return buf->cap > NET_SPARE_BYTES ? buf->cap : 0;
}

/* Adds a stream's socket and its buffers. */
void stream_measure(const struct stream *stream, struct census_entry *entry);

/* These count a connection, and _accepted says whether another may be accepted. */
bool client_count_accepted(struct client *client);
void client_count_closed(struct client *client);

/* Makes an entry that has no tenant yet its client's address's. */
void client_name_tenant(const struct client *client, struct census_entry *entry);

/* For the holding that an exchange belongs to. _go_on accepts NULL. */
void exchange_measure(struct exchange *exchange, struct census_entry *entry);
void exchange_give_way(struct exchange *exchange);
void exchange_go_on(struct exchange *exchange);

/* For an exchange that has outlived its client. */
void exchange_add_holding(struct exchange *exchange);

/* Calls `go_on` once there is room for `amount` more sockets or connections, perhaps at once. The exchange
 * may have to give way instead. exchange_cancel_forward ends the wait. */
void exchange_await_room(struct exchange *exchange, enum resource resource, uint64_t amount,
                         exchange_stage *go_on);
