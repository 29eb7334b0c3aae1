/* Each stream takes a dozen small blocks. A turn of the loop frees far more of them than malloc's own cache
 * holds, so a worker keeps them as spares.
 *
 * After a failed allocation a session may have lost a frame, and in nghttp2 1.52 deleting it can free one
 * twice. So its blocks are also listed, to be freed without its help. */
#include <stdlib.h>

#include "base/log.h"
#include "proxy/h2.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

enum { GRAIN_BYTES = 64, MOST_SPARE_BYTES = 1 << 20 };

struct block {
    struct list link; /* among its session's; a spare uses `next` alone */
    size_t grains;    /* of `bytes` */
    max_align_t bytes[];
};

static struct block *block_of(void *bytes)
{
    return CONTAINER_OF(bytes, struct block, bytes);
}

void *h2_block_new(struct h2_spares *spares, size_t size)
{
    const size_t grains = size / GRAIN_BYTES + 1;
    struct block *block;
    if (grains < COUNT_OF(spares->by_grains) && spares->by_grains[grains]) {
        block = CONTAINER_OF(spares->by_grains[grains], struct block, link);
        spares->by_grains[grains] = block->link.next;
        spares->bytes -= grains * GRAIN_BYTES;
        ASAN_UNPOISON_MEMORY_REGION(block->bytes, size);
        return block->bytes;
    }
    block = size < SIZE_MAX / 2 ? malloc(sizeof *block + grains * GRAIN_BYTES) : NULL;
    if (!block)
        return NULL;
    block->grains = grains;
    return block->bytes;
}

void h2_block_free(struct h2_spares *spares, void *bytes)
{
    struct block *block = block_of(bytes);
    if (block->grains >= COUNT_OF(spares->by_grains) || spares->bytes >= MOST_SPARE_BYTES) {
        free(block);
        return;
    }
    ASAN_POISON_MEMORY_REGION(bytes, block->grains * GRAIN_BYTES);
    block->link.next = spares->by_grains[block->grains];
    spares->by_grains[block->grains] = &block->link;
    spares->bytes += block->grains * GRAIN_BYTES;
}

void h2_spares_free(struct h2_spares *spares)
{
    for (size_t grains = 0; grains < COUNT_OF(spares->by_grains); grains++)
        for (struct list *link; (link = spares->by_grains[grains]);) {
            spares->by_grains[grains] = link->next;
            free(CONTAINER_OF(link, struct block, link));
        }
    spares->bytes = 0;
}

void *h2_allocate(size_t size, void *context)
{
    struct h2_memory *memory = context;
    void *bytes = h2_block_new(memory->spares, size);
    if (bytes) {
        list_append(&memory->blocks, &block_of(bytes)->link);
    } else {
        memory->failed = true;
        log_out_of_memory();
    }
    return bytes;
}

void h2_release(void *bytes, void *context)
{
    const struct h2_memory *memory = context;
    if (!bytes)
        return;
    list_remove(&block_of(bytes)->link);
    h2_block_free(memory->spares, bytes);
}

static void *allocate_zeroed(size_t count, size_t size, void *memory)
{
    void *bytes = h2_allocate(__builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size, memory);
    return bytes ? memset(bytes, 0, size) : NULL;
}

static void *reallocate(void *old, size_t size, void *memory)
{
    void *bytes = h2_allocate(size, memory);
    if (!bytes || !old)
        return bytes;
    const size_t old_size = block_of(old)->grains * GRAIN_BYTES;
    ASAN_UNPOISON_MEMORY_REGION(old, old_size);
    memcpy(bytes, old, MIN(size, old_size));
    h2_release(old, memory);
    return bytes;
}

nghttp2_mem h2_memory_init(struct h2_memory *memory, struct h2_spares *spares)
{
    *memory = (struct h2_memory){.spares = spares};
    list_init(&memory->blocks);
    return (nghttp2_mem){memory, h2_allocate, h2_release, allocate_zeroed, reallocate};
}

void h2_memory_fini(struct h2_memory *memory)
{
    for (struct list *link; (link = list_shift(&memory->blocks));)
        free(CONTAINER_OF(link, struct block, link));
}
