/* Lists the accounts that keys and records name, each where its newest key or its record is among the rows.
 * Every call blocks. */
#pragma once

#include "base/finder.h"
#include "keys/account.h"
#include "keys/ops.h"
#include "keys/table.h"

struct account_visitor {
    /* `record` may be NULL. False stops the walk, which goes on later with the same account. */
    bool (*visit)(void *context, struct span name, const struct key_attrs *record);
    void *context;
};

struct account_walk {
    bool has_ended;

    /* The rest belongs to account_list.c. */
    struct key_store *store;
    const struct key_table *records;
    struct span tier, status, search;
    struct finder finder;
    struct account_visitor visitor;
    uint64_t start, cursor;           /* the store's cursors: of the first page, and of the next row */
    uint64_t rows, rows_shown_before; /* walked from `start`; and by the pages of earlier walks */
    uint64_t *seen;                   /* hashes of names, open-addressed */
    size_t seen_count, seen_capacity;
    bool failed;
};

/* For a process without a keyring: fills an empty table with the records. */
bool account_read_records(struct key_store *store, struct key_table *records, struct error *error);

/* Of the query it takes the search, the tier, the status and the cursor. It is for account_walk_fini either
 * way.
 */
enum key_result account_walk_init(struct account_walk *walk, struct key_store *store,
                                  const struct key_table *records, const struct key_query *query,
                                  struct error *error);
enum key_result account_walk_on(struct account_walk *walk, struct account_visitor visitor,
                                struct error *error);
void account_walk_fini(struct account_walk *walk);

/* One page: {"accounts": [...], "next": CURSOR | null}. */
enum key_result account_list(struct key_store *store, const struct key_table *records,
                             const struct key_query *query, json_t **json, struct error *error);
