#include "gateway/waitlist.h"

#include <stdlib.h>

#include "base/hash.h"
#include "limiter/budget.h"
#include "limiter/outcome.h"

/* The part of a place that changes hands. */
struct turn {
    uint64_t start_ns;
    uint64_t receipt; /* its end, on the bucket's clock */
};

/* What one tenant has waiting at one bucket. It lasts as long as any of those places. */
struct share {
    struct list link;
    uint64_t id;
    size_t places;
    uint64_t units;
    uint64_t last_rank;
    unsigned fills; /* times that it has taken the queue's last free place, or had to give one up */
};

struct waitlist_place {
    struct list link;
    struct waitlist_entry *entry;
    struct weir_charge *charge; /* only for its own worker to change */
    const struct weir_rule *rule;
    struct share *share; /* NULL once it is displaced */
    uint64_t subject, length_ns, rank;
    struct turn turn;
};

void waitlist_init(struct waitlist *waitlist)
{
    lock_init(&waitlist->lock, LOCK_QUEUES);
    for (size_t i = 0; i < WAITLIST_CHAINS; i++) {
        list_init(&waitlist->chains[i]);
        list_init(&waitlist->shares[i]);
        waitlist->served[i] = 0;
    }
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

/* Shares */

static uint64_t share_id(const struct weir_rule *rule, uint64_t subject, uint64_t tenant)
{
    const uint64_t bucket[] = {(uintptr_t)rule, subject};
    return hash_span((struct span){(const char *)bucket, sizeof bucket}, tenant);
}

static struct share *share_find(struct waitlist *waitlist, uint64_t id)
{
    LIST_EACH (link, &waitlist->shares[id % WAITLIST_CHAINS])
        if (CONTAINER_OF(link, struct share, link)->id == id)
            return CONTAINER_OF(link, struct share, link);
    return NULL;
}

/* False without memory. */
static bool join_share(struct waitlist_place *place)
{
    struct waitlist *waitlist = place->entry->watcher->waitlist;
    const uint64_t id = share_id(place->rule, place->subject, place->entry->tenant);
    struct share *share = share_find(waitlist, id);
    if (!share) {
        share = calloc(1, sizeof *share);
        if (!share)
            return false;
        share->id = id;
        list_append(&waitlist->shares[id % WAITLIST_CHAINS], &share->link);
    }
    share->places++;
    share->units += place->charge->outcome.charged;
    share->fills += place->charge->outcome.remaining < place->charge->outcome.charged;
    place->share = share;
    return true;
}

static void leave_place(struct waitlist_place *place)
{
    struct share *share = place->share;
    assert(share->places > 0);
    list_remove(&place->link);
    place->share = NULL;
    share->units -= place->charge->outcome.charged;
    if (share->last_rank == place->rank)
        share->last_rank -= place->length_ns;
    if (--share->places == 0) {
        list_remove(&share->link);
        free(share);
    }
}

uint64_t waitlist_crowding(struct waitlist *waitlist, uint64_t tenant, const struct weir_charge *charge)
{
    LOCK_ASSERT_HELD(&waitlist->lock);
    const struct share *share = share_find(waitlist, share_id(charge->rule, charge->subject, tenant));
    return share && share->fills > 1 ? share->units : 0; /* one burst may fill a queue */
}

/* Joining */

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

/* The rank of the first place of its bucket that is still to come; the time, if there is no other. */
static uint64_t first_rank(const struct waitlist_place *place, uint64_t now_ns)
{
    LIST_EACH (link, chain_of(place))
        if (link != &place->link && same_bucket(place_of(link), place) &&
            place_of(link)->turn.start_ns > now_ns)
            return place_of(link)->rank;
    return now_ns;
}

/* The nearest place of the same bucket, or NULL. */
static struct waitlist_place *neighbour(const struct waitlist_place *place, bool behind)
{
    for (struct list *link = behind ? place->link.next : place->link.prev; link != chain_of(place);
         link = behind ? link->next : link->prev)
        if (same_bucket(place, place_of(link)))
            return place_of(link);
    return NULL;
}

/* Swaps two neighbours if their ranks are out of order. Either may be NULL. */
static bool put_in_order(struct waitlist_place *ahead, struct waitlist_place *behind, uint64_t now_ns)
{
    if (!ahead || !behind || ahead->rank <= behind->rank || ahead->turn.start_ns <= now_ns ||
        !trade(ahead, behind))
        return false;
    list_remove(&behind->link);
    list_append(&ahead->link, &behind->link);
    announce_move(ahead->entry);
    announce_move(behind->entry);
    return true;
}

static void move_to_fair_place(struct waitlist_place *place, uint64_t now_ns)
{
    struct share *share = place->share;
    place->rank = MAX(first_rank(place, now_ns), share->last_rank) + place->length_ns;
    if (share->places == 1)
        place->rank--; /* a tenant's first goes before another's second */
    share->last_rank = place->rank;

    size_t moved = 0;
    while (moved < WAITLIST_MOST_MOVED && put_in_order(neighbour(place, false), place, now_ns))
        moved++;
    /* Another worker may have brought a later decision here first. */
    while (moved < WAITLIST_MOST_MOVED && put_in_order(place, neighbour(place, true), now_ns))
        moved++;
}

static bool is_queued(const struct weir_charge *charge)
{
    return weir_rule_limit(charge->rule)->kind == WEIR_LEAKY_BUCKET && charge->outcome.charged &&
           !(charge->flags & WEIR_SHADOW);
}

/* False without memory. */
static bool make_places(struct waitlist_entry *entry, struct weir_charge *charges, size_t queued,
                        uint64_t decided_ns, uint64_t due_ns)
{
    entry->places = calloc(queued, sizeof *entry->places);
    for (struct weir_charge *charge = charges; entry->places && entry->count < queued; charge++) {
        if (!is_queued(charge))
            continue;
        const uint64_t length_ns = bucket_time_for(weir_rule_limit(charge->rule), charge->outcome.charged);
        /* The verdict has only the longest of several waits. */
        const uint64_t wait_ns = charge->outcome.reset_ns - MIN(length_ns, charge->outcome.reset_ns);
        struct waitlist_place *place = &entry->places[entry->count];
        *place = (struct waitlist_place){
            .entry = entry,
            .charge = charge,
            .rule = charge->rule,
            .subject = charge->subject,
            .length_ns = length_ns,
            .turn = {queued == 1 ? due_ns : MIN(due_ns, decided_ns + wait_ns), charge->outcome.receipt},
        };
        if (!join_share(place))
            return false;
        take_place(place);
        entry->count++;
    }
    return entry->places != NULL;
}

void waitlist_add(struct waitlist_entry *entry, struct weir_charge *charges, size_t count,
                  uint64_t decided_ns, uint64_t due_ns)
{
    LOCK_ASSERT_HELD(&entry->watcher->waitlist->lock);
    size_t queued = 0;
    for (size_t i = 0; i < count; i++)
        queued += is_queued(&charges[i]);
    if (queued && !make_places(entry, charges, queued, decided_ns, due_ns))
        waitlist_remove(entry);
    for (size_t i = 0; i < entry->count; i++)
        move_to_fair_place(&entry->places[i], decided_ns);
}

uint64_t waitlist_due(const struct waitlist_entry *entry)
{
    LOCK_ASSERT_HELD(&entry->watcher->waitlist->lock);
    uint64_t due_ns = 0;
    for (size_t i = 0; i < entry->count; i++)
        due_ns = MAX(due_ns, entry->places[i].turn.start_ns);
    return due_ns;
}

/* Leaving */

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
        if (entry->places[i].share && entry->places[i].turn.start_ns >= now_ns)
            yield_place(&entry->places[i]);
}

