/* The records as rows of data_dir/idempotency.db. Each function works within the caller's transaction, and
 * its result holds only if that then ends well. */
#pragma once

#include "db/sqlite/sql.h"
#include "replies/records.h"

extern const struct sql_schema record_rows_schema;

/* Sets `found`. A row does not tell a running request from a lost one: both read as RECORD_LOST. */
enum record_result record_rows_read(struct sql *sql, struct record_query *query, uint64_t now_ms);

enum record_result record_rows_claim(struct sql *sql, struct record_query *query, uint64_t now_ms);
void record_rows_conclude(struct sql *sql, const struct record_query *query);

/* Stores `mine`, a record that has ended, for `caps.keep_ns`. False if its id is stored already. */
bool record_rows_restore(struct sql *sql, const struct record_query *query);

bool record_rows_each(struct sql *sql, uint64_t now_ms, record_visitor *visit, void *context,
                      struct error *error);

/* Sets the store's `stored_bytes` and `unverified_bytes`. */
void record_rows_measure(struct sql *sql, struct record_store *store);

/* Deletes some of the expired rows. True if more may remain. */
bool record_rows_sweep(struct sql *sql, uint64_t now_ms);
