/* Who stands where at each leaky bucket, across all workers.
 *
 * A bucket knows only when its line ends, so it can take back the last place and no other. A request that
 * gives up therefore trades places with each one behind it, and then gives back the last. A place that
 * another gateway holds is never touched, so the pace stays even.
 *
 * Every call but the first two needs the lock. */
#pragma once

#include <pthread.h>
#include <weir/limiter.h>

#include "base/list.h"

enum {
    RESERVATIONS_CHAINS = 1024,
    RESERVATIONS_MOST_MOVED = 4096, /* for one that gives up; any further back stay where they are */
};

struct reservations {
    pthread_mutex_t lock;
    struct list chains[RESERVATIONS_CHAINS]; /* by subject; the places of one bucket are in order */
};

/* One worker's view. */
struct reservation_watcher {
    struct list moved; /* of reservations that have moved up since it last looked */
    void (*wake)(struct reservation_watcher *watcher); /* on any thread, when the first of them does */
};

/* One request's places, one for each leaky bucket that it waits at. */
struct reservation {
    struct reservation_watcher *watcher;
    struct list moved;
    size_t count;
    struct reserved_place *places;
};

void reservations_init(struct reservations *reservations);
void reservations_fini(struct reservations *reservations);

/* Without memory the request gets no places, and just keeps its time. */
void reservation_begin(struct reservation *reservation, struct reservations *reservations,
                       struct weir_charge *charges, size_t count, uint64_t decided_ns, uint64_t due_ns);

/* When the last of its places comes up. */
uint64_t reservation_due(const struct reservation *reservation);

/* Lets those behind move up. Refund the charges after reservation_end, and before letting go of the lock. */
void reservation_yield(struct reservation *reservation, struct reservations *reservations, uint64_t now_ns);

/* Leaves each charge with the receipt of the place that it now has. */
void reservation_end(struct reservation *reservation);
