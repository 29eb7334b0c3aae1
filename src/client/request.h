/* A request as it will be sent, and as it changes on the way to another page or location. */
#pragma once

#include "client/header_block.h"
#include "client/url.h"

/* All zeroes is an empty one. */
struct request {
    struct url url;
    char method[32];
    struct header_block headers; /* its head has the method and the target too */
    struct buf removed;          /* a line "Name:" for each of libcurl's fields that is not to be sent */
    struct span body;            /* the caller's; a NULL `ptr` for none */
};

/* Copies all but the body. Whatever it returns, call request_fini. */
CURLcode request_init(struct request *request, const struct weir_request *given,
                      const struct weir_client_options *options, struct url_memo *memo, struct error *error);
void request_fini(struct request *request);

/* These point the request at `target`, which is relative to it and came in a response with this `status`.
 * Only fields that cannot be credentials go to another origin. */
CURLcode request_redirect(struct request *request, struct span target, unsigned status, struct error *error);
CURLcode request_next_page(struct request *request, struct span target, unsigned status, struct error *error);

/* Whether sending it twice does no harm, by its method or because it has an Idempotency-Key. */
bool request_is_repeatable(const struct weir_request *given);

enum { UUID_BYTES = 16, UUID_SIZE = 37 };

/* An Idempotency-Key of these bytes. */
void request_format_key(char key[UUID_SIZE], const uint8_t bytes[UUID_BYTES]);

/* Appends the field line for "user:password". */
void request_put_login(struct buf *lines, struct span login);

/* Appends the line of a new, random Idempotency-Key if the request's method needs one and it has none. */
void request_put_idempotency_key(struct buf *lines, const struct http_head *request);
