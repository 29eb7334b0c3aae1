#include "proxy/h2_memory.h"

#include <stdlib.h>

#include "base/log.h"

struct block {
    struct list link;
    max_align_t bytes[];
};

static void *enlist(struct h2_memory *memory, struct block *block)
{
    if (!block) {
        memory->failed = true;
        log_out_of_memory();
        return NULL;
    }
    list_append(&memory->blocks, &block->link);
    return block->bytes;
}

static struct block *delist(void *bytes)
{
    struct block *block = bytes ? CONTAINER_OF(bytes, struct block, bytes) : NULL;
    if (block)
        list_remove(&block->link);
    return block;
}

static void *allocate(size_t size, void *memory)
{
    return enlist(memory, malloc(sizeof(struct block) + size));
}

static void *allocate_zeroed(size_t count, size_t size, void *memory)
{
    const bool too_large = __builtin_mul_overflow(count, size, &size) || size > SIZE_MAX / 2;
    return enlist(memory, too_large ? NULL : calloc(1, sizeof(struct block) + size));
}

static void *reallocate(void *bytes, size_t size, void *memory)
{
    struct block *old = delist(bytes), *moved = realloc(old, sizeof(struct block) + size);
    if (old && !moved)
        enlist(memory, old);
    return enlist(memory, moved);
}

static void release(void *bytes, void *memory)
{
    (void)memory;
    free(delist(bytes));
}

void h2_memory_init(struct h2_memory *memory)
{
    list_init(&memory->blocks);
    memory->failed = false;
}

nghttp2_mem h2_memory_allocator(struct h2_memory *memory)
{
    return (nghttp2_mem){memory, allocate, release, allocate_zeroed, reallocate};
}

void h2_memory_fini(struct h2_memory *memory)
{
    for (struct list *link; (link = list_shift(&memory->blocks));)
        free(CONTAINER_OF(link, struct block, link));
}
