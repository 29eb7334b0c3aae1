/* An allocator for libcurl, which takes and frees some forty blocks for each request. Parallel transfers free
 * more of one size together than malloc keeps at hand, so the thread that asks for it keeps them itself. They
 * are all malloc's blocks, which any thread may free or resize. */
#pragma once

#include <stddef.h>

/* For the calling thread, which must last as long as the process. */
void spare_blocks_keep(void);

void *spare_malloc(size_t size);
void *spare_calloc(size_t count, size_t size);
void *spare_realloc(void *block, size_t size);
char *spare_strdup(const char *text);
void spare_free(void *block);
