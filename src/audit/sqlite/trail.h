/* The audit trail in data_dir/audit.db, which is made for the first entry. */
#pragma once

#include "audit/trail.h"

/* NULL without memory, or if `serving` and a newer Weir wrote the file. */
struct trail *sqlite_trail_new(const char *data_dir, bool serving, struct error *error);

/* Accepts NULL. */
void sqlite_trail_free(struct trail *trail);