void waitlist_serve(const struct waitlist_entry *entry)
{
    struct waitlist *waitlist = entry->watcher->waitlist;
    LOCK_ASSERT_HELD(&waitlist->lock);
    assert(!entry->displaced);
    for (size_t i = 0; i < entry->count; i++)
        waitlist->served[entry->places[i].subject % WAITLIST_CHAINS] = entry->places[i].share->id;
}

void waitlist_remove(struct waitlist_entry *entry)
{
    LOCK_ASSERT_HELD(&entry->watcher->waitlist->lock);
    for (size_t i = 0; i < entry->count; i++) {
        struct waitlist_place *place = &entry->places[i];
        place->charge->outcome.receipt = place->turn.receipt;
        if (place->share)
            leave_place(place);
        else
            place->charge->outcome.charged = 0; /* whoever took the place has refunded it */
    }
    list_remove(&entry->moved);
    free(entry->places);
    entry->places = NULL;
    entry->count = 0;
}

/* A full queue */

/* A tenant with no place may take one from any that has another, or that has just had a turn. Past its first,
 * it takes only from one that is left with no less than itself. */
static bool gives_way(struct waitlist *waitlist, const struct waitlist_place *place,
                      const struct waitlist_claim *claim)
{
    const uint64_t id = share_id(place->rule, place->subject, claim->tenant);
    const struct share *claimant = share_find(waitlist, id), *holder = place->share;
    if (claimant)
        return holder->units - place->charge->outcome.charged >= claimant->units + claim->charge->cost;
    return holder->places > 1 || waitlist->served[place->subject % WAITLIST_CHAINS] == holder->id;
}

