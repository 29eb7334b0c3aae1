/* Reading HTTP/1.x (RFC 9112), with no I/O. Where the RFC allows a choice it takes the strict one, so that no
 * server behind it can read the same bytes another way. */
#pragma once

#include "http/message.h"
#include "http/problem.h"

struct h1_bounds {
    uint32_t bytes;
    uint32_t fields;
};

/* Each returns the length of the head that starts `bytes`, which `head` then views. Otherwise it returns 0,
 * with `*problem` set if more bytes would not help. `head->fields` must have room for `bounds.fields`. */
size_t h1_parse_request(struct span bytes, struct h1_bounds bounds, struct http_head *head,
                        enum problem *problem);
size_t h1_parse_response(struct span bytes, struct h1_bounds bounds, enum http_method method,
                         struct http_head *head, enum problem *problem);

/* Makes `copy` view its own copy, in `storage`, of a request's head and the `bytes` it was parsed from. */
bool h1_copy_request(struct http_head *copy, const struct http_head *head, struct span bytes,
                     struct buf *storage);

/* Takes one field line from the front of `rest`. Returns false and sets `*problem` as above. */
bool h1_take_field(struct span *rest, struct span *name, struct span *value, enum problem *problem);

enum { H1_CHUNK_LINE_BYTES = 1024, H1_TRAILER_BYTES = 8192 };

/* Where a body's reader has got to. */
struct h1_body {
    uint64_t left;
    uint8_t state;
};

struct h1_step {
    size_t used; /* 0, when neither `done` nor `bad`, asks for more bytes */
    struct span data;
    struct span trailers; /* lines, when `done` */
    bool done;
    bool bad;
};

void h1_body_init(struct h1_body *body, enum http_body framing, uint64_t length);

/* Reads one piece of data or of framing from the front of `bytes`. */
struct h1_step h1_body_next(struct h1_body *body, struct span bytes);

/* Whether data comes next. Unlike framing, it can be read from however few bytes. */
bool h1_body_is_at_data(const struct h1_body *body);

/* The framing that is written around a piece of a chunked body, and at its end. */
void h1_put_chunk_size(struct buf *out, size_t len);
void h1_put_last_chunk(struct buf *out, struct span trailers);

/* Appends Content-Length or Transfer-Encoding for a body of this kind. */
void h1_put_framing(struct buf *out, enum http_body framing, uint64_t length);
