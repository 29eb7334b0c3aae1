#include "capacity/fair_queue.h"

#include <assert.h>
#include <float.h>
#include <stdlib.h>

#include "base/hash.h"

void fair_queue_init(struct fair_queue *queue)
{
    memset(queue, 0, sizeof *queue);
    list_init(&queue->entries);
    list_init(&queue->active);
    list_init(&queue->idle);
}

void fair_queue_fini(struct fair_queue *queue)
{
    assert(!queue->waiting && !queue->running && list_empty(&queue->active));
    LIST_EACH (link, &queue->idle)
        free(CONTAINER_OF(link, struct queue_tenant, link));
    free((void *)queue->verified.tenants);
    free((void *)queue->unverified.tenants);
}

/* The heaps of waiting tenants */

static bool goes_before(const struct queue_tenant *a, const struct queue_tenant *b)
{
    return a->rank < b->rank || (a->rank == b->rank && a->turn < b->turn);
}

static struct tenant_heap *heap_of(struct fair_queue *queue, uint64_t id)
{
    return tenant_is_verified(id) ? &queue->verified : &queue->unverified;
}

static void put(struct tenant_heap *heap, size_t at, struct queue_tenant *tenant)
{
    heap->tenants[at] = tenant;
    tenant->heap_at = at;
}

/* Puts the tenant where it belongs, starting from the gap at `at`. */
static void sift(struct tenant_heap *heap, size_t at, struct queue_tenant *tenant)
{
    struct queue_tenant **tenants = heap->tenants;
    for (; at > 0 && goes_before(tenant, tenants[(at - 1) / 2]); at = (at - 1) / 2)
        put(heap, at, tenants[(at - 1) / 2]);
    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        if (child + 1 < heap->count && goes_before(tenants[child + 1], tenants[child]))
            child++;
        if (!goes_before(tenants[child], tenant))
            break;
        put(heap, at, tenants[child]);
    }
    put(heap, at, tenant);
}

static bool make_heap_room(struct tenant_heap *heap)
{
    if (heap->count < heap->room)
        return true;
    const size_t room = MAX(2 * heap->room, 16);
    void *tenants = realloc((void *)heap->tenants, room * sizeof(struct queue_tenant *));
    if (!tenants)
        return false;
    heap->tenants = tenants;
    heap->room = room;
    return true;
}

/* What tenants have used */

static double weight_of(const struct queue_tenant *tenant)
{
    return tenant->weight * tenant->part;
}

/* What one ordinary request would add to the tenant's use. */
static double one_request(const struct fair_queue *queue, const struct queue_tenant *tenant)
{
    return (queue->mean_ns + queue->start_cost_ns) / weight_of(tenant);
}

/* Call it before `running` or the weight changes. */
static void charge(const struct fair_queue *queue, struct queue_tenant *tenant)
{
    tenant->used += (double)(queue->clock_ns - tenant->charged_ns) * tenant->running / weight_of(tenant);
    tenant->charged_ns = queue->clock_ns;
}

/* A running request has half of its time still to come, on average. Without that, the tenant that is a
 * little behind would get every seat that comes free at one moment. */
static double to_come(const struct fair_queue *queue, const struct queue_tenant *tenant)
{
    const double mean_ns = tenant->mean_ns > 0 ? tenant->mean_ns : queue->mean_ns;
    return tenant->running * mean_ns / 2 / weight_of(tenant);
}

static void rerank(struct fair_queue *queue, struct queue_tenant *tenant)
{
    tenant->rank = tenant->used + to_come(queue, tenant);
    if (tenant->waiting)
        sift(heap_of(queue, tenant->id), tenant->heap_at, tenant);
}

static double lead_of(const struct fair_queue *queue, const struct queue_tenant *tenant)
{
    return tenant_is_verified(tenant->id) ? queue->lead : 0;
}

/* The floor also rises while newcomers are served, or a stream of them would keep all others waiting.
 * It follows a rank that falls, as when answers get faster, or newcomers would wait for that to catch up. */
static void raise_floor(struct fair_queue *queue, const struct queue_tenant *served)
{
    const double step = one_request(queue, served), rank = served->rank - lead_of(queue, served);
    const double crept = MIN(queue->floor + step / (double)queue->waiting_tenants, rank + 2 * step);
    queue->floor = rank >= queue->floor ? rank : MAX(queue->floor, crept);
    queue->floor = MIN(queue->floor, rank + 2 * MAX(step, queue->mean_ns + queue->start_cost_ns));
}

