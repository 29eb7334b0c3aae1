/* What an attempt's result means, and whether and when to try again. */
#pragma once

#include "client/quota_headers.h"

enum { DEFAULT_ATTEMPTS = 5 };

/* Without a deadline, a longer wait than this is taken for a mistake. */
#define LONGEST_WAIT_NS (86400 * NS_PER_S)

/* From X-Should-Retry or Stripe-Should-Retry. */
enum retry_advice { RETRY_UNSAID, RETRY_ADVISED, RETRY_FORBIDDEN };

/* What a refusal says that it shuts. */
enum refusal_scope {
    SCOPE_UNSAID,
    SCOPE_ROUTE,
    SCOPE_KEY,
    SCOPE_BUDGET_OR_KEY, /* GitHub's: a spent budget if there is one, or else its limit on the whole key */
};

struct attempt_result {
    unsigned status; /* 0 if the connection failed */
    struct quota_headers quotas;
    bool refused;     /* by a rate limit */
    bool not_run;     /* the response shows that the request was turned away before it could take effect */
    uint64_t wait_ns; /* that the server asked for; or 0 */
    bool wait_grows;  /* it named no time, so `wait_ns` is only for the first retry */
    enum retry_advice advice;
    enum refusal_scope scope;
};

extern const struct attempt_result no_response;

/* How much of its body the response cannot be judged without. `graphql` says that it answers such a query. */
size_t attempt_body_wanted(const struct http_head *head, bool graphql);

/* `body` is the start of it, as it came or decompressed. */
void attempt_read(struct attempt_result *result, const struct http_head *head, struct span body,
                  uint64_t unix_ns);

struct attempt {
    unsigned number; /* from 1 */
    bool idempotent; /* see http_request_idempotent */
    bool keyed;      /* it carries an Idempotency-Key */
    bool sent;       /* the server may have seen some of it */
};

/* Whether another attempt is both safe and promising. */
bool retry_wanted(const struct attempt *attempt, const struct attempt_result *result);

/* 1, 2, 4 ... up to 30 s, for `failures` from 1. */
uint64_t retry_backoff_ns(unsigned failures);

/* The wait before the next attempt. Jitter, taken from `random`, does not carry it past `most_ns`. */
uint64_t retry_wait_ns(const struct attempt *attempt, const struct attempt_result *result, uint64_t most_ns,
                       uint64_t random);
