/* Exports while the store takes no writes, as on a full disk. The counts that wait for it are read into
 * memory, and shown among its rows. */
#pragma once

#include "statements/export.h"
#include "statements/spool.h"

/* Adds the spool's waiting batches to `waiting`, and exports the store as if it had them all. The caller
 * still frees `waiting`. It fails if another process applies a batch meanwhile. */
bool backlog_export(struct spool *spool, struct statement_store *store, struct sums *waiting,
                    const struct statement_query *query, export_sink *sink, void *context,
                    struct error *error);
