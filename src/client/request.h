/* A request as it will be sent, and as it changes on the way to another page or location. */
#pragma once

#include "base/digest.h"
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
                      const struct weir_client_options *options, struct error *error);
void request_fini(struct request *request);

/* Takes over `url`. Only fields that cannot be credentials go to another origin. `as_get` drops the body. */
CURLcode request_move(struct request *request, struct url *url, bool as_get, struct error *error);

/* Whether its next page is asked for with the same method and body, as for a search. That is not so after a
 * request that changed something, whose response had this `status`. */
bool request_repeats_for_pages(const struct request *request, unsigned status);

/* Replaces any Idempotency-Key with one that follows from it and the URL: each page is a request of its own.
 */
CURLcode request_derive_key(struct request *request, struct error *error);

/* The same for requests that may share a response. It covers the URL and every field that could select one,
 * which honours any Vary and keeps credentials apart whatever they are called. */
struct digest request_key(const struct request *request, bool compressed);

/* Ends such a key, once `digester` has had the URL. Fields in the set `drop` do not count. */
struct digest request_key_end(struct digester *digester, const struct http_head *request, uint64_t drop);

/* Appends the field line for "user:password". */
void request_put_login(struct buf *lines, struct span login);

/* Appends the line of a new, random Idempotency-Key if the request's method needs one and it has none. */
void request_put_idempotency_key(struct buf *lines, const struct http_head *request);
