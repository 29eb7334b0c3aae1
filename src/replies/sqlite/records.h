/* Idempotency records in data_dir/idempotency.db. Only the gateway that holds data_dir may write it. */
#pragma once

#include "replies/records.h"

/* Fails if a newer Weir wrote the file. */
struct record_store *sqlite_records_new(const char *data_dir, struct error *error);

/* Every client must have closed. */
void sqlite_records_free(struct record_store *store);
