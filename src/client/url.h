/* http and https URLs, by libcurl's parser. */
#pragma once

#include "base/buf.h"
#include "client/libcurl.h"

/* All zeroes is an empty one. */
struct url {
    CURLU *handle;     /* without user name, password or fragment */
    size_t *holders;   /* of that handle, if it is shared */
    struct buf text;   /* scheme://host:port/path?query */
    size_t origin_len; /* of scheme://host:port, in lower case */
    struct buf login;  /* the user:password that it came with, decoded */
};

/* Reads `text`, relative to `base` unless that is NULL. Without a scheme it is http. A relative one comes
 * from a server, and has its spaces and other characters beyond ASCII escaped, as curl does. */
CURLcode url_init(struct url *url, const struct url *base, struct span text, struct error *error);
void url_fini(struct url *url);

/* The latest URL that was read. A batch of writes mostly has one, and copying it costs less than parsing it.
 * All zeroes is an empty one. */
struct url_memo {
    struct buf written;
    struct url url;
};

/* As url_init without a base. */
CURLcode url_init_from_memo(struct url *url, struct url_memo *memo, struct span text, struct error *error);
void url_memo_fini(struct url_memo *memo);

static inline struct span url_origin(const struct url *url)
{
    return span_take(buf_span(&url->text), url->origin_len);
}

static inline struct span url_target(const struct url *url)
{
    return span_skip(buf_span(&url->text), url->origin_len);
}

static inline bool url_same_origin(const struct url *a, const struct url *b)
{
    return span_equal(url_origin(a), url_origin(b));
}

/* Appends the URL for a person: without its query, which may hold a key, and with only printable ASCII. */
void url_describe(const struct url *url, struct buf *out);
