/* The order of the requests that wait at each leaky bucket, across all workers.
 *
 * A bucket knows only when its queue ends, so it can take back the last place and no other. A request that
 * gives up therefore trades places with each one behind it, and then gives back the last. A place that
 * another gateway holds is never touched, so the pace stays even.
 *
 * Tenants that share a bucket take turns, by self-clocked fair queueing. Each place has a rank: its length
 * added to the rank of its tenant's last place, or of the queue's first. A newcomer trades places with those
 * ahead of it that rank later. When the queue is full, a tenant with more places gives up its last.
 *
 * Every function but the first two needs the lock. */
#pragma once

#include <uv.h>
#include <weir/limiter.h>

#include "base/list.h"
#include "base/lock.h"

enum {
    WAITLIST_CHAINS = 1024,
    WAITLIST_MOST_MOVED = 4096,     /* for one that comes or gives up; any others stay where they are */
    WAITLIST_MOST_PASSED_OVER = 16, /* places at a full queue's end, in the search for one to take */
};

struct waitlist {
    struct lock lock;
    struct list chains[WAITLIST_CHAINS]; /* by subject; the places of one bucket are in order */
    struct list shares[WAITLIST_CHAINS]; /* by subject and tenant */
    uint64_t served[WAITLIST_CHAINS];    /* by subject: the id of the share whose turn came last */
};

/* One worker's view. */
struct waitlist_watcher {
    struct waitlist *waitlist;
    struct list moved; /* of entries that have moved, or been displaced, since it last looked */
    uv_async_t wake;   /* sent when `moved` gets its first */
};

/* One request's places, one for each leaky bucket that it waits at. */
struct waitlist_entry {
    struct waitlist_watcher *watcher;
    struct list moved;
    uint64_t tenant;
    bool displaced; /* another tenant has taken a place, so the request must give up the rest */
    size_t count;
    struct waitlist_place *places;
};

void waitlist_init(struct waitlist *waitlist);
void waitlist_fini(struct waitlist *waitlist);

/* Without memory the request gets no places, and just keeps its time. Otherwise see waitlist_due. */
void waitlist_add(struct waitlist_entry *entry, struct weir_charge *charges, size_t count,
                  uint64_t decided_ns, uint64_t due_ns);

/* When the last of its places comes up. */
uint64_t waitlist_due(const struct waitlist_entry *entry);

/* Lets those behind move up. Refund the charges after waitlist_remove, and before letting go of the lock. */
void waitlist_yield(struct waitlist_entry *entry, uint64_t now_ns);

/* Notes that its turn has come. */
void waitlist_serve(const struct waitlist_entry *entry);

/* Leaves each charge with the receipt of the place that it now has. */
void waitlist_remove(struct waitlist_entry *entry);

/* A tenant's request that a full queue has refused. */
struct waitlist_claim {
    uint64_t tenant;
    const struct weir_charge *charge;
    uint64_t decided_ns;
    void (*refund)(struct waitlist_claim *claim, struct weir_charge *displaced); /* gets a copy */
};

enum claim_result {
    CLAIM_REFUSED, /* nobody has to give way */
    CLAIM_BLOCKED, /* somebody has, but the queue's last place is not listed here, or not yet */
    CLAIM_GRANTED,
};

/* Displaces requests of tenants with more places, until the charge fits. */
enum claim_result waitlist_make_room(struct waitlist *waitlist, struct waitlist_claim *claim);

/* The units that a tenant has waiting at a charge's bucket, if it keeps that queue full; otherwise 0. */
uint64_t waitlist_crowding(struct waitlist *waitlist, uint64_t tenant, const struct weir_charge *charge);