/* Finds the last place that has to give way. A bucket takes back only its last place, so that must be known:
 * it may be another gateway's, or one that another worker has been given and has yet to list. */
static enum claim_result find_displaced(struct waitlist *waitlist, const struct waitlist_claim *claim,
                                        uint64_t queue_end_ns, struct waitlist_place **found)
{
    const struct waitlist_place wanted = {.rule = claim->charge->rule, .subject = claim->charge->subject};
    struct list *const chain = &waitlist->chains[wanted.subject % WAITLIST_CHAINS];
    size_t seen = 0;
    bool knows_last = false;
    for (struct list *link = chain->prev; link != chain && seen < WAITLIST_MOST_PASSED_OVER;
         link = link->prev) {
        struct waitlist_place *place = place_of(link);
        if (!same_bucket(place, &wanted))
            continue;
        if (place->turn.start_ns <= claim->decided_ns)
            break;
        if (seen++ == 0)
            knows_last = bucket_same_receipt(weir_rule_limit(place->rule),
                                             place->turn.start_ns + place->length_ns, queue_end_ns);
        if (gives_way(waitlist, place, claim)) {
            *found = place;
            return knows_last ? CLAIM_GRANTED : CLAIM_BLOCKED;
        }
    }
    return CLAIM_REFUSED;
}

enum claim_result waitlist_make_room(struct waitlist *waitlist, struct waitlist_claim *claim)
{
    LOCK_ASSERT_HELD(&waitlist->lock);
    const struct weir_outcome *outcome = &claim->charge->outcome;
    uint64_t freed_ns = 0;
    enum claim_result result = CLAIM_REFUSED;
    for (size_t count = 0; count < WAITLIST_MOST_MOVED && freed_ns < outcome->wait_ns; count++) {
        struct waitlist_place *place;
        result = find_displaced(waitlist, claim, claim->decided_ns + outcome->reset_ns - freed_ns, &place);
        if (result != CLAIM_GRANTED)
            break;
        yield_place(place);
        struct weir_charge displaced = *place->charge;
        displaced.outcome.receipt = place->turn.receipt;
        claim->refund(claim, &displaced);
        freed_ns += place->length_ns;
        place->share->fills++;
        leave_place(place);
        place->entry->displaced = true;
        announce_move(place->entry);
    }
    return freed_ns > 0 ? CLAIM_GRANTED : result;
}
