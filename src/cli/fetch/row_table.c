#include "cli/fetch/row_table.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/fetch/output.h"

enum { MOST_BYTES_IN_MEMORY = 4 << 20 };

bool row_table_init(struct row_table *table, uint64_t most, struct error *error)
{
    *table = (struct row_table){.fd = -1, .capacity = most + most / 2 + 1};
    const uint64_t bytes = table->capacity * ROW_BYTES;
    if (bytes <= MOST_BYTES_IN_MEMORY && (table->rows = calloc(1, bytes)))
        return true;
    table->fd = open_nameless();
    if (table->fd < 0 || ftruncate(table->fd, (off_t)bytes) != 0)
        return error_set(error, "cannot make a temporary file in $TMPDIR: %s", strerror(errno));
    return true;
}

void row_table_fini(struct row_table *table)
{
    if (table->capacity && table->fd >= 0)
        close(table->fd);
    free(table->rows);
}

uint64_t row_table_find(struct row_table *table, uint64_t key, void *row)
{
    for (uint64_t place = key % table->capacity;; place = (place + 1) % table->capacity) {
        if (table->rows) {
            memcpy(row, table->rows + place * ROW_BYTES, ROW_BYTES);
        } else {
            memset(row, 0, ROW_BYTES);
            if (pread(table->fd, row, ROW_BYTES, (off_t)(place * ROW_BYTES)) < 0)
                table->failure = errno;
        }
        uint64_t found;
        memcpy(&found, row, sizeof found);
        if (!found || found == key)
            return place;
    }
}

void row_table_put(struct row_table *table, uint64_t place, const void *row)
{
    if (table->rows)
        memcpy(table->rows + place * ROW_BYTES, row, ROW_BYTES);
    else if (pwrite(table->fd, row, ROW_BYTES, (off_t)(place * ROW_BYTES)) < 0)
        table->failure = errno;
}

bool row_table_check(const struct row_table *table, struct error *error)
{
    return !table->failure ||
           error_set(error, "cannot use a temporary file in $TMPDIR: %s", strerror(table->failure));
}
