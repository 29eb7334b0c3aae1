#include "gateway/reservations.h"

#include <stdlib.h>

#include "limiter/budget.h"

/* The part of a place that changes hands. */
struct turn {
    uint64_t start_ns;
    uint64_t receipt; /* its end, on the bucket's clock */
};

struct reserved_place {
    struct list link;
    struct reservation *reservation;
    struct weir_charge *charge; /* only for its own worker to use */
    const struct weir_rule *rule;
    uint64_t subject, length_ns;
    struct turn turn;
};

void reservations_init(struct reservations *reservations)
{
    pthread_mutex_init(&reservations->lock, NULL);
    for (size_t i = 0; i < RESERVATIONS_CHAINS; i++)
        list_init(&reservations->chains[i]);
}

void reservations_fini(struct reservations *reservations)
{
    pthread_mutex_destroy(&reservations->lock);
}

static struct reserved_place *place_of(struct list *link)
{
    return CONTAINER_OF(link, struct reserved_place, link);
}

static struct list *chain_of(struct reservations *reservations, const struct reserved_place *place)
{
    return &reservations->chains[place->subject % RESERVATIONS_CHAINS];
}

static bool same_bucket(const struct reserved_place *a, const struct reserved_place *b)
{
    return a->subject == b->subject && a->rule == b->rule;
}

/* Workers may come here in another order than they were decided in. */
static void take_place(struct reservations *reservations, struct reserved_place *place)
{
    struct list *const chain = chain_of(reservations, place);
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

void reservation_begin(struct reservation *reservation, struct reservations *reservations,
                       struct weir_charge *charges, size_t count, uint64_t decided_ns, uint64_t due_ns)
{
    size_t queued = 0;
    for (size_t i = 0; i < count; i++)
        queued += is_queued(&charges[i]);
    reservation->places = queued ? calloc(queued, sizeof *reservation->places) : NULL;
    for (struct weir_charge *charge = charges; reservation->places && reservation->count < queued; charge++) {
        if (!is_queued(charge))
            continue;
        const uint64_t length_ns = bucket_time_for(weir_rule_limit(charge->rule), charge->outcome.charged);
        /* The verdict has only the longest of several waits. */
        const uint64_t wait_ns = charge->outcome.reset_ns - MIN(length_ns, charge->outcome.reset_ns);
        struct reserved_place *place = &reservation->places[reservation->count++];
        *place = (struct reserved_place){
            .reservation = reservation,
            .charge = charge,
            .rule = charge->rule,
            .subject = charge->outcome.overflow ? 0 : charge->subject,
            .length_ns = length_ns,
            .turn = {queued == 1 ? due_ns : MIN(due_ns, decided_ns + wait_ns), charge->outcome.receipt},
        };
        take_place(reservations, place);
    }
}

uint64_t reservation_due(const struct reservation *reservation)
{
    uint64_t due_ns = 0;
    for (size_t i = 0; i < reservation->count; i++)
        due_ns = MAX(due_ns, reservation->places[i].turn.start_ns);
    return due_ns;
}

/* Places of one length can be swapped wherever they are, and others only if they touch. */
static bool trade(struct reserved_place *ahead, struct reserved_place *behind)
{
    const struct turn first = ahead->turn, second = behind->turn;
    if (ahead->length_ns == behind->length_ns) {
        behind->turn = first;
        ahead->turn = second;
        return true;
    }
    if (!bucket_same_moment(weir_rule_limit(ahead->rule), first.receipt + behind->length_ns, second.receipt))
        return false;
    behind->turn = (struct turn){second.start_ns - ahead->length_ns, second.receipt - ahead->length_ns};
    ahead->turn = (struct turn){first.start_ns + behind->length_ns, second.receipt};
    return true;
}

static void announce_move(struct reservation *reservation)
{
    struct reservation_watcher *watcher = reservation->watcher;
    if (list_empty(&watcher->moved))
        watcher->wake(watcher);
    if (list_empty(&reservation->moved))
        list_append(&watcher->moved, &reservation->moved);
}

static void yield_place(struct reserved_place *place, struct list *chain)
{
    size_t moved = 0;
    for (struct list *link = place->link.next; link != chain && moved < RESERVATIONS_MOST_MOVED;
         link = link->next) {
        struct reserved_place *behind = place_of(link);
        if (!same_bucket(place, behind))
            continue;
        if (!trade(place, behind))
            return;
        announce_move(behind->reservation);
        moved++;
    }
}

void reservation_yield(struct reservation *reservation, struct reservations *reservations, uint64_t now_ns)
{
    /* A turn that has passed, while a slower bucket held the request, is of no use to another. */
    for (size_t i = 0; i < reservation->count; i++)
        if (reservation->places[i].turn.start_ns >= now_ns)
            yield_place(&reservation->places[i], chain_of(reservations, &reservation->places[i]));
}

void reservation_end(struct reservation *reservation)
{
    for (size_t i = 0; i < reservation->count; i++) {
        struct reserved_place *place = &reservation->places[i];
        place->charge->outcome.receipt = place->turn.receipt;
        list_remove(&place->link);
    }
    list_remove(&reservation->moved);
    free(reservation->places);
}
