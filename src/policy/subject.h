/* Spells out whose budget a limit means on one request: KIND:VALUE for each part of its `per`, with spaces
 * between. A ban keeps this text, so a value that may be a secret is spelled as its digest. */
#pragma once

#include "policy/credentials.h"
#include "policy/policy.h"
#include "routes/routes.h"

/* The keys to recognise in values that callers choose: the issued ones, and those that the request presents.
 */
struct key_test {
    const struct keyring *keyring;
    const struct credentials *presented;
};

struct subject_source {
    const struct config *config;
    const struct principal *principal;
    const struct ip *address; /* NULL, as is the next, when there is no request */
    const struct http_head *request;
    const struct route_limit *route; /* NULL for a limit of the tier or the top level */
    struct span body;
    bool query_for_body;             /* a body's field is taken from the query, if that has it */
    const struct key_test *key_test; /* may be NULL */
};

struct subject {
    struct span text;  /* in the first scratch buffer; empty if it depends on a request and there is none */
    bool of_principal; /* the principal is among its parts */
    bool issued;       /* no caller can invent another such subject */
    bool repeated;     /* a value appeared twice, and the address stands in for it */
    bool in_query;     /* the query has a body's field too, and Rails and PHP would read that */
    bool holds_key;    /* by the source's key_test, so only its subject_label may be kept */
};

struct subject subject_of(const struct limit *limit, const struct subject_source *source,
                          struct buf scratch[2]);

/* The same text, but with a digest for each value that holds a key. Budgets are not numbered by this, since
 * it changes when a key is imported. */
struct span subject_label(const struct limit *limit, const struct subject_source *source,
                          struct buf scratch[2]);

/* The number under which the limiter keeps its budgets. */
uint64_t subject_number(const struct weir_limiter *limiter, const struct limit *limit,
                        const struct principal *principal, struct subject subject);

/* Appends the text for `per: account`. */
void account_subject(struct buf *text, struct span account);

/* Goes by the name of a header, parameter or field, such as X-Session-Id. */
bool name_may_be_secret(struct span name);
