/* Idempotency records in data_dir/idempotency.db. Only the gateway that holds data_dir may open it. */
#pragma once

#include "replies/records.h"

/* Fails if a newer Weir wrote the file. */
struct record_store *sqlite_records_new(const char *data_dir, struct error *error);

/* Every client must have closed. */
void sqlite_records_free(struct record_store *store);

/* Visits each live record until `visit` fails, for whoever holds data_dir without serving. */
bool sqlite_records_each(const char *data_dir, record_visitor *visit, void *context, struct error *error);
