/* One line of an export, as CSV or as a JSON object. */
#pragma once

#include "statements/query.h"
#include "statements/row.h"

/* Only what the query groups by is written. An empty text is an empty cell, or null. */
struct statement_line {
    struct span account, caller, model;
    uint32_t day;
    const struct statement_counts *counts;
};

/* Neither ends the line. */
void line_put_headings(struct buf *out, const struct statement_query *query);
void line_put(struct buf *out, const struct statement_query *query, const struct statement_line *line);
