#include "simulate/heap.h"

static bool is_before(const struct timed *a, const struct timed *b)
{
    return a->ns != b->ns ? a->ns < b->ns : a->order < b->order;
}

void heap_fini(struct heap *heap)
{
    buf_fini(&heap->entries);
}

bool heap_add(struct heap *heap, uint64_t ns, void *item)
{
    const struct timed added = {ns, heap->added++, item};
    heap->entries.len = heap->count * sizeof added;
    if (!buf_reserve(&heap->entries, sizeof added))
        return false;
    struct timed *all = (void *)heap->entries.ptr;
    size_t at = heap->count++;
    for (; at > 0 && is_before(&added, &all[(at - 1) / 2]); at = (at - 1) / 2)
        all[at] = all[(at - 1) / 2];
    all[at] = added;
    return true;
}

void *heap_take(struct heap *heap)
{
    if (heap->count == 0)
        return NULL;
    struct timed *all = (void *)heap->entries.ptr;
    void *first = all->item;
    const struct timed last = all[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; at = child, child = 2 * child + 1) {
        if (child + 1 < heap->count && is_before(&all[child + 1], &all[child]))
            child++;
        if (!is_before(&all[child], &last))
            break;
        all[at] = all[child];
    }
    all[at] = last;
    return first;
}
