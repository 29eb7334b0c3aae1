/* Each tenant's holdings are stacked, with those that it would miss most at the bottom. A holding's height is
 * the top of it in its stack. Whatever is highest gives way first, and whatever waits may push out only what
 * is higher than itself. So the biggest holders are cut down to one level, and nobody below that notices. */
#include "net/allot.h"

#include <stdlib.h>

enum {
    /* For this long after a resource ran out, all that unverified callers hold counts towards their half. */
    SHORTAGE_MS = 60000,
    /* Buffers soon come free by themselves, so a body waits this long before another gives way to it. */
    PATIENCE_MS = 2000,
    /* A tenant that would hold under this part of the buffers need not wait behind large bodies. */
    SMALL_PART = 64,
    /* Of a full cap on connections or sockets, idle ones free this part of what is over SMALL_CAP. */
    HEADROOM_PART = 64,
    SMALL_CAP = 1024,
};

struct item {
    struct census_entry *entry;
    uint64_t tenant, amount, height;
    uint64_t order; /* among those of one state, the highest gives way first */
    uint8_t state;
    bool unverified; /* it counts towards the half */
};

/* All holdings, or those of unverified callers. */
struct group {
    uint64_t cap, held;
    uint64_t held_by_waiting; /* buffers that come free only once their bodies get more */
    size_t top;               /* no item from here up is left to give way */
};

struct round {
    enum resource resource;
    struct item *items;
    size_t count;
    struct group all, unverified;
    uint64_t now_ms;
    bool spares_requests; /* for now, only what is idle gives way */
};

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_worth(const struct item *a, const struct item *b)
{
    return a->state != b->state ? compare(a->state, b->state) : compare(a->order, b->order);
}

static int by_tenant(const void *left, const void *right)
{
    const struct item *a = left, *b = right;
    return a->tenant != b->tenant ? compare(a->tenant, b->tenant) : by_worth(a, b);
}

static int by_height(const void *left, const void *right)
{
    const struct item *a = left, *b = right;
    return a->height != b->height ? compare(a->height, b->height) : by_worth(a, b);
}

static void stack_up(struct round *round)
{
    qsort(round->items, round->count, sizeof *round->items, by_tenant);
    uint64_t height = 0;
    for (struct item *item = round->items; item < round->items + round->count; item++) {
        if (item > round->items && item[-1].tenant != item->tenant)
            height = 0;
        height += item->amount;
        item->height = item->state == HOLDING_SPARE ? UINT64_MAX : height;
    }
    qsort(round->items, round->count, sizeof *round->items, by_height);
}

/* The youngest request has cost least so far, and the connection that was used longest ago is least wanted.
 */
static void add_item(struct round *round, struct census_entry *entry, uint64_t amount, uint8_t state)
{
    if (amount)
        round->items[round->count++] =
            (struct item){.entry = entry,
                          .tenant = entry->tenant,
                          .amount = amount,
                          .order = state <= HOLDING_WAITING ? entry->since_ms : ~entry->since_ms,
                          .state = state,
                          .unverified = !entry->verified};
}

static void add_entry(struct round *round, struct census_entry *entry)
{
    if (entry->verdict == CENSUS_GIVES_WAY)
        return;
    if (round->resource == RESOURCE_BUFFERS) {
        add_item(round, entry, entry->held[RESOURCE_BUFFERS], MIN(entry->state, HOLDING_UNSENT));
        add_item(round, entry, entry->wanted_bytes, HOLDING_WAITING);
    } else {
        add_item(round, entry, entry->held[round->resource], entry->state);
    }
}

static void count_in(struct group *group, const struct item *item)
{
    group->held += item->amount;
    if (item->entry->wanted_bytes && item->state != HOLDING_WAITING)
        group->held_by_waiting += item->amount;
}

static void count_out(struct group *group, const struct item *item)
{
    group->held -= item->amount;
    if (item->entry->wanted_bytes)
        group->held_by_waiting -= item->amount;
}

static void admit(struct round *round, const struct item *item)
{
    count_in(&round->all, item);
    if (item->unverified)
        count_in(&round->unverified, item);
}

