/* Idempotency records in a shared store. Each client has its own connections, on its worker's loop. */
#pragma once

#include "base/periodic.h"
#include "db/redis/keyspace.h"
#include "replies/records.h"

struct redis_records {
    struct record_store base;
    struct redis_keyspace *keyspace;
    const struct store_settings *settings;
    struct periodic sweeper;
};

/* For a gateway. It also deletes expired records, until redis_records_fini. `keyspace` and `settings` must
 * outlast the clients. */
bool redis_records_init(struct redis_records *records, struct redis_keyspace *keyspace,
                        const struct store_settings *settings, struct error *error);

/* Accepts all zeroes. */
void redis_records_fini(struct redis_records *records);

/* Stores `mine`, a record that has ended, for `caps.keep_ns` and whatever the other caps. Counts it in
 * `*added`, unless its id was stored already. Blocks. */
bool redis_records_restore(struct redis_keyspace *keyspace, const struct record_query *record,
                           uint64_t *added, struct error *error);
