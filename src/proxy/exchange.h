/* One request and its response, whatever protocols carry them. A handler drives it: it may answer by itself,
 * forward to an upstream, or wait and do either later. Everything happens on the loop that owns the exchange.
 *
 * Life. An exchange is over once its response has been sent whole, or it was aborted, or its client left.
 * The functions here then do nothing. It is freed when it is over and nobody holds it, right after the
 * handler's `finished`. A hook needs no hold for its own duration; a handler that will come back from a
 * timer, a thread or a store takes one first, and releases it after it has acted.
 *
 * Added fields are lines of "Name: value\r\n", which the caller vouches for (see http_is_value). The exchange
 * itself sees to framing, Connection, Host, Via and Date. */
#pragma once

#include <stddef.h>
#include <uv.h>

#include "base/ip.h"
#include "base/list.h"
#include "http/message.h"
#include "http/problem.h"
#include "net/shares.h"

struct exchange;
struct proxy;
struct upstream;

/* The far end of a client's connection. A Unix socket's counts as 127.0.0.1. A PROXY header replaces it with
 * the client that it names. */
struct peer {
    struct ip address;
    bool tls;
    bool tls_at_balancer; /* as its PROXY header said */
    bool lacks_header;    /* a balancer that should have sent a PROXY header, and did not */
    uint8_t text_len;
    char text[IP_TEXT_SIZE];
};

/* Only `request` is required. The others have the default that is named. */
struct exchange_handler {
    /* The size of exchange_state. It is not cleared: `request` sets it up. */
    size_t state_size;

    /* An error is never sent as the 200 that gRPC's clients expect. For a handler whose client is a proxy,
     * which passes on its own caller's Content-Type and takes 200 for a yes. */
    bool keeps_status;

    /* Its clients are strangers, until exchange_set_tenant says otherwise. They must send a gathered body
     * without dawdling, and it may be freed as soon as it has been forwarded. */
    bool has_tenants;

    /* The bytes of bodies that the handler keeps for this exchange, besides its reservation. Default: none.
     */
    size_t (*buffered)(struct exchange *exchange);

    /* The head is complete. The body waits until the handler forwards, gathers or skims. */
    void (*request)(struct exchange *exchange);

    /* Shows each piece of the request's body once, whoever asked for it; `last` with an empty piece at its
     * end, also when there was no body. Default: nothing. */
    void (*request_body)(struct exchange *exchange, struct span piece, bool last);

    /* The upstream's final head, a piece of its body, and its end. All are good only during the call, and
     * nothing reaches the client but what the handler sends. Defaults: exchange_send_head, _body, _end.
     * Only an end that waits for an upload is shown to the client ahead of its hook, unless
     * `outlives_client`. */
    void (*response)(struct exchange *exchange, const struct http_head *head);
    void (*response_body)(struct exchange *exchange, struct span piece);
    void (*response_end)(struct exchange *exchange, struct span trailers);

    /* The upstream failed, or the client's body was malformed or late; forwarding has stopped. `sent` tells
     * whether the upstream may have seen the request. Default: exchange_reply_problem. */
    void (*failed)(struct exchange *exchange, enum problem problem);

    /* May put other `fields` and another `body` in place of those of an error that exchange_reply is about to
     * send. False without memory. Default: they stand. */
    bool (*restate_error)(struct exchange *exchange, unsigned status, struct span *fields, struct span *body);

    /* The client left before it had its whole response. Default: nothing. */
    void (*abandoned)(struct exchange *exchange);

    /* The last call, made exactly once however things went. */
    void (*finished)(struct exchange *exchange);
};

typedef void exchange_stage(struct exchange *exchange);
typedef void exchange_gathered(struct exchange *exchange, struct span body, bool whole);

struct exchange {
    /* For the handler to read. */
    struct proxy *proxy;
    void *context;            /* the listener's */
    struct http_head request; /* good until `finished` returns */
    struct peer peer;
    uint16_t status;         /* sent to the client; 0 until then */
    bool over;               /* see above */
    bool complete;           /* the whole response was handed to the client's connection */
    bool client_gone;        /* it left early */
    bool sent;               /* some of the request may have reached an upstream */
    bool request_ended;      /* all of the request's body has been read */
    bool body_arrived;       /* it came with the head, so gathering it needs no wait */
    uint64_t request_bytes;  /* of body, read from the client */
    uint64_t response_bytes; /* of body, sent to the client */

    /* For the handler to set, before it forwards. */
    bool outlives_client; /* once the request has been read whole, go on without the client */
    bool at_most_once;    /* never sent a second time, whatever its method */
    bool impatient;       /* a client that stops sending has left, even if it might still be reading */
    bool anonymous;       /* the origin's `set_fields` are left out */
    uint64_t drop;        /* the request's fields that do not go upstream */
    struct buf added;     /* lines that do */

    /* For a `response` hook to set, if the body grows on its way. Unless it is 0, no piece is longer, and
     * each waits until the client has room. */
    uint32_t response_step;

