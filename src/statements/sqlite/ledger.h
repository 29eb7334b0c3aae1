/* The ledger in data_dir/statements.db. */
#pragma once

#include "statements/ledger.h"

struct ledger *sqlite_ledger_new(const char *data_dir, bool serving, struct error *error);

/* Accepts NULL. */
void sqlite_ledger_free(struct ledger *ledger);

/* A random number that the file was given when it was made. */
bool sqlite_ledger_origin(struct ledger *ledger, uint64_t *origin, struct error *error);
