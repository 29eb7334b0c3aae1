/* Where a worker's requests wait for their turn at a leaky bucket. They leave in the order of their times,
 * which waitlist.h changes as others come and give up, whichever workers hold them. */
#pragma once

#include <uv.h>

#include "gateway/waitlist.h"

struct waiter {
    uint64_t due_ns; /* in the limiter's steady time */
    uint64_t tenant;
    void (*released)(struct waiter *waiter);
    void (*gave_up)(struct waiter *waiter);   /* refunds its charges, and does not use the queue */
    void (*displaced)(struct waiter *waiter); /* after `gave_up`, if another tenant took its place */

    /* The queue's. */
    struct queue *queue;
    struct list link;
    struct waitlist_entry entry;
};

struct queue {
    struct list waiters;
    uv_timer_t timer;
    struct waitlist_watcher watcher;
};

/* All workers' queues share `waitlist`. */
void queue_init(struct queue *queue, uv_loop_t *loop, struct waitlist *waitlist);

/* The loop must run once more before the queue's memory goes. */
void queue_close(struct queue *queue);

/* Adds a waiter, and releases all that are due, perhaps that one too. So nobody overtakes one whose timer is
 * late. The charges, decided at `decided_ns`, must last while it waits. */
void queue_join(struct queue *queue, struct waiter *waiter, struct weir_charge *charges, size_t count,
                uint64_t decided_ns);

void queue_give_up(struct waiter *waiter);
