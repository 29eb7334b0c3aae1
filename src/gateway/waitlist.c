#include "gateway/waitlist.h"

#include <stdlib.h>

#include "limiter/budget.h"

/* The part of a place that changes hands. */
struct turn {
    uint64_t start_ns;
    uint64_t receipt; /* its end, on the bucket's clock */
};

struct waitlist_place {
    struct list link;
    struct waitlist_entry *entry;
    struct weir_charge *charge; /* only for its own worker to use */
    const struct weir_rule *rule;
    uint64_t subject, length_ns;
    struct turn turn;
};

void waitlist_init(struct waitlist *waitlist)
{
    lock_init(&waitlist->lock, LOCK_QUEUES);
    for (size_t i = 0; i < WAITLIST_CHAINS; i++)
        list_init(&waitlist->chains[i]);
}

void waitlist_fini(struct waitlist *waitlist)
{
    lock_fini(&waitlist->lock);
}

static struct waitlist_place *place_of(struct list *link)
{
    return CONTAINER_OF(link, struct waitlist_place, link);
}

static struct list *chain_of(const struct waitlist_place *place)
{
    return &place->entry->watcher->waitlist->chains[place->subject % WAITLIST_CHAINS];
}

static bool same_bucket(const struct waitlist_place *a, const struct waitlist_place *b)
{
    return a->subject == b->subject && a->rule == b->rule;
}

/* Workers may come here in another order than they were decided in. */
static void take_place(struct waitlist_place *place)
{
    struct list *const chain = chain_of(place);
    struct list *next = chain;
    for (struct list *link = chain->prev; link != chain; link = link->prev) {
        if (!same_bucket(place_of(link), place))
            continue;
        if (place_of(link)->turn.start_ns <= place->turn.start_ns)
            break;
        next = link;
    }
    list_append(next, &place->link);
}

static bool is_queued(const struct weir_charge *charge)
{
    return weir_rule_limit(charge->rule)->kind == WEIR_LEAKY_BUCKET && charge->outcome.charged &&
           !(charge->flags & WEIR_SHADOW);
}

void waitlist_add(struct waitlist_entry *entry, struct weir_charge *charges, size_t count,
                  uint64_t decided_ns, uint64_t due_ns)
{
    LOCK_ASSERT_HELD(&entry->watcher->waitlist->lock);
    size_t queued = 0;
    for (size_t i = 0; i < count; i++)
        queued += is_queued(&charges[i]);
    entry->places = queued ? calloc(queued, sizeof *entry->places) : NULL;
    for (struct weir_charge *charge = charges; entry->places && entry->count < queued; charge++) {
        if (!is_queued(charge))
            continue;
        const uint64_t length_ns = bucket_time_for(weir_rule_limit(charge->rule), charge->outcome.charged);
        /* The verdict has only the longest of several waits. */
        const uint64_t wait_ns = charge->outcome.reset_ns - MIN(length_ns, charge->outcome.reset_ns);
        struct waitlist_place *place = &entry->places[entry->count++];
        *place = (struct waitlist_place){
            .entry = entry,
            .charge = charge,
            .rule = charge->rule,
            .subject = charge->outcome.overflow ? 0 : charge->subject,
            .length_ns = length_ns,
            .turn = {queued == 1 ? due_ns : MIN(due_ns, decided_ns + wait_ns), charge->outcome.receipt},
        };
        take_place(place);
    }
}

uint64_t waitlist_due(const struct waitlist_entry *entry)
{
    LOCK_ASSERT_HELD(&entry->watcher->waitlist->lock);
    uint64_t due_ns = 0;
    for (size_t i = 0; i < entry->count; i++)
        due_ns = MAX(due_ns, entry->places[i].turn.start_ns);
    return due_ns;
}

/* Places of one length can be swapped wherever they are, and others only if they touch. */
static bool trade(struct waitlist_place *ahead, struct waitlist_place *behind)
{
    const struct turn first = ahead->turn, second = behind->turn;
    if (ahead->length_ns == behind->length_ns) {
        behind->turn = first;
        ahead->turn = second;
        return true;
    }
    if (!bucket_same_receipt(weir_rule_limit(ahead->rule), first.receipt + behind->length_ns, second.receipt))
        return false;
    behind->turn = (struct turn){second.start_ns - ahead->length_ns, second.receipt - ahead->length_ns};
    ahead->turn = (struct turn){first.start_ns + behind->length_ns, second.receipt};
    return true;
}

static void announce_move(struct waitlist_entry *entry)
{
    struct waitlist_watcher *watcher = entry->watcher;
    if (list_empty(&watcher->moved))
        uv_async_send(&watcher->wake);
    if (list_empty(&entry->moved))
        list_append(&watcher->moved, &entry->moved);
}

static void yield_place(struct waitlist_place *place)
{
    struct list *const chain = chain_of(place);
    size_t moved = 0;
    for (struct list *link = place->link.next; link != chain && moved < WAITLIST_MOST_MOVED;
         link = link->next) {
        struct waitlist_place *behind = place_of(link);
        if (!same_bucket(place, behind))
            continue;
        if (!trade(place, behind))
            return;
        announce_move(behind->entry);
        moved++;
    }
}

void waitlist_yield(struct waitlist_entry *entry, uint64_t now_ns)
{
    LOCK_ASSERT_HELD(&entry->watcher->waitlist->lock);
    /* A turn that has passed, while a slower bucket held the request, is of no use to another. */
    for (size_t i = 0; i < entry->count; i++)
        if (entry->places[i].turn.start_ns >= now_ns)
            yield_place(&entry->places[i]);
}

void waitlist_remove(struct waitlist_entry *entry)
{
    LOCK_ASSERT_HELD(&entry->watcher->waitlist->lock);
    for (size_t i = 0; i < entry->count; i++) {
        struct waitlist_place *place = &entry->places[i];
        place->charge->outcome.receipt = place->turn.receipt;
        list_remove(&place->link);
    }
    list_remove(&entry->moved);
    free(entry->places);
}
