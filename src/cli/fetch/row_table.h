/* A hash table of a fixed capacity, which lies in a temporary file if it is large. A row has ROW_BYTES, and
 * begins with its key: a uint64_t that is 0 in a free row. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { ROW_BYTES = 16 };

/* All zeroes is one that may only be finished. */
struct row_table {
    char *rows; /* NULL when they are in the file */
    int fd;
    uint64_t capacity;
    int failure; /* the errno with which the file failed */
};

/* For that many rows at most. Whatever it returns, call row_table_fini. */
bool row_table_init(struct row_table *table, uint64_t most, struct error *error);
void row_table_fini(struct row_table *table);

/* For a key that row_table_find will soon be asked for. */
static inline void row_table_prefetch(const struct row_table *table, uint64_t key)
{
    if (table->rows)
        __builtin_prefetch(table->rows + key % table->capacity * ROW_BYTES);
}

/* Returns the place for row_table_put. `row` is all zeroes if that key has none. */
uint64_t row_table_find(struct row_table *table, uint64_t key, void *row);
void row_table_put(struct row_table *table, uint64_t place, const void *row);

/* False once the file has failed. */
bool row_table_check(const struct row_table *table, struct error *error);
