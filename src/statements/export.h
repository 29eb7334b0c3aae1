/* Writes statements as CSV or JSON, in memory that does not grow with the number of accounts. */
#pragma once

#include "statements/query.h"
#include "statements/store.h"

/* Takes the next piece of the text. False ends the export, with an error. */
typedef bool export_sink(void *context, struct span text, struct error *error);

bool statements_export(struct statement_store *store, const struct statement_query *query, export_sink *sink,
                       void *context, struct error *error);
