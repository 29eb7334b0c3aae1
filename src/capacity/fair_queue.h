/* The order in which waiting requests go to an upstream: start-time fair queueing, by the time that each
 * tenant's requests really take.
 *
 * A tenant's `used` is the upstream's time that it has had while others waited, divided by its weight. The
 * next request is the first of the tenant that has used least. Running requests are charged as they run, so
 * nobody needs to know beforehand which are slow. A tenant that has been away saves nothing up: it comes back
 * one request ahead of `floor`, where the waiting tenants stand.
 *
 * Unverified tenants cost nothing to make. While they outnumber the verified ones that wait, they get half of
 * the time between them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/list.h"

enum {
    FAIR_QUEUE_CHAINS = 4096,
    FAIR_QUEUE_MOST_IDLE = 4096, /* tenants with no request, whose use is remembered */
};

/* Set in the id of a tenant that has no issued key or verified token. */
#define TENANT_UNVERIFIED (UINT64_C(1) << 63)

struct queue_tenant {
    uint64_t id;
    uint32_t waiting, running;
    uint32_t weight;

    /* The queue's. */
    double part; /* of its weight, which counts at this gateway */
    double used;
    double mean_ns;      /* of its requests; 0 until one has ended */
    double rank;         /* its key in the heap, which may have risen since */
    uint64_t charged_ns; /* the queue's clock when `used` was last brought up to date */
    uint64_t turn;       /* breaks ties, in order of arrival */
    size_t heap_at;
    struct list entries;
    struct list link; /* among the active or the idle */
    struct queue_tenant *next_in_chain;
};

/* One request, while it waits or runs. */
struct queue_entry {
    struct queue_tenant *tenant;
    struct list in_tenant, in_queue;
};

struct tenant_heap {
    struct queue_tenant **tenants;
    size_t count, room;
};

struct fair_queue {
    uint32_t waiting, running;
    size_t waiting_tenants, active_tenants, idle_tenants;
    struct list entries; /* all that wait, oldest first */
    struct list active;  /* the tenants that have a request */
    double mean_ns;      /* of all requests; 0 until one has ended */

    /* Its own. */
    uint64_t clock_ns;
    uint64_t turns;
    double floor;
    double start_cost_ns;                    /* the latest */
    struct tenant_heap verified, unverified; /* those that wait */
    uint32_t unverified_running;
    double unverified_surplus_ns; /* their time lately, less that of the verified */
    double lead; /* verified tenants' ranks stand this much higher, for the turns that their half won them */
    struct list idle;
    struct queue_tenant *chains[FAIR_QUEUE_CHAINS];
};

static inline bool tenant_is_verified(uint64_t id)
{
    return !(id & TENANT_UNVERIFIED);
}

void fair_queue_init(struct fair_queue *queue);
void fair_queue_fini(struct fair_queue *queue);

/* Charges every running request for this much more time. */
void fair_queue_charge(struct fair_queue *queue, uint64_t elapsed_ns);

/* NULL for one that is not known. */
struct queue_tenant *fair_queue_find(const struct fair_queue *queue, uint64_t id);

/* False without memory. */
bool fair_queue_add(struct fair_queue *queue, struct queue_entry *entry, uint64_t tenant_id, uint32_t weight);

/* Takes out an entry that waits. */
void fair_queue_remove(struct fair_queue *queue, struct queue_entry *entry);

/* The tenant whose turn it is. Some entry must wait. */
struct queue_tenant *fair_queue_first(struct fair_queue *queue);

/* Makes the entry whose turn it is run, and charges its tenant `cost_ns` at once. Some entry must wait. */
struct queue_entry *fair_queue_start(struct fair_queue *queue, uint64_t cost_ns);

/* Ends one of the tenant's running requests. `took_ns` is 0 if it says nothing about the next ones. */
void fair_queue_finish(struct fair_queue *queue, struct queue_tenant *tenant, uint64_t took_ns);

/* In a fleet, a tenant's weight is divided among the gateways that it calls. `part` is above 0. */
void fair_queue_set_part(struct fair_queue *queue, struct queue_tenant *tenant, double part);

/* A moving average, in which 0 stands for none yet. */
static inline double mean_with(double mean, uint64_t sample)
{
    if (mean == 0)
        return (double)sample;
    return mean + ((double)sample - mean) / 8;
}
