#include "proxy/upstream.h"

#include <stdlib.h>

#include "base/log.h"
#include "http/grpc.h"
#include "http/idempotence.h"
#include "proxy/internal.h"
#include "proxy/pool.h"
#include "proxy/protocol.h"

/* A server that takes few requests on each connection may refuse a stream several times in a burst. */
enum { MOST_REFUSALS = 16 };

/* nginx answers a field that is too long for it by ending the HTTP/2 connection, with everybody's streams. A
 * head that may hold one therefore takes HTTP/1.1, or else a connection of its own, where it fails alone. */
enum { MOST_SHARED_HEAD_BYTES = 4 << 10 };

/* Large tokens are common, so a head that must take HTTP/2 may share once one as long has been answered. Past
 * nginx's default limit on a field that proves nothing, since the other may have had only short fields. */
enum { MOST_PROVEN_HEAD_BYTES = 8 << 10 };

struct upstream *upstream_new(struct proxy *proxy, const struct origin *origins, size_t count,
                              struct error *error)
{
    assert(count >= 1 && count <= MOST_ORIGINS);
    struct upstream *upstream = calloc(1, sizeof *upstream + count * sizeof(struct upstream_server *));
    if (!upstream) {
        error_format(error, "out of memory");
        return NULL;
    }
    for (; upstream->count < count; upstream->count++) {
        struct upstream_server *server = upstream_server_new(proxy, &origins[upstream->count], error);
        if (!server) {
            upstream_free(upstream);
            return NULL;
        }
        server->latest_holder = upstream;
        upstream->servers[upstream->count] = server;
    }
    return upstream;
}

void upstream_inherit(struct upstream *upstream, const struct upstream *old)
{
    for (size_t i = 0; i < upstream->count; i++) {
        struct upstream_server **slot = &upstream->servers[i];
        for (size_t j = 0; j < old->count && (*slot)->holds == 1; j++) {
            struct upstream_server *known = old->servers[j];
            if (known->latest_holder == old && origin_equal(&known->origin, &(*slot)->origin)) {
                known->latest_holder = upstream;
                *slot = upstream_server_renew(known, *slot);
            }
        }
    }
}

void upstream_free(struct upstream *upstream)
{
    for (size_t i = 0; upstream && i < upstream->count; i++)
        upstream_server_release(upstream->servers[i]);
    free(upstream);
}

struct span upstream_authority(const struct upstream_server *server, const struct exchange *exchange)
{
    const struct span asked = exchange->request.authority;
    return server->origin.keep_host && asked.len ? asked : span_of(server->origin.authority);
}

void upstream_answered(struct upstream_server *server)
{
    char text[ENDPOINT_TEXT_SIZE];
    if (!server->health.failing)
        return;
    log_info("upstream %s is reachable again", endpoint_format(&server->origin.endpoint, text));
    server->health = (struct health){0};
}

void upstream_unreachable(struct exchange *exchange, enum problem problem, const char *cause)
{
    struct upstream_server *server = exchange->server;
    char text[ENDPOINT_TEXT_SIZE];
    if (!server->health.failing)
        log_warn("cannot connect to upstream %s: %s", endpoint_format(&server->origin.endpoint, text), cause);
    balance_skip(server);
    exchange->upstream_side = NULL;
    exchange->sent = exchange->resent;
    exchange->unreachable |= balance_bit(exchange->upstream, server);
    if (exchange->replayable &&
        (size_t)__builtin_popcountll(exchange->unreachable) < exchange->upstream->count)
        upstream_send(exchange, server);
    else
        exchange_fail(exchange, problem);
}

static void warn_about_server(const struct upstream_server *server, const char *what)
{
    char text[ENDPOINT_TEXT_SIZE];
    log_warn("upstream %s %s", endpoint_format(&server->origin.endpoint, text), what);
}

void upstream_fail(struct exchange *exchange, enum problem problem, const char *what)
{
    warn_about_server(exchange->server, what);
    /* The kernel goes on accepting connections for a server that hangs. */
    if (problem == PROBLEM_UPSTREAM_SLOW && !exchange->status && exchange->upstream->count > 1)
        balance_skip(exchange->server);
    exchange_fail(exchange, problem);
}

void upstream_malformed(struct exchange *exchange, enum problem found)
{
    struct error what;
    if (found == PROBLEM_HEAD_TOO_LARGE)
        error_format(&what, "sent a response head that is too large");
    else if (found == PROBLEM_BAD_START_LINE || found == PROBLEM_BAD_VERSION)
        error_format(&what, "sent no HTTP/1 status line; check the scheme and the port in its URL");
    else if (found)
        error_format(&what, "sent a malformed response. %s", problem_detail(found));
    else
        error_format(&what, "sent a 101 that was not asked for, or over %d interim responses", MOST_INTERIMS);
    upstream_fail(exchange,
                  found == PROBLEM_HEAD_TOO_LARGE ? PROBLEM_UPSTREAM_TOO_LARGE : PROBLEM_UPSTREAM_MALFORMED,
                  what.text);
}

