/* Lists the accounts that keys and records name, each where its newest key or its record is among the rows.
 * Of a query they take the search, the tier and the status. Both block. */
#pragma once

#include <stdatomic.h>

#include "keys/account.h"
#include "keys/ops.h"

struct account_visitor {
    bool (*visit)(void *context, struct span name, const struct key_attrs *record); /* false stops the walk */
    void *context;
};

/* Reads every row, and then visits the accounts with nothing of the store held. `record` may be NULL. */
enum key_result account_each(struct key_store *store, const struct key_query *query,
                             struct account_visitor visitor, struct error *error);

/* Keeps the names that the latest pages showed, so that reading page after page walks each row once. All
 * zeroes is an empty one, and threads may share it. */
struct account_pager {
    _Atomic(struct account_page *) saved;
};

void account_pager_fini(struct account_pager *pager);

/* One page, with the records from `keyring`: {"accounts": [...], "next": CURSOR | null}. */
enum key_result account_list(struct account_pager *pager, struct key_store *store,
                             const struct keyring *keyring, const struct key_query *query, json_t **json,
                             struct error *error);