/* Whose turn it is */

static bool verified_are_outnumbered(const struct fair_queue *queue)
{
    return queue->verified.count && queue->verified.count < queue->unverified.count;
}

static double unverified_surplus_seats(const struct fair_queue *queue)
{
    return 2.0 * queue->unverified_running - queue->running;
}

/* Neither side saves up. */
static void add_unverified_surplus(struct fair_queue *queue, double ns)
{
    const double least_ns = -(queue->running + 1.0) * queue->mean_ns - queue->start_cost_ns;
    const double most_ns = verified_are_outnumbered(queue) ? DBL_MAX : 0;
    queue->unverified_surplus_ns = MIN(MAX(queue->unverified_surplus_ns + ns, least_ns), most_ns);
}

void fair_queue_charge(struct fair_queue *queue, uint64_t elapsed_ns)
{
    queue->clock_ns += elapsed_ns;
    add_unverified_surplus(queue, (double)elapsed_ns * unverified_surplus_seats(queue));
}

/* Time only raises ranks, so the top is the true first once it has been charged up to now. */
static struct queue_tenant *first_of(struct fair_queue *queue, const struct tenant_heap *heap)
{
    while (heap->tenants[0]->running && heap->tenants[0]->charged_ns != queue->clock_ns) {
        charge(queue, heap->tenants[0]);
        rerank(queue, heap->tenants[0]);
    }
    return heap->tenants[0];
}

struct queue_tenant *fair_queue_first(struct fair_queue *queue)
{
    if (!queue->verified.count)
        return first_of(queue, &queue->unverified);
    struct queue_tenant *verified = first_of(queue, &queue->verified);
    if (!queue->unverified.count)
        return verified;
    const double to_come_ns = unverified_surplus_seats(queue) * queue->mean_ns / 2;
    if (verified_are_outnumbered(queue) && queue->unverified_surplus_ns + to_come_ns >= 0)
        return verified;
    struct queue_tenant *unverified = first_of(queue, &queue->unverified);
    return verified->rank - queue->lead <= unverified->rank ? verified : unverified;
}

/* The table of tenants */

static size_t chain_of(uint64_t id)
{
    return hash_span((struct span){(const char *)&id, sizeof id}, hash_seed) % FAIR_QUEUE_CHAINS;
}

struct queue_tenant *fair_queue_find(const struct fair_queue *queue, uint64_t id)
{
    struct queue_tenant *tenant = queue->chains[chain_of(id)];
    while (tenant && tenant->id != id)
        tenant = tenant->next_in_chain;
    return tenant;
}

static struct queue_tenant *add_idle_tenant(struct fair_queue *queue, uint64_t id)
{
    struct queue_tenant *tenant = malloc(sizeof *tenant);
    if (!tenant)
        return NULL;
    struct queue_tenant **chain = &queue->chains[chain_of(id)];
    *tenant =
        (struct queue_tenant){.id = id, .weight = 1, .part = 1, .used = -DBL_MAX, .next_in_chain = *chain};
    *chain = tenant;
    list_init(&tenant->entries);
    list_append(&queue->idle, &tenant->link);
    queue->idle_tenants++;
    return tenant;
}

static void forget_oldest_idle(struct fair_queue *queue)
{
    struct queue_tenant *tenant = CONTAINER_OF(list_shift(&queue->idle), struct queue_tenant, link);
    struct queue_tenant **at = &queue->chains[chain_of(tenant->id)];
    while (*at != tenant)
        at = &(*at)->next_in_chain;
    *at = tenant->next_in_chain;
    queue->idle_tenants--;
    free(tenant);
}

static void activate(struct fair_queue *queue, struct queue_tenant *tenant)
{
    list_remove(&tenant->link);
    list_append(&queue->active, &tenant->link);
    queue->idle_tenants--;
    queue->active_tenants++;
}

static void retire_if_idle(struct fair_queue *queue, struct queue_tenant *tenant)
{
    if (tenant->waiting || tenant->running)
        return;
    list_remove(&tenant->link);
    list_append(&queue->idle, &tenant->link);
    queue->active_tenants--;
    if (++queue->idle_tenants > FAIR_QUEUE_MOST_IDLE)
        forget_oldest_idle(queue);
}

