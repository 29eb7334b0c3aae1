/* Counts in memory, summed by a name and a day. All zeroes is an empty table. */
#pragma once

#include "statements/row.h"

struct sum {
    struct statement_counts counts;
    uint32_t day;
    uint32_t name_len;
    char name[];
};

struct sums {
    struct buf entries;
    uint64_t *slots; /* a hash's high half, and the entry's offset plus 1; or 0 */
    size_t slot_count, count;
};

void sums_fini(struct sums *sums);

/* Empties it, and keeps the memory unless most of it was unused. */
void sums_clear(struct sums *sums);

/* Finds the entry, or adds one that has counted nothing. NULL without memory, and for a new entry once there
 * are `most`. The `tag` is any hash of the name and the day, the same each time. */
struct sum *sums_open(struct sums *sums, uint32_t tag, struct span name, uint32_t day, size_t most);

/* The first entry with this tag, which is nearly always the one that is wanted; or NULL. */
static inline struct sum *sums_guess(const struct sums *sums, uint32_t tag)
{
    const size_t mask = sums->slot_count - 1;
    for (size_t at = tag & mask; sums->slots && sums->slots[at]; at = (at + 1) & mask)
        if (sums->slots[at] >> 32 == tag)
            return (void *)(sums->entries.ptr + (uint32_t)sums->slots[at] - 1);
    return NULL;
}

/* Takes rows of one cell each from `rows`, up to any damage. False without memory. */
bool sums_add_rows(struct sums *sums, struct span *rows);

/* False without memory, and for a new entry once there are `most`. */
bool sums_add(struct sums *sums, struct span name, uint32_t day, const struct statement_counts *counts,
              size_t most);

/* Takes the entries in the order that they came, from `rest`, which begins as `entries`. NULL at the end. */
const struct sum *sums_next(struct span *rest);

/* Counts every entry of `more` in. False without memory. */
bool sums_merge(struct sums *sums, const struct sums *more);

enum sums_order { SUMS_BY_NAME, SUMS_BY_DAY /* and then by name */ };

/* Its `count` entries in order. Only sums_clear or sums_fini may follow. */
const struct sum *const *sums_sort(struct sums *sums, enum sums_order order);

static inline struct span sum_name(const struct sum *sum)
{
    return (struct span){sum->name, sum->name_len};
}

/* As memcmp, with a prefix before what it begins. */
int name_compare(struct span a, struct span b);
