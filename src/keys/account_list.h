/* Lists the accounts that keys and records name, each where its newest key or its record is among the rows.
 * Of a query they take the search, the tier and the status. Both block. */
#pragma once

#include "keys/account.h"
#include "keys/ops.h"

struct account_visitor {
    bool (*visit)(void *context, struct span name, const struct key_attrs *record); /* false stops the walk */
    void *context;
};

/* Reads every row, and then visits the accounts with nothing of the store held. `record` may be NULL. */
enum key_result account_each(struct key_store *store, const struct key_query *query,
                             struct account_visitor visitor, struct error *error);

/* One page, with the records from `keyring`: {"accounts": [...], "next": CURSOR | null}. */
enum key_result account_list(struct key_store *store, const struct keyring *keyring,
                             const struct key_query *query, json_t **json, struct error *error);
