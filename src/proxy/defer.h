/* For a handler that puts off an answer which it could give now, without keeping anybody else waiting. */
#pragma once

#include "proxy/exchange.h"

/* The most memory that the request's head and body can take while the handler reads no more of it. */
size_t exchange_most_bytes(const struct exchange *exchange);

/* False if the answer must not be put off. Otherwise `hurry` is called when it should be put off no longer,
 * and must not answer from within that call.
 *
 * On HTTP/1 that is when the client stops sending, or another caller's request is pipelined behind this one.
 * A request is taken for the same caller's if it has the same `credential`, or without one the same fields.
 * `credential` is a view of the request. */
bool exchange_defer(struct exchange *exchange, struct span credential,
                    void (*hurry)(struct exchange *exchange));
void exchange_end_deferral(struct exchange *exchange);

/* For a request that is being served. If deferred answers use up the streams of its HTTP/2 connection, the
 * client is allowed more. */
void exchange_make_room(struct exchange *exchange);
