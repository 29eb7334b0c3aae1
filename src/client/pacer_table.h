/* The pacers that one user's processes share, in a file that each of them maps. There is no daemon: the
 * lock of a process that was killed or stopped is taken from it, and a pacer that it left half written
 * fails its checksum and starts afresh. The file has a fixed size; the pacer that has gone unused longest
 * makes way. It holds salted digests of credentials, and no URLs. One thread at a time may use a table. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "client/pacer.h"

struct pacer_table;

/* The file is in $WEIR_STATE_DIR, or else weir-UID under $TMPDIR or /tmp. Unless `shared`, there is none. */
struct pacer_table *pacer_table_open(bool shared, struct error *error);
void pacer_table_close(struct pacer_table *table);

/* pacer_acquire and pacer_observe, now, on the pacer of an identity. */
struct delay pacer_table_acquire(struct pacer_table *table, const struct digest *identity,
                                 struct ticket *ticket, struct rate rate);
void pacer_table_observe(struct pacer_table *table, const struct digest *identity,
                         const struct ticket *ticket, const struct attempt_result *result);
