#include "limiter/entry.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

_Static_assert(sizeof(struct entry) == 40, "a caller's memory is reckoned from this");

enum { MALLOC_OVERHEAD = 16, FIRST_SPILL = 4, BYTES_IN_TABLE = 64 };

bool memory_take(struct memory_cap *memory, size_t bytes, bool forced)
{
    const size_t cap = atomic_load_explicit(&memory->most, memory_order_relaxed);
    const size_t used = atomic_fetch_add_explicit(&memory->used, bytes, memory_order_relaxed);
    if (forced || cap == 0 || used + bytes <= cap)
        return true;
    memory_give(memory, bytes);
    return false;
}

static void *grow(void *block, size_t from, size_t to, struct memory_cap *memory, bool forced)
{
    assert(to > from);
    const size_t extra = block ? to - from : to + MALLOC_OVERHEAD;
    if (!memory_take(memory, extra, forced))
        return NULL;
    void *grown = realloc(block, to);
    if (!grown)
        memory_give(memory, extra);
    return grown;
}

static void release(void *block, size_t size, struct memory_cap *memory)
{
    memory_give(memory, size + MALLOC_OVERHEAD);
    free(block);
}

static size_t log_size(uint32_t room)
{
    return offsetof(struct budget, marks) + room * sizeof(struct budget_mark);
}

size_t entry_bytes(struct entry *entry)
{
    size_t bytes = BYTES_IN_TABLE;
    if (entry->slots[0].spilled)
        bytes += entry->slots[1].units * sizeof(struct slot) + MALLOC_OVERHEAD;
    EACH_SLOT (slot, entry)
        if (slot->has_log)
            bytes += log_size(slot->log->room) + MALLOC_OVERHEAD;
    return bytes;
}

bool entry_has_free_slot(const struct entry *entry)
{
    if (entry->slots[0].spilled)
        return entry->slots[0].units < entry->slots[1].units;
    return !entry->slots[0].rule || !entry->slots[1].rule;
}

bool slot_widen(struct slot *slot, uint32_t marks, struct memory_cap *memory, bool forced)
{
    struct budget *old = slot->has_log ? slot->log : NULL;
    const uint32_t room = old ? old->room : 0;
    marks = MIN(marks, BUDGET_MARKS);
    if (marks <= room)
        return true;

    struct budget *log = grow(old, log_size(room), log_size(marks), memory, forced);
    if (!log)
        return false;
    if (!slot->has_log)
        slot_open(slot, log);
    log->room = marks;
    slot->log = log;
    slot->has_log = true;
    return true;
}

static size_t spill_position(const struct slot *slots, size_t count, const struct rules *rules,
                             const struct weir_rule *rule)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (rules_name_id(rules, slots[middle].rule) < rule->name_id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct slot *entry_search(struct entry *entry, const struct rules *rules, const struct weir_rule *rule)
{
    const size_t count = entry_slot_count(entry);
    struct slot *slots = entry_slots(entry);
    const size_t first = entry->slots[0].spilled ? spill_position(slots, count, rules, rule) : 0;

    for (size_t i = first; i < MIN(count, first + 2); i++)
        if (slots[i].rule && rules_name_id(rules, slots[i].rule) == rule->name_id)
            return &slots[i];
    return NULL;
}

static bool spill(struct entry *entry, const struct rules *rules, struct memory_cap *memory, bool forced)
{
    struct slot *own = entry->slots;
    struct slot *slots = grow(NULL, 0, FIRST_SPILL * sizeof *slots, memory, forced);
    if (!slots)
        return false;
    const size_t first = rules_name_id(rules, own[0].rule) > rules_name_id(rules, own[1].rule) ? 1 : 0;
    slots[0] = own[first];
    slots[1] = own[1 - first];
    own[0] = (struct slot){
        .spill = slots, .units = 2, .spilled = true, .changed = own[0].changed, .undone = own[0].undone};
    own[1] = (struct slot){.units = FIRST_SPILL};
    return true;
}

static struct slot *spill_add(struct entry *entry, const struct rules *rules, const struct weir_rule *rule,
                              struct memory_cap *memory, bool forced)
{
    struct slot *head = &entry->slots[0];
    const size_t count = head->units;
    const size_t at = spill_position(head->spill, count, rules, rule);
    assert(count <= entry->slots[1].units);
    if (count == entry->slots[1].units) {
        struct slot *slots =
            grow(head->spill, count * sizeof *slots, 2 * count * sizeof *slots, memory, forced);
        if (!slots)
            return NULL;
        head->spill = slots;
        entry->slots[1].units = 2 * count;
    }

    memmove(head->spill + at + 1, head->spill + at, (count - at) * sizeof *head);
    head->units++;
    head->spill[at] = (struct slot){.rule = rule->id};
    return &head->spill[at];
}

struct slot *entry_add(struct entry *entry, const struct rules *rules, const struct weir_rule *rule,
                       struct memory_cap *memory, bool forced)
{
    if (!entry->slots[0].spilled) {
        struct slot *slot = entry->slots[0].rule ? &entry->slots[1] : &entry->slots[0];
        if (slot->rule == 0) {
            slot->rule = rule->id;
            return slot;
        }
        if (!spill(entry, rules, memory, forced))
            return NULL;
    }
    return spill_add(entry, rules, rule, memory, forced);
}

/* True if the slot is free afterwards. */
static bool slot_prune(struct slot *slot, const struct rules *rules, struct memory_cap *memory,
                       const struct weir_time *now)
{
    if (slot->rule == 0)
        return true;
    struct budget scratch;
    const struct weir_limit *limit = &rules->by_id[slot->rule]->limit;
    if (now && budget_idle_at(slot_open(slot, &scratch), limit) > budget_clock(limit, *now))
        return false;
    if (slot->has_log)
        release(slot->log, log_size(slot->log->room), memory);
    *slot = (struct slot){.changed = slot->changed, .undone = slot->undone};
    return true;
}

bool entry_prune(struct entry *entry, const struct rules *rules, struct memory_cap *memory,
                 const struct weir_time *now)
{
    struct slot *head = &entry->slots[0];
    if (!head->spilled) {
        const bool first_free = slot_prune(head, rules, memory, now);
        return slot_prune(head + 1, rules, memory, now) && first_free;
    }

    size_t kept = 0;
    for (size_t i = 0; i < head->units; i++)
        if (!slot_prune(&head->spill[i], rules, memory, now))
            head->spill[kept++] = head->spill[i];
    head->units = kept;
    if (kept)
        return false;
    release(head->spill, entry->slots[1].units * sizeof *head, memory);
    *head = (struct slot){.changed = head->changed, .undone = head->undone};
    entry->slots[1] = (struct slot){0};
    return true;
}
