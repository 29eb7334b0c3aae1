/* Takes events from the outbox to the webhook, several at a time. It is for one thread. */
#pragma once

#include <stdatomic.h>

#include "webhooks/outbox.h"
#include "webhooks/post.h"

enum { SENDER_POSTS = 8 };

/* X(name, metric, help) */
#define WEBHOOK_COUNTERS(X)                                                                                  \
    X(waiting, "webhook_events_waiting", "Events in the outbox that have not been delivered.")               \
    X(delivered, "webhook_deliveries_total", "Events that the webhook took from this gateway.")              \
    X(failures, "webhook_failures_total", "Tries to deliver an event that failed.")                          \
    X(dropped, "webhook_events_dropped_total", "Events given up after a day, or for want of room.")

/* Any thread may read them. */
struct webhook_stats {
#define X(name, metric, help) _Atomic uint64_t name;
    WEBHOOK_COUNTERS(X)
#undef X
    atomic_bool failing; /* the latest try failed */
};

/* It starts as zeroes, but for the first two. */
struct sender {
    struct outbox *outbox;
    struct webhook_stats *stats;
    CURLM *multi;
    struct post posts[SENDER_POSTS];
    size_t busy;
};

/* Starts as many of the events that are due as it has room for. */
bool sender_start(struct sender *sender, const struct webhook *webhook, struct error *error);

/* Moves the posts under way on, for `wait_ms` at most. True if one has ended. */
bool sender_run(struct sender *sender, unsigned wait_ms);

/* Breaks off those under way, and leaves their events due. */
void sender_fini(struct sender *sender);
