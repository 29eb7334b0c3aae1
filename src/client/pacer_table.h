/* The pacers that one user's processes share, in a file that each of them maps. There is no daemon: the
 * lock of a process that was killed or stopped is taken from it, and a pacer that it left half written
 * fails its checksum and starts afresh. The file has a fixed size; the pacer that has been of no use for
 * longest makes way. It holds salted digests of credentials. One thread at a time may use a table. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "client/pacer_file.h"

struct pacer_table;

/* The file is in $WEIR_STATE_DIR, or else weir-UID under $TMPDIR or /tmp. Unless `shared`, there is none. */
struct pacer_table *pacer_table_open(bool shared, struct error *error);
void pacer_table_close(struct pacer_table *table);

/* Names the present boot, as opening does. Of a record from another, only the declared limits are kept. */
void pacer_table_set_boot(struct pacer_table *table, struct span boot);

/* pacer_acquire and pacer_observe, now, on the pacer of an identity. The first sets `ask->wall_ns`. */
struct delay pacer_table_acquire(struct pacer_table *table, const struct digest *identity, struct span origin,
                                 struct ticket *ticket, struct ask *ask);
enum retry_timer pacer_table_observe(struct pacer_table *table, const struct digest *identity,
                                     const struct ticket *ticket, const struct route_label *label,
                                     const struct attempt_result *result);

/* For a request that may have reached the server up to `late_ns` after it left, which is no later than now.
 * The declared limits then count it, and those that followed it, from that time. */
void pacer_table_postpone(struct pacer_table *table, const struct digest *identity,
                          const struct ticket *ticket, uint64_t late_ns);

/* Takes or leaves one of an identity's numbered seats, which no other table can then take. A seat is a lock
 * of the kernel's, so it is free as soon as its process dies. */
bool pacer_table_take_seat(struct pacer_table *table, const struct digest *identity, unsigned seat);
void pacer_table_leave_seat(struct pacer_table *table, const struct digest *identity, unsigned seat);

/* A copy of the record in a slot, good until the next call on the table; or NULL if it has none. */
struct pacer_record *pacer_table_read(struct pacer_table *table, size_t slot, uint64_t *owner);

/* Drops all that is known of an origin, and returns for how many credentials. */
size_t pacer_table_forget(struct pacer_table *table, struct span origin);
