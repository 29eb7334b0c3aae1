/* What the files of this folder share about a proxy and its clients. */
#pragma once

#include "http/date.h"
#include "http/h1.h"
#include "net/stream.h"
#include "proxy/proxy.h"

/* What an upstream's head may hold, unless a client's may hold more. */
enum { RESPONSE_HEAD_BYTES = 64 << 10, RESPONSE_HEAD_FIELDS = 256, MOST_HEAD_FIELDS = 4096 };

/* Small blocks that HTTP/2 has freed, by size. See h2_memory.c. */
struct h2_spares {
    struct list *by_grains[32];
    size_t bytes;
};

void h2_spares_free(struct h2_spares *spares);

struct proxy {
    struct net *net;
    struct proxy_limits limits;
    bool draining;
    uint32_t drain_grace_ms;
    size_t exchange_count;
    size_t spare_count;
    struct list spares; /* exchanges */
    struct h2_spares h2_spares;
    struct buf scratch;
    struct buf trailers;     /* of the response that is ending */
    struct buf lines, pairs; /* of the HTTP/2 head being written */
    int64_t date_second;
    char date[HTTP_DATE_LEN + 1];
    struct shares_member *shares;
    uint64_t header_notice_ms;
    size_t old_count; /* of clients that are `old` */
    struct list clients, listeners;
    struct list orphans;                        /* exchanges that outlived their client */
    struct http_field fields[MOST_HEAD_FIELDS]; /* of the head being parsed */
};

struct client;

struct client_protocol {
    /* Close after the requests under way. */
    void (*drain)(struct client *client);
    /* Close now, and abort the exchanges. */
    void (*abort)(struct client *client);
    /* Close now, with whatever answer is true and needs no wait. */
    void (*give_way)(struct client *client);
};

/* What defer.c knows of an HTTP/1 connection. */
struct h1_deferral {
    void (*hurry)(struct exchange *exchange); /* set while the exchange's answer is deferred */
    struct span mark;                         /* text that its caller's requests have */
    uint32_t overdue;                         /* bytes of pipelined requests that have waited behind it */
    bool is_late;                             /* the exchange is one of those, so it must not wait again */
};

/* The HTTP/1 side of a client's connection. */
struct h1_downstream {
    struct exchange *exchange;
    struct h1_body body;
    uint32_t head_seen; /* bytes of an unfinished head that have been parsed */
    uint8_t state;
    uint8_t sending; /* enum http_body */
    bool served;     /* it has had a request */
    bool closes;     /* after this response */
    bool lingers;    /* when it closes */
    struct h1_deferral deferral;
};

struct client {
    struct stream stream;
    struct h1_downstream h1;
    struct h2_downstream *h2; /* if it has changed to that */
    struct proxy *proxy;
    struct listener_options options;
    struct peer peer;
    struct buf header_so_far; /* of the PROXY protocol, if it comes in pieces */
    const struct client_protocol *protocol;
    struct list link;
    struct holding holding;
    bool within_cap;  /* there was room for it when it came, or when it last forwarded a request */
    bool has_streams; /* of HTTP/2 */
    bool old;         /* it was open when its proxy or listener began to drain */
    bool has_deferred, has_more_streams; /* see exchange_make_room */
};

/* Whether it is to close after the requests under way. */
static inline bool client_is_draining(const struct client *client)
{
    return client->old || client->proxy->draining;
}

/* The stream's `closed` event, in every protocol. */
void client_closed(struct stream *stream);

/* proxy_protocol.c: for a connection that has just been opened. */
void client_await_proxy_header(struct client *client);

/* proxy_protocol.c: logs, once, if what HTTP could not read is a header that nobody has asked for. */
void client_note_stray_header(const struct client *client, struct span bytes);

extern const struct stream_events h1_downstream_events;
void h1_downstream_start(struct client *client);

/* While an answer is deferred, takes all of the input that is `waiting`. */
void h1_deferral_check(struct client *client, struct span waiting);

/* Takes over a connection whose first `bytes` are those of HTTP/2, and returns how many it took. */
size_t h2_downstream_start(struct client *client, struct span bytes);

/* Answers a connection that has no exchange, and closes it. `request` is what has come of one. */
void h1_downstream_reject(struct client *client, enum problem problem, struct span request);

/* Appends a Date line for now. */
void proxy_put_date(struct proxy *proxy, struct buf *lines);

#define H1_UPGRADE_FIELDS "Connection: Upgrade\r\nUpgrade: websocket\r\n"

/* For both HTTP/1 sides. */
static inline void h1_write_body(struct stream *stream, enum http_body framing, struct span piece)
{
    if (framing == BODY_CHUNKED)
        h1_put_chunk_size(stream_output(stream), piece.len);
    stream_write(stream, piece);
    if (framing == BODY_CHUNKED)
        stream_write(stream, SPAN("\r\n"));
}
