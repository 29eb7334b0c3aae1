/* After a failed allocation a session may have lost a frame, and in nghttp2 1.52 deleting it can free one
 * twice. So its blocks are listed here, to be freed without its help. */
#include <stdlib.h>

#include "base/log.h"
#include "proxy/h2.h"

struct block {
    struct list link;
    max_align_t bytes[];
};

static void *track(struct h2_memory *memory, struct block *block)
{
    if (!block) {
        memory->failed = true;
        log_out_of_memory();
        return NULL;
    }
    list_append(&memory->blocks, &block->link);
    return block->bytes;
}

static struct block *untrack(void *bytes)
{
    struct block *block = bytes ? CONTAINER_OF(bytes, struct block, bytes) : NULL;
    if (block)
        list_remove(&block->link);
    return block;
}

static void *allocate(size_t size, void *memory)
{
    return track(memory, malloc(sizeof(struct block) + size));
}

static void *allocate_zeroed(size_t count, size_t size, void *memory)
{
    const bool too_large = __builtin_mul_overflow(count, size, &size) || size > SIZE_MAX / 2;
    return track(memory, too_large ? NULL : calloc(1, sizeof(struct block) + size));
}

static void *reallocate(void *bytes, size_t size, void *memory)
{
    struct block *old = untrack(bytes), *moved = realloc(old, sizeof(struct block) + size);
    if (old && !moved)
        track(memory, old);
    return track(memory, moved);
}

static void release(void *bytes, void *memory)
{
    (void)memory;
    free(untrack(bytes));
}

nghttp2_mem h2_memory_init(struct h2_memory *memory)
{
    list_init(&memory->blocks);
    memory->failed = false;
    return (nghttp2_mem){memory, allocate, release, allocate_zeroed, reallocate};
}

void h2_memory_fini(struct h2_memory *memory)
{
    for (struct list *link; (link = list_shift(&memory->blocks));)
        free(CONTAINER_OF(link, struct block, link));
}
