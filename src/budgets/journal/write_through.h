/* Which changes are saved at once, by the worker that made them, so that `kill -9` cannot undo them.
 *
 * Always: a ban, and every charge to a small limit, which is one of at most 100 in a minute or more.
 *
 * From a ration, since a caller can cause them without end: failed authentication; a refusal that counts
 * towards a ban after at most 100; and, for a larger limit of a minute or more, each further eighth of it
 * that is spent, and every charge until the gateway has lived through two ordinary saves, which one in a
 * crash loop never does. */
#pragma once

#include <stdatomic.h>

#include "budgets/journal/journal.h"

struct write_through {
    struct journal *journal;
    _Atomic int ration;
    atomic_bool is_new;     /* the gateway has not lived through two ordinary saves */
    uint64_t first_tick_ns; /* write_through_tick's own */
};

void write_through_init(struct write_through *policy, struct journal *journal);

/* For one thread to call ten times a second. */
void write_through_tick(struct write_through *policy, uint64_t steady_ns);

/* After weir_decide. */
void write_through_decided(struct write_through *policy, const struct weir_charge *charges, size_t count);

/* After a weir_settle that changed a charge, which had `held` units. */
void write_through_settled(struct write_through *policy, const struct weir_charge *charge, uint64_t held);
