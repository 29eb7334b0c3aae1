#include "limiter/table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/macros.h"

enum {
    FULLEST_PERCENT = 85,
    GROWN_PERCENT = 75,
    EMPTIEST_PERCENT = 25,
    FEWEST_HOMES = 4,
    PAGE = 4096,
    PLACE_BYTES = sizeof(struct entry) + sizeof(uint32_t), /* with its occupant */
};

uint64_t table_wall(struct weir_limiter *table, uint64_t wall_ns)
{
    /* Whole milliseconds, so that threads seldom write here. Windows end on them, so nothing is lost. */
    const uint64_t whole_ns = wall_ns - wall_ns % NS_PER_MS;
    uint64_t seen_ns = atomic_load_explicit(&table->wall_ns, memory_order_relaxed);
    while (seen_ns < whole_ns && !atomic_compare_exchange_weak(&table->wall_ns, &seen_ns, whole_ns))
        continue;
    return MAX(wall_ns, seen_ns);
}

struct shard *table_lock(struct weir_limiter *table, size_t index, struct weir_time *now)
{
    struct shard *shard = &table->shards[index];
    lock_take(&shard->lock);
    now->steady_ns = shard->steady_ns = MAX(shard->steady_ns, now->steady_ns);
    now->wall_ns = table_wall(table, now->wall_ns);
    return shard;
}

static void move_windows(struct weir_limiter *table, struct entry *entry, uint64_t from_ns, uint64_t to_ns)
{
    EACH_SLOT (slot, entry) {
        const struct weir_rule *rule = table->rules.by_id[slot->rule];
        if (rule->limit.kind != WEIR_FIXED_WINDOW)
            continue;
        struct budget scratch;
        struct budget *budget = slot_open(slot, &scratch);
        if (budget->at_ns <= MIN(from_ns, to_ns))
            continue;
        budget->at_ns = calendar_move(&rule->limit, budget->at_ns, from_ns, to_ns);
        slot_close(slot, budget);
        table_touch(table, entry, true);
    }
}

void table_move_windows(struct weir_limiter *table, uint64_t from_ns, uint64_t to_ns)
{
    table->wall_ns = MIN(from_ns, to_ns);
    for (size_t index = 0; index < WEIR_PARTS; index++) {
        struct shard *shard = table_lock(table, index, &(struct weir_time){0});
        for (size_t i = 0; i < shard->capacity; i++)
            move_windows(table, shard_entries(shard) + i, from_ns, to_ns);
        lock_release(&shard->lock);
    }
}

/* Large arrays are mapped, since malloc would keep the ones that were outgrown. */
static bool is_mapped(size_t capacity)
{
    return capacity * PLACE_BYTES > 2 * (size_t)PAGE;
}

static size_t array_size(size_t capacity)
{
    const size_t size = capacity * PLACE_BYTES;
    return is_mapped(capacity) ? divide_up(size, PAGE) * PAGE : size;
}

