#include "replies/room.h"

enum { SMALL_REPLY_BYTES = 4096 };

enum record_result record_room_for_claim(const struct record_standing *standing,
                                         const struct record_query *query)
{
    if (standing->caller + RECORD_OVERHEAD_BYTES > query->caps.max_caller_bytes)
        return RECORD_CALLER_FULL;
    if (standing_free_bytes(&standing->shares, query->occupant) < RECORD_OVERHEAD_BYTES)
        return RECORD_STORE_FULL;
    return standing_has_room(&standing->shares, query->occupant, false) ? RECORD_OK : RECORD_CALLER_FULL;
}

/* The reply that crosses a caller's cap or share is still kept, so one whose requests come one at a time
 * loses none. But no large reply gets the last of the room, which would shut everybody else out. */
bool record_room_for_reply(const struct record_standing *standing, const struct record_query *query)
{
    const uint64_t bytes = record_reply_bytes(&query->mine);
    struct record_standing before = *standing;
    record_standing_release(&before, query, query->caller, query->occupant, RECORD_OVERHEAD_BYTES);
    const uint64_t free_bytes = standing_free_bytes(&standing->shares, query->occupant);
    const uint64_t most = bytes <= SMALL_REPLY_BYTES ? free_bytes : free_bytes / 2;
    return bytes <= most && record_room_for_claim(&before, query) == RECORD_OK;
}

static void subtract(uint64_t *count, uint64_t bytes)
{
    *count -= MIN(*count, bytes);
}

void record_standing_release(struct record_standing *standing, const struct record_query *query,
                             uint64_t caller, uint32_t occupant, uint64_t bytes)
{
    subtract(&standing->shares.used, bytes);
    if (caller == query->caller)
        subtract(&standing->caller, bytes);
    if (!occupant)
        return;
    if (occupant == query->occupant)
        subtract(&standing->shares.own, bytes);
    if (occupant >> OCCUPANT_NETWORK_SHIFT == query->occupant >> OCCUPANT_NETWORK_SHIFT)
        subtract(&standing->shares.network, bytes);
    if (!(occupant & OCCUPANT_VERIFIED))
        subtract(&standing->shares.unverified, bytes);
}
