/* Reads a query's rows from the store in order of account and caller, whatever their months. It holds one
 * page of each month at a time. */
#pragma once

#include "statements/query.h"
#include "statements/store.h"

struct scanned_row {
    struct row_name name;
    uint32_t month_first_day;
    struct span cells;
};

/* `row` lasts until it returns. False ends the scan, with an error. */
typedef bool row_visitor(void *context, const struct scanned_row *row, struct error *error);

bool statements_scan(struct statement_store *store, const struct statement_query *query, row_visitor *visit,
                     void *context, struct error *error);

#define STATEMENTS_DAMAGED "the stored statements are damaged; restore them from a backup"
