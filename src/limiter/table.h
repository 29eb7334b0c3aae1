/* The table of subjects, shared by all threads.
 *
 * A subject's top bits choose one of WEIR_PARTS shards, each with its own lock and its own array. An array is
 * open-addressed and kept in order of subject, so a search ends at the first larger one even when the array
 * is 85% full, and growing it is one pass in order. Shards are many and grow by a seventh, which keeps both
 * the longest pause and the unused room small.
 *
 * After an array's entries come their occupants, in the same order: whose request made each. Only saving an
 * entry or changing its size looks at them. */
#pragma once

#include "base/lock.h"
#include "limiter/entry.h"
#include "limiter/occupancy.h"
#include "limiter/outcome.h"
#include "limiter/total.h"

enum { SHARD_BITS = 9, RANGE_BITS = 10, SHARD_RANGES = 1 << RANGE_BITS };

_Static_assert(1 << SHARD_BITS == WEIR_PARTS, "a part is a shard");

/* The number of an overflow subject (see overflow.h) is, from the top: its shard, its place there, a bit that
 * is set if it is for verified subjects, a tag, and one less than how many places its shard has. It is
 * stored.
 */
enum { OVERFLOW_MOST_SUBJECTS = 1 << 12, OVERFLOW_TAG_BITS = 30, OVERFLOW_TAG = 0x2b5d93c7 };

/* Overflow subjects of each of the two sorts are given this part of the memory cap. */
enum { OVERFLOW_DIVISOR = 8 };

static inline bool subject_is_overflow(uint64_t subject)
{
    return subject / OVERFLOW_MOST_SUBJECTS % (1 << OVERFLOW_TAG_BITS) == OVERFLOW_TAG;
}

struct shard {
    _Alignas(64) struct lock lock;
    /* Written under the lock. Atomic only because weir_prefetch reads them without it. */
    struct entry *_Atomic entries;
    _Atomic uint32_t homes;     /* positions that a search can start from; the rest of the array is overrun */
    uint32_t capacity;          /* the last entry is always free */
    uint64_t steady_ns;         /* the latest time seen */
    uint32_t overflow_entries;  /* how many of its entries are those of overflow subjects */
    uint32_t overflow_subjects; /* of each sort, while there are such entries */

    uint32_t count;
    bool at_cap; /* the cap kept it from growing when it last tried */
    uint64_t swept_ns;
    uint64_t changed[SHARD_RANGES / 64]; /* the ranges of subjects that hold a changed entry */
};

struct weir_limiter {
    _Atomic uint64_t seed; /* changes only when a gateway joins a fleet that has its own */
    bool tracks_changes;
    _Alignas(64) struct memory_cap memory;
    _Atomic uint64_t overflows, bans;
    _Atomic uint32_t next_to_expire;
    _Alignas(64) _Atomic uint64_t wall_ns; /* the latest seen, in whole milliseconds */
    struct shard shards[WEIR_PARTS];
    struct rules rules;
    struct occupancy occupancy;
};

/* As weir_decide, but the subjects that it adds count against the share of `occupant`. */
struct weir_verdict table_decide(struct weir_limiter *table, struct weir_charge *charges, size_t count,
                                 struct weir_time now, uint32_t occupant);

static inline size_t shard_index(uint64_t subject)
{
    return subject >> (64 - SHARD_BITS);
}

static inline size_t shard_position(uint64_t subject, uint32_t homes)
{
    return (subject << SHARD_BITS >> 32) * homes >> 32;
}

static inline struct entry *shard_entries(const struct shard *shard)
{
    return atomic_load_explicit(&shard->entries, memory_order_relaxed);
}

static inline size_t shard_home(const struct shard *shard, uint64_t subject)
{
    return shard_position(subject, atomic_load_explicit(&shard->homes, memory_order_relaxed));
}

/* Where `subject` is or belongs, in a shard that has an array. */
static inline struct entry *shard_seek(const struct shard *shard, uint64_t subject)
{
    struct entry *entry = shard_entries(shard) + shard_home(shard, subject);
    while (entry->subject && entry->subject < subject)
        entry++;
    return entry;
}

/* Before a charge whose rule has a total is decided: reads that, and first opens it if need be. */
struct total_reading table_read_total(struct weir_limiter *table, const struct weir_charge *charge,
                                      struct weir_time now, uint32_t occupant);

/* Locks a shard, and moves `now` on to the latest times that have been seen. */
struct shard *table_lock(struct weir_limiter *table, size_t index, struct weir_time *now);

/* The later of `wall_ns` and any passed before: calendar windows never move backwards. */
uint64_t table_wall(struct weir_limiter *table, uint64_t wall_ns);

/* For a wall clock that is set from `from_ns` to `to_ns`: what is spent in the fixed windows that were open
 * becomes spent in those that hold the new time. This alone takes table_wall back. */
void table_move_windows(struct weir_limiter *table, uint64_t from_ns, uint64_t to_ns);

/* The functions below need the lock of the shard that they touch, once the table is shared. */

static inline struct entry *table_find(struct weir_limiter *table, uint64_t subject)
{
    const struct shard *shard = &table->shards[shard_index(subject)];
    struct entry *entry = shard_entries(shard) ? shard_seek(shard, subject) : NULL;
    return entry && entry->subject == subject && subject ? entry : NULL;
}

uint32_t table_occupant(const struct weir_limiter *table, const struct entry *entry);

/* Tells the occupant's count that an entry, which had entry_bytes of `from_bytes`, may have changed in size.
 */
void table_reweigh(struct weir_limiter *table, struct entry *entry, size_t from_bytes);

/* Counts an entry against another occupant's share, whether or not that has room. */
void table_hand_over(struct weir_limiter *table, struct entry *entry, uint32_t occupant);

/* For any entry but that of an overflow subject, for which it keeps room. */
enum room table_room(const struct weir_limiter *table, uint32_t occupant, bool favoured);

/* As table_sweep, unless that was done in the last second. True if it swept. */
bool table_sweep_if_due(struct weir_limiter *table, struct shard *shard, struct weir_time now);

/* Makes sure that one more subject fits in a shard, by freeing idle budgets or else by growing. */
bool table_make_room(struct weir_limiter *table, struct shard *shard, struct weir_time now, bool forced);

/* Grows a shard to hold `count` subjects, whatever the cap. */
bool table_reserve(struct weir_limiter *table, struct shard *shard, size_t count);

/* Finds or adds a subject, which may move others but frees none. NULL without room. */
struct entry *table_insert(struct weir_limiter *table, uint64_t subject, uint32_t occupant, bool forced);

/* Frees a shard's idle budgets, and shrinks it if that leaves it mostly empty. */
void table_sweep(struct weir_limiter *table, struct shard *shard, struct weir_time now);

void table_free_shard(struct weir_limiter *table, struct shard *shard);

/* Notes that an entry needs saving. `undone` if the change gave something back. */
static inline void table_touch(struct weir_limiter *table, struct entry *entry, bool undone)
{
    LOCK_ASSERT_HELD(&table->shards[shard_index(entry->subject)].lock);
    if (!table->tracks_changes)
        return;
    if (!entry->slots[0].changed) {
        const size_t range = entry->subject << SHARD_BITS >> (64 - RANGE_BITS);
        table->shards[shard_index(entry->subject)].changed[range / 64] |= UINT64_C(1) << range % 64;
        entry->slots[0].changed = true;
    }
    if (undone)
        entry->slots[0].undone = true;
}
