/* The rules of a private cache (RFC 9111). Nothing is fresh by guesswork: only max-age and Expires count. */
#pragma once

#include "client/header_block.h"

/* Whether a request without a body may be answered by a stored response, and its own be stored. */
bool freshness_applies(const struct http_head *request);

/* Whether it insists on asking the server. */
bool freshness_demands_check(const struct http_head *request);

/* Whether a request's field only labels it for tracing, and so cannot select a response. */
bool freshness_is_tracing(struct span name);

bool freshness_storable(const struct http_head *response);

/* Whether a response that was asked for at `asked_ns` may be used at `now_ns` unchecked. Both are Unix time.
 */
bool freshness_holds(const struct http_head *response, uint64_t asked_ns, uint64_t now_ns);

/* Whether identical requests that waited for this response may have it too: only if a cache could give it to
 * them unchecked. An ETag is not enough, since frameworks put one on everything, new ids included. */
bool freshness_allows_merging(const struct http_head *response, uint64_t now_ns);

/* Whether a response to a GET means that the one stored for it must not be used again. */
bool freshness_supersedes(const struct http_head *response, const struct http_head *stored);

/* Appends the request fields that ask whether `stored` is still good. */
void freshness_put_conditions(struct buf *lines, const struct http_head *stored);

/* Appends the head of `stored` without cookies, and with the fields of a 304 in place of its own, if any. */
void freshness_put_head(struct buf *out, const struct header_block *stored, const struct http_head *update);

/* The same for a response that is used unchecked, which must tell its age. */
void freshness_put_aged_head(struct buf *out, const struct header_block *stored, uint64_t asked_ns,
                             uint64_t now_ns);