static void turn_out(const struct round *round, struct census_entry *entry)
{
    entry->verdict = CENSUS_GIVES_WAY;
    entry->short_of = (uint8_t)round->resource;
}

static void give_way(struct round *round, struct item *item)
{
    count_out(&round->all, item);
    if (item->unverified)
        count_out(&round->unverified, item);
    item->amount = 0;
    if (item->state != HOLDING_NEW)
        turn_out(round, item->entry);
}

/* New connections that had to give way were counted out, so nothing else went in their place. */
static void spare_newest(struct round *round)
{
    uint64_t spared = 0;
    for (struct item *item = round->items; item < round->items + round->count; item++)
        if (item->state == HOLDING_NEW && !item->amount &&
            ++spared > allot_spared(round->resource, round->all.cap))
            turn_out(round, item->entry);
}

/* Has the group's highest holding give way, if it stands above `waiter`, which may be NULL. */
static bool cut_top(struct round *round, struct group *group, const struct item *waiter)
{
    for (; group->top > 0; group->top--) {
        struct item *item = &round->items[group->top - 1];
        if (!item->amount || item->state == HOLDING_WAITING || (group != &round->all && !item->unverified))
            continue;
        if ((waiter && item < waiter) || (round->spares_requests && item->state < HOLDING_WAITING))
            return false;
        /* One body never pushes out another of about its own size. */
        if (waiter && round->resource == RESOURCE_BUFFERS && item->height <= waiter->height + waiter->amount)
            return false;
        give_way(round, item);
        return true;
    }
    return false;
}

/* However many unverified callers there are, and however little each holds, they give way down to half. */
static bool cut_for_all(struct round *round, const struct item *waiter)
{
    if (round->unverified.held > round->unverified.cap && (!waiter || !waiter->unverified))
        return cut_top(round, &round->unverified, NULL);
    return cut_top(round, &round->all, waiter);
}

/* A request that has its connections already loses them only to somebody who needs them. */
static void trim_unverified(struct round *round)
{
    for (size_t i = round->count; i-- > 0 && round->unverified.held > round->unverified.cap;) {
        struct item *item = &round->items[i];
        const bool may_go = item->state > HOLDING_WAITING ||
                            (round->resource == RESOURCE_BUFFERS && item->state < HOLDING_WAITING);
        if (item->unverified && may_go)
            give_way(round, item);
    }
}

static void cut_to_cap(struct round *round)
{
    while (round->all.held > round->all.cap && cut_for_all(round, NULL))
        continue;
}

static void trim_all(struct round *round)
{
    round->spares_requests = true;
    cut_to_cap(round);
    round->spares_requests = false;
    for (size_t i = round->count; i-- > 0 && round->all.held > round->all.cap;) {
        struct item *item = &round->items[i];
        if (item->amount && item->state > HOLDING_WAITING && item->entry->unused)
            give_way(round, item);
    }
    cut_to_cap(round);
}

static bool has_room(const struct round *round, const struct group *group, const struct item *waiter)
{
    if (round->resource != RESOURCE_BUFFERS)
        return group->held + waiter->amount <= group->cap;
    /* If little is held but by bodies that wait, none would ever come free. */
    if (group->held - group->held_by_waiting <= group->cap / 16)
        return true;
    const bool is_small = waiter->height <= round->all.cap / SMALL_PART;
    return group->held + waiter->amount <=
           (is_small ? group->cap - group->cap / 8 : allot_claimable(group->cap));
}

static bool make_room(struct round *round, const struct item *waiter)
{
    const bool may_push =
        round->resource != RESOURCE_BUFFERS || waiter->entry->since_ms + PATIENCE_MS <= round->now_ms;
    struct group *half = &round->unverified;
    /* If the half is overfull, it is enough that the waiter adds nothing to it. */
    const uint64_t held_before = half->held;
    while (waiter->unverified && !has_room(round, half, waiter) && half->held + waiter->amount > held_before)
        if (!may_push || !cut_top(round, half, waiter))
            return false;
    while (!has_room(round, &round->all, waiter))
        if (!may_push || !cut_for_all(round, waiter))
            return false;
    return true;
}

