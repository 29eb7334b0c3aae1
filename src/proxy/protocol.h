/* The interface between an exchange and the protocols on its two sides: downstream faces the client, and
 * upstream a server. Any call into the exchange may detach a side, so a side checks its pointer after each.
 * A side's operations never call back into the exchange. */
#pragma once

#include "proxy/exchange.h"
#include "proxy/holdings.h"

struct client;
struct origin;

#define VIA_NAME "weir"

/* So much of a forwarded body is kept, in case its connection turns out to be dead. */
enum { REPLAY_BYTES = 64 << 10 };

/* Where the request's body goes. */
enum body_use { BODY_USE_HOLD, BODY_USE_GATHER, BODY_USE_SKIM, BODY_USE_FORWARD };

struct downstream_ops {
    /* Also for interim responses. */
    void (*send_head)(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                      struct span added);
    void (*send_body)(struct exchange *exchange, struct span piece);
    /* After either of these two, the downstream side forgets the exchange. */
    void (*send_end)(struct exchange *exchange, struct span trailers);
    void (*abort)(struct exchange *exchange);
    bool (*congested)(struct exchange *exchange);
    /* More of the request is wanted. False if the client turns out to have left. */
    bool (*resume)(struct exchange *exchange);
    /* The response is whole, and the client may be shown that. The upload goes on; `send_end` follows it. */
    void (*seal)(struct exchange *exchange);
    /* Its holdings become the exchange's tenant's. */
    void (*set_tenant)(struct exchange *exchange, bool through_proxy);
};

struct upstream_ops {
    void (*send_body)(struct exchange *exchange, struct span piece);
    void (*send_end)(struct exchange *exchange);
    bool (*congested)(struct exchange *exchange);
    /* More of the response is wanted. */
    void (*resume)(struct exchange *exchange);
    /* The upstream side forgets the exchange. */
    void (*cancel)(struct exchange *exchange);
    /* Adds what it holds for this exchange alone. */
    void (*measure)(struct exchange *exchange, struct census_entry *entry);
};

/* From the downstream side. A new exchange has its own copy of the head and of the `bytes` that it views;
 * NULL without memory. A client's trailers are dropped, since some servers merge them into the head, past our
 * checks. */
struct exchange *exchange_new(const struct client *client, const struct http_head *head, struct span bytes,
                              const struct downstream_ops *ops, void *downstream_side);
void exchange_begin(struct exchange *exchange);
bool exchange_wants_request(struct exchange *exchange);
void exchange_got_request_body(struct exchange *exchange, struct span piece);
void exchange_got_request_end(struct exchange *exchange);
void exchange_downstream_drained(struct exchange *exchange);
/* The downstream side has forgotten the exchange. */
void exchange_client_left(struct exchange *exchange);

/* Whether it is the client that the rest of the request is waiting for. */
bool exchange_client_owes_body(struct exchange *exchange);

/* Whether the rest of the request's body is still forwarded after this response (RFC 9110 7.5): a server that
 * accepts a request early, and keeps its connection open, may well be reading on. */
static inline bool exchange_upload_goes_on(const struct exchange *exchange, const struct http_head *response)
{
    return response->status / 100 == 2 && response->keep_alive &&
           (exchange->continued || !exchange->request.expects_continue);
}

static inline void holding_take_tenant(struct holding *holding, const struct exchange *exchange)
{
    holding->tenant = exchange->holding.tenant;
    holding->verified = exchange->holding.verified;
    holding->since_ms = exchange->holding.since_ms;
}

/* From the upstream side. It attaches after sending the request's head, and is then given the body. */
void exchange_attach_upstream(struct exchange *exchange, const struct upstream_ops *ops, void *upstream_side);
bool exchange_wants_response(struct exchange *exchange);
/* A response that found no room goes on only once the client has taken all before it. Until then, silence is
 * not the server's fault. */
bool exchange_response_is_paused(struct exchange *exchange);
void exchange_got_response(struct exchange *exchange, const struct http_head *head);
void exchange_got_response_body(struct exchange *exchange, struct span piece);
/* The response is whole and has no trailers, but the upload goes on. _got_response_end follows that. */
void exchange_got_early_end(struct exchange *exchange);
/* The upstream side has forgotten the exchange. */
void exchange_got_response_end(struct exchange *exchange, struct span trailers);
void exchange_upstream_drained(struct exchange *exchange);

/* The field lines of a forwarded request or of a response, but for those of the connection and framing. */
void exchange_put_request_fields(const struct exchange *exchange, const struct origin *origin,
                                 struct buf *lines);
void exchange_put_response_fields(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                                  struct span added, struct buf *lines);

/* Whether a response tells its length. */
bool exchange_response_sized(const struct exchange *exchange, const struct http_head *head);

/* Frees the exchanges that a proxy keeps for reuse. */
void exchange_free_spares(struct proxy *proxy);
