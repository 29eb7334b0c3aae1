/* The methods that a request asks a framework to take in place of its own: in a header such as
 * X-HTTP-Method-Override, or as _method in the query or the body.
 *
 * The result is a set, with a METHOD_BIT for each. METHOD_OTHER stands for every uncommon method. */
#pragma once

#include "http/message.h"

#define METHOD_BIT(method) (1U << (method))

/* Those in the headers and the query. */
unsigned method_overrides(const struct http_head *request);

/* A name or a value, without the characters that some server ignores. */
struct scan_token {
    uint8_t len; /* the size of `text` for one too long to matter */
    bool in_brackets, ended;
    char text[24];
};

struct syntax_scan {
    struct scan_token token;
    bool named;    /* the latest name was that of an override */
    bool in_value; /* `token` is a value */
    bool in_string, after_name_keyword;
    uint8_t escape;  /* bytes of an escape read so far */
    uint32_t recent; /* an escape's value so far, or the last four bytes */
    uint64_t depth;
};

/* Reads a body of any size, piece by piece, in each syntax that its Content-Type could mean. */
struct method_scan {
    unsigned methods; /* found so far */
    uint64_t unread;  /* bytes of a body of known length; otherwise more than any body has */
    bool as_form, as_json, as_parts;
    struct syntax_scan form, json, parts;
};

/* False if no framework looks for a method in this request's body. */
bool method_scan_init(struct method_scan *scan, const struct http_head *request);

/* `last` marks the end of a body of unknown length. */
void method_scan_add(struct method_scan *scan, struct span piece, bool last);
