/* Idempotency records in a shared store. They share one slot, so that the caps are exact:
 *
 *   PREFIX:{records}:ID          a hash for each record
 *   PREFIX:{records}:due         a sorted set of their IDs by expiry
 *   PREFIX:{records}:sizes       a hash of the bytes stored for each caller, and for `all`
 *   PREFIX:{records}:ledger      the charges to `sizes`: a sorted set of entries, by when to refund them
 *   PREFIX:{records}:lots        the same for the shares in `sizes`: see lib/occupancy.lua
 *   PREFIX:{records}:signatures  a sorted set of "SIGNATURE:ENTRY", in the order of the alphabet
 *
 * An entry is "CALLER:BYTES:TOKEN", and for a record with a signature also ":SIGNATURE:BODY".
 *
 * A claim is known by its query's `token`, which makes each script safe to run twice. A running claim reads
 * as lost once its gateway has not renewed it for five seconds.
 *
 * A claim runs out, or a record expires, only when both the store's clock and the gateway's say so. Redis
 * would expire keys by its own alone, so they have no time to live: gateways delete them. */
#pragma once

#include "db/redis/keyspace.h"
#include "replies/records.h"

/* Fills in the empty `args`, and returns the script to call with them. */
const char *record_script_prepare(enum record_step step, const char *prefix, const struct record_query *query,
                                  struct redis_args *args);

/* Deletes some of the expired records. True if more may remain. It blocks, and leaves a store that fails to
 * be reported by whatever needs it. */
bool record_script_sweep(struct redis_keyspace *keyspace, struct record_store *store);

/* Reads the reply to a recall or a claim, and sets `found`. */
enum record_result record_script_result(const redisReply *reply, struct record_query *query);

/* Visits each live record until `visit` fails. One that is running reads as lost. Only the first
 * RECORD_SIGNATURE_BYTES of its signature are known. It blocks. */
bool record_script_each(struct redis_keyspace *keyspace, record_visitor *visit, void *context,
                        struct error *error);
