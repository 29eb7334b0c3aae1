#include "budgets/journal/reservations.h"

#include <stdlib.h>

#include "limiter/table.h"

struct reserved {
    struct reserved *next;
    uint64_t subject, name_id, units;
};

/* The link to the entry of a charge's budget, or the NULL that ends its bucket. */
static struct reserved **link_of(struct reservations *reservations, const struct weir_charge *charge)
{
    struct reserved **link = &reservations->buckets[charge->subject % RESERVATION_BUCKETS];
    while (*link && ((*link)->subject != charge->subject || (*link)->name_id != charge->rule->name_id))
        link = &(*link)->next;
    return link;
}

/* False without memory. */
static bool add(struct reserved **link, const struct weir_charge *charge)
{
    if (!*link && (*link = malloc(sizeof **link)))
        **link = (struct reserved){.subject = charge->subject, .name_id = charge->rule->name_id};
    if (*link)
        (*link)->units += charge->outcome.charged;
    return *link != NULL;
}

static void drop(struct reserved **link)
{
    struct reserved *reserved = *link;
    *link = reserved->next;
    free(reserved);
}

void reservations_fini(struct reservations *reservations)
{
    for (size_t at = 0; at < RESERVATION_BUCKETS; at++)
        while (reservations->buckets[at])
            drop(&reservations->buckets[at]);
    lock_fini(&reservations->lock);
}

struct weir_verdict reservations_decide(struct reservations *reservations, struct weir_limiter *limiter,
                                        const struct budget_query *query, struct weir_time now)
{
    lock_take(&reservations->lock);
    const struct weir_verdict verdict =
        table_decide(limiter, query->charges, query->count, now, query->occupant);
    for (size_t at = 0; at < query->count; at++) {
        struct weir_charge *charge = &query->charges[at];
        if (!(charge->flags & CHARGE_UNSETTLED))
            continue;
        struct reserved **link = link_of(reservations, charge);
        query->unsettled[at] = *link ? (*link)->units : 0;
        if (!verdict.allowed || !charge->outcome.charged || !add(link, charge))
            charge->flags &= ~(uint32_t)CHARGE_UNSETTLED;
    }
    lock_release(&reservations->lock);
    return verdict;
}

void reservations_settle(struct reservations *reservations, struct weir_limiter *limiter,
                         struct weir_charge *charge, uint64_t cost, struct weir_time now)
{
    lock_take(&reservations->lock);
    struct reserved **link = link_of(reservations, charge);
    assert(*link && (*link)->units >= charge->outcome.charged);
    (*link)->units -= charge->outcome.charged;
    if ((*link)->units == 0)
        drop(link);
    charge->flags &= ~(uint32_t)CHARGE_UNSETTLED;
    weir_settle(limiter, charge, cost, now);
    lock_release(&reservations->lock);
}