struct h1_bounds upstream_bounds(const struct proxy *proxy)
{
    return (struct h1_bounds){MAX(proxy->limits.head_bytes, RESPONSE_HEAD_BYTES),
                              MAX(proxy->limits.head_fields, RESPONSE_HEAD_FIELDS)};
}

void upstream_count_open(struct proxy *proxy, struct holding *holding, const struct holding_ops *ops)
{
    holding->tenant = (uintptr_t)holding; /* nobody's, or many tenants' at once */
    holding->verified = true;
    shares_add_holding(proxy->shares, holding, ops);
    shares_take(proxy->shares, RESOURCE_SOCKETS, 1);
}

void upstream_count_closed(struct proxy *proxy, struct holding *holding)
{
    list_remove(&holding->link);
    shares_give_back(proxy->shares, RESOURCE_SOCKETS, 1);
}

bool upstream_head_is_risky(const struct exchange *exchange)
{
    return exchange->head_bytes > MOST_SHARED_HEAD_BYTES &&
           exchange->head_bytes > MIN(exchange->server->longest_head, MOST_PROVEN_HEAD_BYTES);
}

/* gRPC needs HTTP/2. A WebSocket needs HTTP/1.1, which an https server also speaks. */
enum protocols upstream_protocols(const struct exchange *exchange)
{
    const struct origin *origin = &exchange->server->origin;
    if (!origin->tls)
        return origin->http2 ? ONLY_HTTP2 : ONLY_HTTP1;
    if (exchange->request.websocket)
        return ONLY_HTTP1;
    if (origin->http2 || grpc_is(&exchange->request))
        return ONLY_HTTP2;
    if (!origin->negotiates || exchange->server->demands_http1)
        return ONLY_HTTP1;
    return exchange->head_bytes > MOST_SHARED_HEAD_BYTES ? ONLY_HTTP1 : EITHER_PROTOCOL;
}

/* A server may retire a connection at any request, as nginx does at the 1,000th, and refuse the streams that
 * follow it. HTTP/1.1 has no such race, so choosing HTTP/2 must not put at risk what cannot be sent again. */
bool upstream_goes_alone(const struct exchange *exchange)
{
    const struct http_head *request = &exchange->request;
    if (upstream_head_is_risky(exchange))
        return true;
    return (request->body == BODY_CHUNKED || request->length > REPLAY_BYTES) &&
           upstream_protocols(exchange) == EITHER_PROTOCOL;
}

void upstream_find_connection(struct exchange *exchange, bool trusts_pool)
{
    struct upstream_server *server = exchange->server;
    const enum protocols protocols = upstream_protocols(exchange);
    const bool takes_http1 = protocols == ONLY_HTTP1 || (protocols == EITHER_PROTOCOL && server->chose_http1);
    if (protocols != ONLY_HTTP1 && trusts_pool && h2_upstream_reuse(server, exchange))
        return;
    if (takes_http1 && trusts_pool && h1_upstream_reuse(server, exchange))
        return;
    if (!opening_join(exchange))
        exchange_await_room(exchange, RESOURCE_SOCKETS, 1, opening_start);
}

void upstream_send(struct exchange *exchange, const struct upstream_server *lost)
{
    assert(!exchange->over && !exchange->upstream_side);
    struct upstream_server *server = balance_choose(exchange->upstream, exchange->unreachable, lost);
    if (server->prefix.len && http_path_climbs(exchange->request.path)) {
        exchange_fail(exchange, PROBLEM_PATH_CLIMBS);
        return;
    }
    exchange->server = server;
    exchange->attempts++;
    /* If one pooled connection was dead, others may be. A last attempt also gets a new one. */
    upstream_find_connection(exchange, server != lost && !server->health.failing && !exchange->resent);
}

/* RFC 9110 9.2.2: only an idempotent request, and only once, or one that crashes a server would crash them
 * all. A server that is going down also closes connections that it has only just accepted. */
static bool may_resend(const struct exchange *exchange, struct loss loss)
{
    return http_request_idempotent(&exchange->request) && !exchange->at_most_once && !exchange->resent &&
           (loss.reused || exchange->upstream->count > 1);
}

void upstream_lost(struct exchange *exchange, struct loss loss)
{
    struct upstream_server *server = exchange->server;
    const char *what = "closed the connection without answering";
    const size_t count = exchange->upstream->count;
    exchange->refusals += loss.refused && exchange->refusals < MOST_REFUSALS;
    const bool again = exchange->replayable && exchange->attempts <= count + exchange->refusals &&
                       (!loss.left || may_resend(exchange, loss));
    exchange->upstream_side = NULL;
    exchange->resent |= loss.left;
    exchange->sent = exchange->resent;
    /* A port forwarder accepts connections for a server that is gone. */
    if (!loss.reused && count > 1 && !upstream_head_is_risky(exchange)) {
        if (again && !server->health.failing)
            warn_about_server(server, what);
        balance_skip(server);
    }
    if (again)
        upstream_send(exchange, server);
    else
        upstream_fail(exchange, PROBLEM_UPSTREAM_CLOSED, what);
}