static struct entry *array_new(size_t capacity)
{
    if (!is_mapped(capacity))
        return calloc(capacity, PLACE_BYTES);
    void *array = mmap(NULL, array_size(capacity), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return array == MAP_FAILED ? NULL : array;
}

static void array_free(struct entry *array, size_t capacity)
{
    if (is_mapped(capacity))
        munmap(array, array_size(capacity));
    else
        free(array);
}

static uint32_t *array_occupants(struct entry *array, size_t capacity)
{
    return (uint32_t *)(array + capacity);
}

static uint32_t *occupant_at(const struct shard *shard, const struct entry *entry)
{
    return array_occupants(shard_entries(shard), shard->capacity) + (entry - shard_entries(shard));
}

uint32_t table_occupant(const struct weir_limiter *table, const struct entry *entry)
{
    return *occupant_at(&table->shards[shard_index(entry->subject)], entry);
}

void table_reweigh(struct weir_limiter *table, struct entry *entry, size_t from_bytes)
{
    occupancy_change(&table->occupancy, table_occupant(table, entry), from_bytes, entry_bytes(entry));
}

void table_hand_over(struct weir_limiter *table, struct entry *entry, uint32_t occupant)
{
    uint32_t *its_occupant = occupant_at(&table->shards[shard_index(entry->subject)], entry);
    occupancy_change(&table->occupancy, *its_occupant, entry_bytes(entry), 0);
    occupancy_change(&table->occupancy, occupant, 0, entry_bytes(entry));
    *its_occupant = occupant;
}

enum room table_room(const struct weir_limiter *table, uint32_t occupant, bool favoured)
{
    const size_t most = table->memory.most, used = table->memory.used, kept = most / OVERFLOW_DIVISOR;
    if (!occupant)
        return most && used >= most - kept ? ROOM_FULL : ROOM_FREE;
    if (occupant & OCCUPANT_VERIFIED)
        return occupancy_room(&table->occupancy, occupant, favoured, used, most - kept);
    /* Their overflow budgets come out of their own half. */
    return occupancy_room(&table->occupancy, occupant, favoured, used - MIN(used, kept), most - 2 * kept);
}

/* Copies a shard's entries to `to`, unless that is NULL. Returns the position after the last. */
static size_t lay_out(const struct shard *shard, struct entry *to, size_t capacity, uint32_t homes)
{
    const struct entry *from = shard_entries(shard);
    size_t next = 0;
    for (size_t i = 0; i < shard->capacity; i++) {
        if (!from[i].subject)
            continue;
        next = MAX(next, shard_position(from[i].subject, homes));
        if (to) {
            to[next] = from[i];
            array_occupants(to, capacity)[next] = *occupant_at(shard, &from[i]);
        }
        next++;
    }
    return next;
}

/* Moves to an array that suits `count` subjects, and has room for at least one more anywhere. */
static bool resize(struct weir_limiter *table, struct shard *shard, size_t count, bool forced)
{
    const uint32_t homes = (uint32_t)MAX(FEWEST_HOMES, (count + 2) * 100 / GROWN_PERCENT);
    const size_t end = lay_out(shard, NULL, 0, homes);
    const size_t size = array_size(MAX(end, homes) + MIN(homes / 2, 24));
    const size_t old_size = array_size(shard->capacity);
    const size_t capacity = size / PLACE_BYTES;
    const size_t extra = size > old_size ? size - old_size : 0;
    assert(capacity > end && end >= shard->count);

    shard->at_cap = !memory_take(&table->memory, extra, forced || extra == 0);
    if (shard->at_cap)
        return false;
    struct entry *entries = array_new(capacity);
    memory_give(&table->memory, entries ? old_size + extra - size : extra);
    if (!entries)
        return false;

    lay_out(shard, entries, capacity, homes);
    array_free(shard_entries(shard), shard->capacity);
    atomic_store_explicit(&shard->entries, entries, memory_order_relaxed);
    atomic_store_explicit(&shard->homes, homes, memory_order_relaxed);
    shard->capacity = (uint32_t)capacity;
    return true;
}

static bool is_fuller_than(const struct shard *shard, uint64_t percent)
{
    return (shard->count + UINT64_C(1)) * 100 >
           atomic_load_explicit(&shard->homes, memory_order_relaxed) * percent;
}

void table_free_shard(struct weir_limiter *table, struct shard *shard)
{
    struct entry *entries = shard_entries(shard);
    for (size_t i = 0; i < shard->capacity; i++)
        entry_prune(&entries[i], &table->rules, &table->memory, NULL);
    memory_give(&table->memory, array_size(shard->capacity));
    array_free(entries, shard->capacity);
    atomic_store_explicit(&shard->entries, NULL, memory_order_relaxed);
    atomic_store_explicit(&shard->homes, 0, memory_order_relaxed);
    shard->capacity = shard->count = shard->overflow_entries = 0;
}

/* Frees an entry's idle budgets. True if the entry itself can go. */
static bool prune(struct weir_limiter *table, struct entry *entry, uint32_t occupant, struct weir_time now)
{
    const size_t from_bytes = occupant ? entry_bytes(entry) : 0;
    const bool is_idle = entry_prune(entry, &table->rules, &table->memory, &now) && !entry->slots[0].undone;
    if (occupant)
        occupancy_change(&table->occupancy, occupant, from_bytes, is_idle ? 0 : entry_bytes(entry));
    return is_idle;
}

void table_sweep(struct weir_limiter *table, struct shard *shard, struct weir_time now)
{
    LOCK_ASSERT_HELD(&shard->lock);
    struct entry *entries = shard_entries(shard);
    size_t next = 0;

    for (size_t i = 0; i < shard->capacity; i++) {
        struct entry *entry = &entries[i];
        if (!entry->subject)
            continue;
        if (prune(table, entry, *occupant_at(shard, entry), now)) {
            assert(shard->count > 0);
            shard->count--;
            shard->overflow_entries -= subject_is_overflow(entry->subject);
        } else {
            /* It moves back towards its home, into the room that was freed. */
            const size_t to = MAX(next, shard_home(shard, entry->subject));
            assert(to <= i && (next == 0 || entries[next - 1].subject < entry->subject));
            next = to + 1;
            if (to == i)
                continue;
            entries[to] = *entry;
            *occupant_at(shard, &entries[to]) = *occupant_at(shard, entry);
        }
        *entry = (struct entry){0};
    }
    shard->swept_ns = now.steady_ns;
    if (shard->count == 0)
        table_free_shard(table, shard);
    else if (!is_fuller_than(shard, EMPTIEST_PERCENT))
        resize(table, shard, shard->count, false);
}

bool table_sweep_if_due(struct weir_limiter *table, struct shard *shard, struct weir_time now)
{
    if (now.steady_ns - shard->swept_ns < NS_PER_S)
        return false;
    now.wall_ns = table_wall(table, now.wall_ns);
    table_sweep(table, shard, now);
    return true;
}

bool table_make_room(struct weir_limiter *table, struct shard *shard, struct weir_time now, bool forced)
{
    if (!is_fuller_than(shard, FULLEST_PERCENT))
        return true;
    /* At the cap every new subject comes this way, and must not pay for a sweep or for planning a move. */
    if (!table_sweep_if_due(table, shard, now) && shard->at_cap && !forced)
        return false;
    if (!is_fuller_than(shard, (FULLEST_PERCENT + GROWN_PERCENT) / 2))
        return true;
    resize(table, shard, shard->count, forced);
    return !is_fuller_than(shard, FULLEST_PERCENT);
}

bool table_reserve(struct weir_limiter *table, struct shard *shard, size_t count)
{
    return count * 100 <= (size_t)shard->homes * FULLEST_PERCENT || resize(table, shard, count, true);
}

static void count_new(struct shard *shard, uint64_t subject)
{
    shard->count++;
    if (UNLIKELY(subject_is_overflow(subject))) {
        shard->overflow_entries++;
        shard->overflow_subjects = subject % OVERFLOW_MOST_SUBJECTS + 1;
    }
}

struct entry *table_insert(struct weir_limiter *table, uint64_t subject, uint32_t occupant, bool forced)
{
    struct entry *found = table_find(table, subject);
    if (found || subject == 0)
        return found;

    struct shard *shard = &table->shards[shard_index(subject)];
    if (is_fuller_than(shard, FULLEST_PERCENT) && !resize(table, shard, shard->count, forced))
        return NULL;
    for (;;) {
        struct entry *entry = shard_seek(shard, subject);
        struct entry *gap = entry;
        assert(!shard_entries(shard)[shard->capacity - 1].subject);
        while (gap->subject)
            gap++;
        if (gap + 1 < shard_entries(shard) + shard->capacity) {
            memmove(entry + 1, entry, (size_t)(gap - entry) * sizeof *entry);
            *entry = (struct entry){.subject = subject};
            uint32_t *its_occupant = occupant_at(shard, entry);
            memmove(its_occupant + 1, its_occupant, (size_t)(gap - entry) * sizeof occupant);
            *its_occupant = occupant;
            occupancy_change(&table->occupancy, occupant, 0, entry_bytes(entry));
            count_new(shard, subject);
            return entry;
        }
        if (!resize(table, shard, shard->count, forced))
            return NULL;
    }
}