/* A body that finds no room goes on waiting, and so do those after it. A request for a socket is refused. */
static void serve_waiters(struct round *round, struct allotment *allotment)
{
    allotment->blocks_verified = allotment->blocks_unverified = false;
    for (struct item *item = round->items; item < round->items + round->count; item++) {
        if (item->state != HOLDING_WAITING || item->entry->verdict == CENSUS_GIVES_WAY)
            continue;
        bool *blocked = item->unverified ? &allotment->blocks_unverified : &allotment->blocks_verified;
        if (!*blocked && make_room(round, item)) {
            admit(round, item);
            item->entry->verdict = CENSUS_GOES_ON;
        } else if (round->resource == RESOURCE_BUFFERS) {
            *blocked = true;
        } else {
            turn_out(round, item->entry);
        }
    }
}

/* A census costs as much as all that is held, so one must make room for many newcomers. Only the biggest
 * holders' idle connections go for that. */
static void make_headroom(struct round *round, const struct group *group)
{
    if (round->resource == RESOURCE_BUFFERS || group->held < group->cap || group->cap <= SMALL_CAP)
        return;
    const uint64_t goal = group->cap - (group->cap - SMALL_CAP) / HEADROOM_PART;
    for (size_t i = round->count; i-- > 0 && group->held > goal;) {
        struct item *item = &round->items[i];
        if (!item->amount || item->state == HOLDING_NEW || (group != &round->all && !item->unverified))
            continue;
        if (item->state < HOLDING_IDLE)
            return;
        give_way(round, item);
    }
}

/* Even while there is room. A new connection may yet show a key. An idle one is held to half of
 * max_connections, but may use a socket or a buffer that nobody else wants. */
static bool always_counts_towards_half(const struct round *round, const struct item *item)
{
    return item->state <= HOLDING_WAITING ||
           (item->state == HOLDING_IDLE && round->resource == RESOURCE_CONNECTIONS);
}

static void run_round(struct round *round, struct allotment *allotment)
{
    uint64_t demand = 0;
    for (size_t i = 0; i < round->count; i++)
        demand += round->items[i].amount;
    if (demand > allotment->cap)
        allotment->short_until_ms = round->now_ms + SHORTAGE_MS;
    round->all = (struct group){.cap = allotment->cap, .top = round->count};
    round->unverified = (struct group){.cap = allotment->cap - allotment->cap / 2, .top = round->count};
    uint64_t wanted = 0, wanted_unverified = 0;
    for (struct item *item = round->items; item < round->items + round->count; item++) {
        if (!always_counts_towards_half(round, item) && round->now_ms >= allotment->short_until_ms)
            item->unverified = false;
        if (item->state != HOLDING_WAITING) {
            admit(round, item);
            continue;
        }
        wanted += item->amount;
        wanted_unverified += item->unverified ? item->amount : 0;
    }
    const bool is_short = demand > round->all.cap || (wanted && round->resource == RESOURCE_BUFFERS) ||
                          round->unverified.held + wanted_unverified > round->unverified.cap;
    if (is_short) {
        stack_up(round);
        trim_unverified(round);
        trim_all(round);
    }
    serve_waiters(round, allotment);
    if (is_short) {
        make_headroom(round, &round->unverified);
        make_headroom(round, &round->all);
    }
    spare_newest(round);
    allotment->held = round->all.held;
    allotment->held_unverified = round->unverified.held;
}

bool allot(struct allotment allotments[RESOURCE_COUNT], struct census_entry *entries, size_t count,
           uint64_t now_ms)
{
    struct item *items = calloc(2 * count + 1, sizeof *items);
    if (!items)
        return false;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        struct round round = {.resource = resource, .items = items, .now_ms = now_ms};
        for (size_t i = 0; i < count; i++)
            add_entry(&round, &entries[i]);
        run_round(&round, &allotments[resource]);
    }
    free(items);
    return true;
}
