/* Things in the order of their times. Those of one time keep the order in which they were added. */
#pragma once

#include "base/buf.h"

struct timed {
    uint64_t ns, order;
    void *item;
};

/* All zeroes is an empty one. It does not own the items. */
struct heap {
    struct buf entries;
    size_t count;
    uint64_t added;
};

void heap_fini(struct heap *heap);

/* False without memory, which cannot happen just after heap_take. */
bool heap_add(struct heap *heap, uint64_t ns, void *item);

/* The earliest time, or UINT64_MAX if it is empty. */
static inline uint64_t heap_first_ns(const struct heap *heap)
{
    return heap->count ? ((const struct timed *)(const void *)heap->entries.ptr)->ns : UINT64_MAX;
}

/* Removes the earliest. NULL if it is empty. */
void *heap_take(struct heap *heap);
