/* Shares of room that cannot be taken back: a live budget is never forgotten, nor is an idempotency record.
 *
 * So the biggest occupant gives way by being the first that may add no more. Its share is a multiple of
 * free * free / pool, which lets one alone have most of the pool, and yet leaves about 1/k of it free after k
 * have each taken all they can. With a share in plain proportion to what is free, 1/2^k would be left.
 *
 * An occupant is whoever cannot easily pose as another: a verified tenant, an IPv4 address or an IPv6 /48.
 * Addresses are also counted by network, a /16 or a /32. replies/redis/lib/occupancy.lua has the same rule.
 */
#pragma once

#include <stdatomic.h>

#include "base/ip.h"

/* An occupant is a number, with its network in the upper half. It is stored. 0 is nobody, who has no share
 * and is not counted. */
#define OCCUPANT_VERIFIED (UINT32_C(1) << 30)
enum { OCCUPANT_NETWORK_SHIFT = 16, OCCUPANT_NETWORKS = 1 << 15 };

/* `subscriber` is from ip_subscriber. */
uint32_t occupant_of_address(const struct ip *subscriber);
uint32_t occupant_of_name(struct span verified_name);

/* Bytes, as one occupant sees them. */
struct standing {
    uint64_t own, network;
    uint64_t unverified; /* of all such occupants together */
    uint64_t used, most; /* of everybody */
};

/* What is left of the room that such an occupant may use. */
uint64_t standing_free_bytes(const struct standing *standing, uint32_t occupant);

/* Whether an occupant may add to what it has. `favoured` is for what it would least like to go without. */
bool standing_has_room(const struct standing *standing, uint32_t occupant, bool favoured);

/* What the occupants of the table of budgets have. Any thread may use it; each count stands alone. */
struct occupancy {
    _Atomic uint64_t verified, unverified;
    _Atomic uint64_t networks[OCCUPANT_NETWORKS];
    _Atomic uint64_t occupants[OCCUPANT_NETWORKS]; /* by hash, so now and then two share a count */
};

void occupancy_change(struct occupancy *occupancy, uint32_t occupant, size_t from_bytes, size_t to_bytes);

enum room {
    ROOM_FREE,
    ROOM_FULL,      /* there is none for this occupant, although it has little */
    ROOM_OVER_SHARE /* there is none because it or its network has much */
};

/* `most` is 0 for no cap. */
enum room occupancy_room(const struct occupancy *occupancy, uint32_t occupant, bool favoured, uint64_t used,
                         uint64_t most);
