/* A worker's requests that wait for the keyring to catch up with the store. They share one catch-up, which
 * the keyring's own thread runs. Such waits are rare and short, so a timer looks for their end. */
#pragma once

#include <uv.h>

#include "base/list.h"
#include "db/stall_timeout.h"
#include "policy/key_need.h"

/* Times are steady ones, as in struct weir_time. */
struct key_waiter {
    enum key_need need;
    uint64_t since_ns;   /* it wants a catch-up that began then or later */
    uint64_t timeout_ns; /* after which the store counts as slow */
    void (*done)(struct key_waiter *waiter);

    struct list link;
    uint64_t began_ns;
};

struct key_waits {
    struct keyring *keyring;
    struct list waiters;
    struct stall_timeout stall_timeout;
    uv_timer_t timer;
};

void key_waits_init(struct key_waits *waits, uv_loop_t *loop, struct keyring *keyring);

/* Nobody may be waiting. The loop must run on until the timer has closed. */
void key_waits_close(struct key_waits *waits);

/* `done` is called later, whether or not the keyring could catch up. */
void key_wait_begin(struct key_waits *waits, struct key_waiter *waiter);
void key_wait_cancel(struct key_waiter *waiter);
