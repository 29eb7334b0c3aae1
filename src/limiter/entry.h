/* One subject's budgets, packed. Two that need no log fit in the entry's own 40 bytes; a log, and the slots
 * of a subject with more budgets, go on the heap. The caller holds the lock of the entry's shard. */
#pragma once

#include <stdatomic.h>

#include "limiter/rule.h"

/* The bytes that budgets use, against their cap. */
struct memory_cap {
    _Atomic size_t used;
    _Atomic size_t most; /* 0 for no cap */
};

/* Counts `bytes` as used. False if that would pass the cap, unless `forced`. */
bool memory_take(struct memory_cap *memory, size_t bytes, bool forced);

static inline void memory_give(struct memory_cap *memory, size_t bytes)
{
    atomic_fetch_sub_explicit(&memory->used, bytes, memory_order_relaxed);
}

struct slot {
    union {
        uint64_t at_ns;
        struct budget *log; /* allocated only as far as its `room` */
        struct slot *spill;
    };
    uint64_t units : 44;
    uint64_t rule : 16; /* 0 in a free slot */
    uint64_t has_log : 1;
    /* The rest describe the whole entry, and mean something only in its first slot. When it has spilled, that
     * slot's `units` counts the slots in `spill`, and the second slot's `units` is the room there. */
    uint64_t spilled : 1; /* the budgets are in `spill`, in order of name */
    uint64_t changed : 1; /* since it was saved */
    uint64_t undone : 1;  /* units were given back, so it must be saved even when idle, to replace the old */
};

struct entry {
    uint64_t subject; /* 0 in a free entry */
    struct slot slots[2];
};

static inline struct slot *entry_slots(struct entry *entry)
{
    return entry->slots[0].spilled ? entry->slots[0].spill : entry->slots;
}

static inline size_t entry_slot_count(const struct entry *entry)
{
    return entry->slots[0].spilled ? entry->slots[0].units : 2;
}

/* Each slot that holds a budget. */
#define EACH_SLOT(name, entry)                                                                               \
    for (struct slot * (name) = entry_slots(entry), *end_ = (name) + entry_slot_count(entry); (name) < end_; \
         (name)++)                                                                                           \
        if ((name)->rule)

struct slot *entry_search(struct entry *entry, const struct rules *rules, const struct weir_rule *rule);

/* The slot of the budget with this rule's name, or NULL. */
static inline struct slot *entry_find(struct entry *entry, const struct rules *rules,
                                      const struct weir_rule *rule)
{
    if (entry->slots[0].rule == rule->id)
        return &entry->slots[0];
    return entry->slots[1].rule == rule->id ? &entry->slots[1] : entry_search(entry, rules, rule);
}

/* What it takes of the table and of the heap. */
size_t entry_bytes(struct entry *entry);

/* Whether entry_add would need no memory. */
bool entry_has_free_slot(const struct entry *entry);

/* Adds an unspent budget, which may move the entry's other slots. NULL without room. */
struct slot *entry_add(struct entry *entry, const struct rules *rules, const struct weir_rule *rule,
                       struct memory_cap *memory, bool forced);

/* Frees the slots whose budgets are idle, or all of them when `now` is NULL. True if none is left. */
bool entry_prune(struct entry *entry, const struct rules *rules, struct memory_cap *memory,
                 const struct weir_time *now);

/* A slot's budget, unpacked into `scratch` if need be. After changing it, call slot_close. */
static inline struct budget *slot_open(const struct slot *slot, struct budget *scratch)
{
    if (slot->has_log)
        return slot->log;
    scratch->at_ns = slot->at_ns;
    scratch->units = slot->units;
    scratch->len = scratch->room = 0;
    return scratch;
}

static inline void slot_close(struct slot *slot, const struct budget *budget)
{
    if (!slot->has_log) {
        slot->at_ns = budget->at_ns;
        slot->units = budget->units & BUDGET_MAX_UNITS;
    }
}

/* Gives a closed slot room for `marks`, or as many as a budget can have. False if it stays as it was. */
bool slot_widen(struct slot *slot, uint32_t marks, struct memory_cap *memory, bool forced);

/* How many marks' room a label of `len` bytes takes. */
static inline uint32_t slot_label_marks(uint32_t len)
{
    return len / sizeof(struct budget_mark) + 1;
}
