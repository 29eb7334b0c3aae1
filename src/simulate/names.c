#include "simulate/names.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/printable.h"

void name_table_fini(struct name_table *table)
{
    buf_fini(&table->rows);
    buf_fini(&table->texts);
    free(table->slots);
}

/* The slot that has the row, or the empty one where it would go. */
static uint32_t *slot_of(const struct name_table *table, uint64_t hash)
{
    for (size_t at = hash;; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot || ((const struct named *)name_table_at(table, *slot - 1))->hash == hash)
            return slot;
    }
}

void *name_table_find(const struct name_table *table, uint64_t hash)
{
    const uint32_t place = table->count ? *slot_of(table, hash) : 0;
    return place ? name_table_at(table, place - 1) : NULL;
}

void name_table_prefetch(const struct name_table *table, uint64_t hash)
{
    const uint32_t place = table->count ? table->slots[hash & (table->slot_count - 1)] : 0;
    if (place) {
        __builtin_prefetch(name_table_at(table, place - 1));
        __builtin_prefetch((const char *)name_table_at(table, place) - 1);
    }
}

static bool grow(struct name_table *table)
{
    const size_t count = MAX(2 * table->slot_count, 64);
    uint32_t *slots = count <= UINT32_MAX ? calloc(count, sizeof *slots) : NULL;
    if (!slots)
        return false;
    free(table->slots);
    table->slots = slots;
    table->slot_count = count;
    for (size_t at = 0; at < table->count; at++)
        *slot_of(table, ((const struct named *)name_table_at(table, at))->hash) = (uint32_t)at + 1;
    return true;
}

void *name_table_add(struct name_table *table, uint64_t hash, struct span name)
{
    const size_t start = table->texts.len;
    text_add_printable(&table->texts, name);
    struct named *row = (void *)buf_reserve(&table->rows, table->row_size);
    if (!row || table->texts.failed || (2 * table->count >= table->slot_count && !grow(table)))
        return NULL;
    memset(row, 0, table->row_size);
    *row = (struct named){hash, {start, table->texts.len - start}};
    table->rows.len += table->row_size;
    uint32_t *slot = slot_of(table, hash);
    *slot = (uint32_t)++table->count;
    return row;
}

void *name_table_row(struct name_table *table, struct span name)
{
    const uint64_t hash = hash_span(name, hash_seed);
    void *row = name_table_find(table, hash);
    return row ? row : name_table_add(table, hash, name);
}

void name_table_sort(struct name_table *table, int (*compare)(const void *, const void *))
{
    if (table->count)
        qsort(table->rows.ptr, table->count, table->row_size, compare);
}
