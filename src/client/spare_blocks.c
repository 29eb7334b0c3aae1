#include "client/spare_blocks.h"

#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* A block of class n holds n * STEP + BASE bytes or more, which are the sizes that glibc gives. */
enum { STEP = 16, BASE = 24, CLASSES = 1100, MOST_SPARE_BYTES = 4 << 20 };

static _Thread_local bool keeps;
static void *spares[CLASSES]; /* each block begins with the next one's address */
static size_t spare_bytes;

void spare_blocks_keep(void)
{
    keeps = true;
}

static size_t size_of(size_t class)
{
    return class * STEP + BASE;
}

void *spare_malloc(size_t size)
{
    if (!keeps || size > size_of(CLASSES - 1))
        return malloc(size);
    const size_t class = size <= BASE ? 0 : (size - BASE + STEP - 1) / STEP;
    void **block = spares[class];
    if (!block)
        return malloc(size_of(class));
    spares[class] = *block;
    spare_bytes -= size_of(class);
    return block;
}

void spare_free(void *block)
{
    if (!block)
        return;
    const size_t size = keeps ? malloc_usable_size(block) : 0;
    if (size < BASE || size >= size_of(CLASSES) || spare_bytes > MOST_SPARE_BYTES) {
        free(block);
        return;
    }
    const size_t class = (size - BASE) / STEP;
    *(void **)block = spares[class];
    spares[class] = block;
    spare_bytes += size_of(class);
}

void *spare_calloc(size_t count, size_t size)
{
    size_t bytes;
    void *block = __builtin_mul_overflow(count, size, &bytes) ? NULL : spare_malloc(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

void *spare_realloc(void *block, size_t size)
{
    const size_t had = block ? malloc_usable_size(block) : 0;
    if (size > size_of(CLASSES - 1) || size < had / 2)
        return realloc(block, size);
    if (block && size <= had)
        return block;
    void *grown = spare_malloc(size);
    if (grown && block) {
        memcpy(grown, block, had);
        spare_free(block);
    }
    return grown;
}

char *spare_strdup(const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = spare_malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}
