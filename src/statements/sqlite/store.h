/* The statements in data_dir/statements.db. */
#pragma once

#include "statements/store.h"

struct statement_store *sqlite_statements_new(const char *data_dir, bool serving, struct error *error);

/* Accepts NULL. */
void sqlite_statements_free(struct statement_store *store);

/* A random number that the file was given when it was made. */
bool sqlite_statements_origin(struct statement_store *store, uint64_t *origin, struct error *error);
