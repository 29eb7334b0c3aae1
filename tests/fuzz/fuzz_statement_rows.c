/* Any bytes may be read as rows, and adding a cell to a sound row adds exactly its counts. */
#include <assert.h>

#include "fuzz.h"
#include "statements/row.h"

static struct statement_counts total_of(struct span cells)
{
    struct statement_counts total = {0};
    for (struct statement_cell cell; cell_next(&cells, &cell);)
        statement_counts_add(&total, &cell.counts);
    return total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span added = SPAN("\x05\x03\x01\x80\x01");
    const struct statement_counts more = total_of(added);
    struct span rest = {(const char *)data, size};
    for (struct statement_row row; row_next(&rest, &row);) {
        struct buf sum = {0};
        row_name_read(row.name, &(struct row_name){0});
        if (cells_put_sum(&sum, row.cells, added)) {
            struct statement_counts wanted = total_of(row.cells);
            const struct statement_counts found = total_of(buf_span(&sum));
            statement_counts_add(&wanted, &more);
            assert(memcmp(&found, &wanted, sizeof found) == 0);
        }
        buf_fini(&sum);
    }
    return 0;
}
