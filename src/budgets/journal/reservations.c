#include "budgets/journal/reservations.h"

#include <stdlib.h>

#include "limiter/outcome.h"
#include "limiter/table.h"

enum { FEWEST_BUCKETS = 64 };

struct reserved {
    struct reserved *next;
    uint64_t subject, name_id, units;
};

/* The link to the entry of a charge's budget, or the NULL that ends its bucket. There must be buckets. */
static struct reserved **link_of(struct reservations *reservations, const struct weir_charge *charge)
{
    struct reserved **link = &reservations->buckets[charge->subject % reservations->bucket_count];
    while (*link && ((*link)->subject != charge->subject || (*link)->name_id != charge->rule->name_id))
        link = &(*link)->next;
    return link;
}

static uint64_t units_of(struct reservations *reservations, const struct weir_charge *charge)
{
    const struct reserved *reserved = reservations->count ? *link_of(reservations, charge) : NULL;
    return reserved ? reserved->units : 0;
}

/* Without memory, the chains only get longer. */
static void grow(struct reservations *reservations)
{
    const size_t count = MAX(2 * reservations->bucket_count, FEWEST_BUCKETS);
    struct reserved **buckets = (struct reserved **)calloc(count, sizeof *buckets);
    if (!buckets)
        return;
    for (size_t at = 0; at < reservations->bucket_count; at++) {
        for (struct reserved *reserved; (reserved = reservations->buckets[at]);) {
            reservations->buckets[at] = reserved->next;
            reserved->next = buckets[reserved->subject % count];
            buckets[reserved->subject % count] = reserved;
        }
    }
    free((void *)reservations->buckets);
    reservations->buckets = buckets;
    reservations->bucket_count = count;
}

/* False without memory. */
static bool add(struct reservations *reservations, const struct weir_charge *charge)
{
    if (reservations->count >= reservations->bucket_count)
        grow(reservations);
    if (!reservations->bucket_count)
        return false;
    struct reserved **link = link_of(reservations, charge);
    if (!*link && (*link = malloc(sizeof **link))) {
        **link = (struct reserved){.subject = charge->subject, .name_id = charge->rule->name_id};
        reservations->count++;
    }
    if (*link)
        (*link)->units += charge->outcome.charged;
    return *link != NULL;
}

static void drop(struct reservations *reservations, struct reserved **link)
{
    struct reserved *reserved = *link;
    *link = reserved->next;
    free(reserved);
    reservations->count--;
}

void reservations_fini(struct reservations *reservations)
{
    for (size_t at = 0; at < reservations->bucket_count; at++)
        while (reservations->buckets[at])
            drop(reservations, &reservations->buckets[at]);
    free((void *)reservations->buckets);
    lock_fini(&reservations->lock);
}

/* The table bans as it decides, so this reads the budget beforehand. */
static void judge_blame(struct weir_limiter *limiter, struct weir_charge *charge, uint64_t unsettled,
                        struct weir_time now)
{
    charge->flags &= ~(uint32_t)CHARGE_BLAMELESS;
    if (!unsettled || !charge->rule->ban)
        return;
    struct weir_charge reading = {charge->rule, charge->subject, .flags = charge->flags};
    weir_decide(limiter, &reading, 1, now);
    if (fits_once_settled(charge->cost, reading.outcome.remaining, unsettled))
        charge->flags |= CHARGE_BLAMELESS;
}

struct weir_verdict reservations_decide(struct reservations *reservations, struct weir_limiter *limiter,
                                        const struct budget_query *query, struct weir_time now)
{
    uint32_t reserving = 0;
    lock_take(&reservations->lock);
    for (size_t at = 0; at < query->count; at++) {
        if (query->charges[at].flags & CHARGE_UNSETTLED) {
            reserving |= UINT32_C(1) << at;
            query->unsettled[at] = units_of(reservations, &query->charges[at]);
            judge_blame(limiter, &query->charges[at], query->unsettled[at], now);
        }
    }
    const struct weir_verdict verdict =
        table_decide(limiter, query->charges, query->count, now, query->occupant);
    EACH_BIT (at, reserving) {
        struct weir_charge *charge = &query->charges[at];
        if (!verdict.allowed || !charge->outcome.charged || !add(reservations, charge))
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
        drop(reservations, link);
    charge->flags &= ~(uint32_t)CHARGE_UNSETTLED;
    weir_settle(limiter, charge, cost, now);
    lock_release(&reservations->lock);
}