    /* The rest belongs to proxy/. */
    uint8_t body_use; /* enum body_use */
    bool replayable;  /* `body` holds all that has been read */
    bool continued;   /* 100 Continue has been sent */
    bool tunnel;
    bool sealed;        /* the response is whole, and only the upload goes on */
    bool held_back;     /* the client had no room for more of the response, and has not drained since */
    bool last_told;     /* the handler has seen the body's end */
    bool resent;        /* it was sent on a connection that died, so this is its last attempt */
    bool over_cap;      /* its connection may be one too many, so it is not forwarded until that is known */
    bool body_reserved; /* for the gathering under way */
    bool feeding;       /* `body` goes upstream in pieces, and `body_fed` bytes have gone */
    uint8_t attempts;
    uint8_t refusals; /* attempts that do not count */
    uint32_t holds;
    uint32_t head_bytes; /* as the client sent it */
    const struct exchange_handler *handler;
    const struct downstream_ops *downstream_ops;
    void *downstream_side;
    const struct upstream_ops *upstream_ops;
    void *upstream_side;
    struct upstream *upstream;
    struct upstream_server *server; /* the one of its servers that was tried last */
    uint64_t unreachable;           /* the set of those that could not be reached */
    uint64_t never_indexed;         /* as in h2_stream, from one HTTP/2 side to the other */
    struct buf storage;             /* behind `request` */
    struct buf body;
    struct buf hop_names; /* the list in the response's Connection */
    size_t gather_most;
    exchange_gathered *gathered;
    uint64_t gather_began_ms;
    size_t body_fed;
    size_t reserved_bytes, wanted_bytes;
    exchange_stage *go_on;    /* while it waits for room */
    struct holding holding;   /* has its tenant */
    struct list link;         /* among the spare, or those that outlived their client */
    struct list opening_link; /* while it waits for a new connection */
    size_t state_size;
    max_align_t state[];
};

static inline void *exchange_state(struct exchange *exchange)
{
    return exchange->state;
}

static inline struct exchange *exchange_of_state(void *state)
{
    return CONTAINER_OF(state, struct exchange, state);
}

uv_loop_t *exchange_loop(const struct exchange *exchange);

/* An empty buffer for building fields or a body, good until the handler returns to the loop or asks again. */
struct buf *exchange_scratch(struct exchange *exchange);

static inline void exchange_hold(struct exchange *exchange)
{
    exchange->holds++;
}

void exchange_release(struct exchange *exchange);

/* Whose a connection is until a request says otherwise. */
uint64_t tenant_of_address(const struct ip *address);

/* Says whose the exchange and its connection are, for when something runs out. A connection `through_proxy`
 * may carry other tenants' requests at the same time. */
void exchange_set_tenant(struct exchange *exchange, uint64_t tenant, bool verified, bool through_proxy);

/* Raises the exchange's reservation of buffers to `bytes`, and calls `done` once there is room, perhaps at
 * once. A wait that is too long fails the exchange. The reservation lasts until `finished`, unless it is
 * lowered. */
void exchange_reserve(struct exchange *exchange, size_t bytes, exchange_stage *done);
void exchange_unreserve(struct exchange *exchange, size_t kept);

/* Reads the request's body into memory and calls `done`, perhaps at once: with all of it, or with `whole`
 * false once it is known to exceed `most`. Either way nothing is lost, and it can still be forwarded or
 * skimmed. A large one first waits for room. A whole `body` is good until `finished`: but see `has_tenants`.
 */
void exchange_gather(struct exchange *exchange, size_t most, exchange_gathered *done);

/* As exchange_gather, but it reads `most` bytes even of a body that is declared to be longer. */
void exchange_peek(struct exchange *exchange, size_t most, exchange_gathered *done);

/* From `request_body`, during a peek: `done` is called after this piece. */
static inline void exchange_end_peek(struct exchange *exchange)
{
    exchange->gather_most = 0;
}

/* Sets `impatient`, also for a client that has stopped sending already. No hook is called before it returns.
 */
void exchange_grow_impatient(struct exchange *exchange);

/* Whether the upstream is waiting for the client, to send more of its request or to read the response. */
bool exchange_waits_for_client(struct exchange *exchange);

/* Stops forwarding, and lets the handler's `failed` answer. */
void exchange_fail(struct exchange *exchange, enum problem problem);

/* Reads the rest of the request's body for `request_body` alone. */
void exchange_skim(struct exchange *exchange);

/* Changes a body that has been gathered whole, and its declared length. It may move. */
void exchange_edit_body(struct exchange *exchange, struct body_edit edit);

/* Replaces the request's query with one that is no longer. */
void exchange_shorten_query(struct exchange *exchange, struct span query);

/* Sends the request, without `drop` and with `added`, and streams its body. The upstream must outlive the
 * exchange. Hooks may be called before this returns. */
void exchange_forward(struct exchange *exchange, struct upstream *upstream);

/* Stops forwarding: no more `response*` hooks are called. If the body was gathered whole, or there is none,
 * the request may be forwarded again. */
void exchange_cancel_forward(struct exchange *exchange);

/* The response, in parts. The head's `body` and `length` give the framing. */
void exchange_send_head(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                        struct span added);
void exchange_send_body(struct exchange *exchange, struct span piece);
void exchange_send_end(struct exchange *exchange, struct span trailers);

/* A whole response of the handler's own; a reply to HEAD leaves the body out. If a response has already
 * begun, these abort instead. A problem has PROBLEM_FIELDS besides `fields`. An error reaches a client of
 * gRPC or its relatives in its own protocol. */
void exchange_reply(struct exchange *exchange, unsigned status, struct span fields, struct span body);
void exchange_reply_problem(struct exchange *exchange, unsigned status, struct span fields,
                            const char *detail);

/* Breaks off both sides, in a way that the client cannot take for a whole response. */
void exchange_abort(struct exchange *exchange);
