/* Overflow budgets: where the subjects that the table has no room for are counted.
 *
 * Each shard has a few overflow subjects, and a subject's number chooses one. They are ordinary entries, so
 * they are locked, swept and saved as any other. An overflow budget holds the sum of what its subjects have
 * spent, which is never less than what one of them has. A subject with no budget of its own is decided by
 * that sum, and its own budget starts from a copy of it. So a limit may refuse early, but is not passed.
 *
 * Verified callers' charges have a set of overflow subjects to themselves, which no crowd of strangers can
 * spend. The price is that a subject with charges of both sorts, such as an address, may spend once in each.
 *
 * The functions need the lock of the subject's shard. */
#pragma once

#include "limiter/table.h"

/* Whether it is worth asking about a subject's overflow budgets. */
static inline bool overflow_is_in_use(const struct weir_limiter *table, uint64_t subject)
{
    return table->shards[shard_index(subject)].overflow_entries != 0;
}

/* The entry that a subject overflows to, or NULL. Verified charges share none with the others. */
struct entry *overflow_find(struct weir_limiter *table, uint64_t subject, bool verified);

/* Copies the overflow budget of a charge, under the charge's rule and advanced. False if it is unspent, and
 * `copy` is then unspent too. */
bool overflow_read(struct weir_limiter *table, const struct weir_charge *charge, struct weir_time now,
                   struct budget *copy);

/* Readies that budget for overflow_charge, which may move other entries. False if it cannot take the charge.
 * Its entry then counts against the share of `occupant`, so that no one caller can spend them all. */
bool overflow_prepare(struct weir_limiter *table, const struct weir_charge *charge, uint32_t occupant,
                      struct weir_time now);

/* These are rule_charge and budget_refund. The second uses the outcome's receipt. */
uint64_t overflow_charge(struct weir_limiter *table, const struct weir_charge *charge, uint64_t units,
                         struct weir_time now);
void overflow_refund(struct weir_limiter *table, const struct weir_charge *charge, uint64_t units,
                     struct weir_time now);

/* For a reset, which must not refill the other subjects of an overflow budget: excuses this one from its
 * overflow budgets until what they hold now has expired. Until then it always has room for its own. */
void overflow_excuse(struct weir_limiter *table, uint64_t subject, struct weir_time now);
bool overflow_is_excused(struct weir_limiter *table, uint64_t subject);