/* Entries */

static void begin_waiting(struct fair_queue *queue, struct queue_tenant *tenant, uint32_t weight)
{
    if (!tenant->running)
        activate(queue, tenant);
    charge(queue, tenant);
    tenant->weight = weight;
    const double floor = queue->floor + lead_of(queue, tenant);
    tenant->used = MAX(tenant->used, floor - one_request(queue, tenant) - to_come(queue, tenant));
    tenant->rank = tenant->used + to_come(queue, tenant);
    tenant->turn = queue->turns++;
    queue->waiting_tenants++;
    struct tenant_heap *heap = heap_of(queue, tenant->id);
    sift(heap, heap->count++, tenant);
}

bool fair_queue_add(struct fair_queue *queue, struct queue_entry *entry, uint64_t tenant_id, uint32_t weight)
{
    assert(weight > 0);
    if (!make_heap_room(heap_of(queue, tenant_id)))
        return false;
    struct queue_tenant *tenant = fair_queue_find(queue, tenant_id);
    if (!tenant && !(tenant = add_idle_tenant(queue, tenant_id)))
        return false;
    if (!tenant->waiting) {
        begin_waiting(queue, tenant, weight);
    } else if (weight != tenant->weight) {
        charge(queue, tenant);
        tenant->weight = weight;
        rerank(queue, tenant);
    }
    entry->tenant = tenant;
    list_append(&tenant->entries, &entry->in_tenant);
    list_append(&queue->entries, &entry->in_queue);
    tenant->waiting++;
    queue->waiting++;
    return true;
}

void fair_queue_remove(struct fair_queue *queue, struct queue_entry *entry)
{
    struct queue_tenant *tenant = entry->tenant;
    struct tenant_heap *heap = heap_of(queue, tenant->id);
    assert(tenant->waiting > 0 && heap->tenants[tenant->heap_at] == tenant);
    list_remove(&entry->in_tenant);
    list_remove(&entry->in_queue);
    queue->waiting--;
    if (--tenant->waiting > 0)
        return;
    queue->waiting_tenants--;
    struct queue_tenant *last = heap->tenants[--heap->count];
    if (last != tenant)
        sift(heap, tenant->heap_at, last);
    retire_if_idle(queue, tenant);
}

struct queue_entry *fair_queue_start(struct fair_queue *queue, uint64_t cost_ns)
{
    assert(queue->waiting > 0);
    struct queue_tenant *tenant = fair_queue_first(queue);
    struct queue_entry *entry = CONTAINER_OF(tenant->entries.next, struct queue_entry, in_tenant);
    queue->start_cost_ns = (double)cost_ns;
    const bool is_verified = tenant_is_verified(tenant->id);
    if (is_verified && verified_are_outnumbered(queue)) /* it may be going out of turn */
        queue->lead = MAX(queue->lead, tenant->rank - queue->floor);
    add_unverified_surplus(queue, is_verified ? -(double)cost_ns : (double)cost_ns);
    raise_floor(queue, tenant);
    charge(queue, tenant);
    tenant->used += (double)cost_ns / weight_of(tenant);
    tenant->turn = queue->turns++;
    tenant->running++;
    queue->running++;
    queue->unverified_running += !is_verified;
    fair_queue_remove(queue, entry);
    rerank(queue, tenant);
    return entry;
}

void fair_queue_finish(struct fair_queue *queue, struct queue_tenant *tenant, uint64_t took_ns)
{
    assert(tenant->running > 0 && queue->running > 0);
    charge(queue, tenant);
    tenant->running--;
    queue->running--;
    queue->unverified_running -= !tenant_is_verified(tenant->id);
    if (took_ns) {
        tenant->mean_ns = mean_with(tenant->mean_ns, took_ns);
        queue->mean_ns = mean_with(queue->mean_ns, took_ns);
    }
    rerank(queue, tenant);
    retire_if_idle(queue, tenant);
}

/* What the tenant is ahead or behind by stays the same in the upstream's time. */
void fair_queue_set_part(struct fair_queue *queue, struct queue_tenant *tenant, double part)
{
    assert(part > 0);
    charge(queue, tenant);
    const double floor = queue->floor + lead_of(queue, tenant);
    tenant->used = floor + (tenant->used - floor) * tenant->part / part;
    tenant->part = part;
    rerank(queue, tenant);
}
