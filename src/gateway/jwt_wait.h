/* A worker's requests whose token is new. Most are checked at once. A request waits for one of two reasons:
 *
 * - Anybody can make tokens that fail, so such checks get only a share of the worker's time. While that is
 *   spent, tokens queue, and those from an address where one has just failed go last.
 * - Its key is unknown, so it waits for the issuer's keys to be fetched. That happens only every few seconds,
 *   and a token from such an address does not wait for long. */
#pragma once

#include <uv.h>

#include "jwt/verifier.h"

struct jwt_waiter {
    struct jwt_verifier *verifier;
    struct jwt **jwt; /* unchecked; in the end, good or with its fault */
    const struct ip *address;
    uint64_t since_ns; /* the steady time at which the request came */
    void (*done)(struct jwt_waiter *waiter);

    struct list link;
    bool has_fetched;
};

enum { JWT_FAILURE_SLOTS = 4096 };

struct jwt_waits {
    struct list first, last; /* wait for a check */
    struct list fetching;
    uint64_t paid_ns; /* the time at which the failed checks so far will have been within their share */
    uint64_t polled_ns;
    uv_timer_t timer;
    uint32_t failed_s[JWT_FAILURE_SLOTS]; /* by a hash of the address: when a token from it last failed */
};

void jwt_waits_init(struct jwt_waits *waits, uv_loop_t *loop);

/* Nobody may be waiting. The loop must run on until the timer has closed. */
void jwt_waits_close(struct jwt_waits *waits);

/* True if the token has been checked already. Otherwise `done` is called later. */
bool jwt_wait_begin(struct jwt_waits *waits, struct jwt_waiter *waiter);
void jwt_wait_cancel(struct jwt_waiter *waiter);
