/* A growing table of rows of one size, found by a hash. Each row begins with a struct named. */
#pragma once

#include "base/buf.h"

/* Where a name is among the table's texts. It stays good when the rows are sorted. */
struct name_ref {
    size_t at, len;
};

struct named {
    uint64_t hash;
    struct name_ref name;
};

/* Start it with `row_size` and zeroes. */
struct name_table {
    size_t row_size, count;
    struct buf rows, texts;
    uint32_t *slots; /* places in `rows`, plus 1 */
    size_t slot_count;
};

void name_table_fini(struct name_table *table);

/* A row is good until the next is added. NULL if there is none. */
void *name_table_find(const struct name_table *table, uint64_t hash);
void name_table_prefetch(const struct name_table *table, uint64_t hash);

/* Adds a row of zeroes, whose name is a printable copy of `name`. NULL without memory. */
void *name_table_add(struct name_table *table, uint64_t hash, struct span name);

/* Finds the row of that name, or else adds it. */
void *name_table_row(struct name_table *table, struct span name);

/* Nothing can be found or added afterwards. */
void name_table_sort(struct name_table *table, int (*compare)(const void *, const void *));

static inline void *name_table_at(const struct name_table *table, size_t index)
{
    return table->rows.ptr + index * table->row_size;
}

static inline struct span name_table_text(const struct name_table *table, struct name_ref name)
{
    return span_take(span_skip(buf_span(&table->texts), name.at), name.len);
}
