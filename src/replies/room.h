/* Whether there is room for a record. replies/redis/lib/occupancy.lua judges the same way in a shared store.
 */
#pragma once

#include "replies/records.h"

/* How many of the next records to expire are tried, to find when there will be room. If they are not enough,
 * the answer is when all have expired. */
enum { RECORD_RELEASES_SEEN = 64 };

/* The bytes stored, as one query sees them. */
struct record_standing {
    struct standing shares;
    uint64_t caller;
};

/* RECORD_OK, or why a claim is refused. */
enum record_result record_room_for_claim(const struct record_standing *standing,
                                         const struct record_query *query);

/* Whether a conclusion may keep its reply. */
bool record_room_for_reply(const struct record_standing *standing, const struct record_query *query);

/* Takes away another record, as when that expires. */
void record_standing_release(struct record_standing *standing, const struct record_query *query,
                             uint64_t caller, uint32_t occupant, uint64_t bytes);
