/* The methods that a request asks a framework to take in place of its own: in a header such as
 * X-HTTP-Method-Override, or as _method in the query or the body.
 *
 * The result is a set, with a METHOD_BIT for each. METHOD_OTHER stands for every uncommon method. */
#pragma once

#include "http/message.h"
#include "routes/inflater.h"

#define METHOD_BIT(method) (1U << (method))

/* Those in the headers and the query. */
unsigned method_overrides(const struct http_head *request);

/* A name or a value, without the characters that some server ignores. */
struct scan_token {
    uint8_t len; /* the size of `text` for one too long to matter */
    bool in_brackets, ended;
    char text[24];
};

/* The state of reading a form, JSON or a multipart body, one byte at a time. */
struct syntax_scan {
    struct scan_token token;
    bool named;              /* the latest name was that of an override */
    bool in_value;           /* `token` is a value */
    bool in_string;          /* JSON */
    bool after_name_keyword; /* multipart: `token` follows name= or Content-ID: */
    uint8_t head_line;       /* multipart: 1 on a delimiter's line, more in the headers, 0 in the content */
    uint8_t escape;          /* bytes of an escape read so far */
    uint32_t recent;         /* an escape's value so far, or the last four bytes */
    uint64_t depth;          /* JSON */
};

enum { MAX_BOUNDARY = 64 }; /* bytes of a multipart boundary that are compared */

/* One text, read in each syntax that its Content-Type could mean. */
struct text_scan {
    struct syntax_scan form, json, parts;
    bool past_object;          /* the outermost JSON value has ended, or is an array */
    uint64_t offset;           /* multipart: the bytes read so far */
    char window[MAX_BOUNDARY]; /* and the latest of them, as a ring */
};

/* Reads a body of any size, piece by piece. */
struct method_scan {
    unsigned methods; /* found so far */
    bool unreadable;  /* the body is compressed and cannot be inflated, so it could name any method */
    uint64_t unread;  /* bytes of a body of known length; otherwise more than any body has */
    bool as_form, as_json, as_parts;
    struct span boundary; /* in the request's head */
    /* Express inflates a compressed body, while Rack and PHP read it as it was sent. */
    struct text_scan sent, inflated;
    struct inflater *inflater; /* owned; NULL unless the body is gzip or deflate */
};

/* False if no framework looks for a method in this request's body. Otherwise call method_scan_fini. */
bool method_scan_init(struct method_scan *scan, const struct http_head *request);
void method_scan_fini(struct method_scan *scan);

/* `last` marks the end of a body of unknown length. Inflating pauses at `max_inflated` bytes in all, until a
 * call allows more. */
void method_scan_add(struct method_scan *scan, struct span piece, bool last, uint64_t max_inflated);

/* Whether the body is JSON, and has gone past every place where a framework would find a method. */
bool method_scan_is_complete(const struct method_scan *scan);
