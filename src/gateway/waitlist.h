/* The order of the requests that wait at each leaky bucket, across all workers.
 *
 * A bucket knows only when its queue ends, so it can take back the last place and no other. A request that
 * gives up therefore trades places with each one behind it, and then gives back the last. A place that
 * another gateway holds is never touched, so the pace stays even.
 *
 * Every function but the first two needs the lock. */
#pragma once

#include <uv.h>
#include <weir/limiter.h>

#include "base/list.h"
#include "base/lock.h"

enum {
    WAITLIST_CHAINS = 1024,
    WAITLIST_MOST_MOVED = 4096, /* for one that gives up; any further back stay where they are */
};

struct waitlist {
    struct lock lock;
    struct list chains[WAITLIST_CHAINS]; /* by subject; the places of one bucket are in order */
};

/* One worker's view. */
struct waitlist_watcher {
    struct waitlist *waitlist;
    struct list moved; /* of entries that have moved up since it last looked */
    uv_async_t wake;   /* sent when `moved` gets its first */
};

/* One request's places, one for each leaky bucket that it waits at. */
struct waitlist_entry {
    struct waitlist_watcher *watcher;
    struct list moved;
    size_t count;
    struct waitlist_place *places;
};

void waitlist_init(struct waitlist *waitlist);
void waitlist_fini(struct waitlist *waitlist);

/* Without memory the request gets no places, and just keeps its time. */
void waitlist_add(struct waitlist_entry *entry, struct weir_charge *charges, size_t count,
                  uint64_t decided_ns, uint64_t due_ns);

/* When the last of its places comes up. */
uint64_t waitlist_due(const struct waitlist_entry *entry);

/* Lets those behind move up. Refund the charges after waitlist_remove, and before letting go of the lock. */
void waitlist_yield(struct waitlist_entry *entry, uint64_t now_ns);

/* Leaves each charge with the receipt of the place that it now has. */
void waitlist_remove(struct waitlist_entry *entry);
