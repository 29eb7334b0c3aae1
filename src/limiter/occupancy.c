#include "limiter/occupancy.h"

#include "base/hash.h"
#include "base/macros.h"

enum {
    UNVERIFIED_FACTOR = 2, /* one alone gets half of its pool */
    VERIFIED_FACTOR = 16,  /* and this one over three quarters */
    /* Refusals are favoured too, so they count towards bans until the occupant has this many shares. At an
     * overflow budget they never count. */
    FAVOURED_FACTOR = 8,
    /* A network with more than two shares is crowded, and leaves each of its addresses a small part of one.
     * With 16 it may add nothing. */
    CROWDED_SHARES = 2,
    CROWDED_DIVISOR = 32,
    NETWORK_SHARES = 16,
};

/* Fibonacci hashing: numbers that are near each other land far apart. */
static uint32_t scatter(uint32_t number, unsigned bits)
{
    return (uint32_t)(number * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits));
}

static uint32_t read_two(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] << 8 | bytes[1];
}

uint32_t occupant_of_address(const struct ip *subscriber)
{
    const uint8_t *bytes = subscriber->bytes;
    const bool is_v4 = bytes[10] == 0xff; /* a subscriber's IPv6 address ends in zeroes */
    const uint32_t network = is_v4 ? read_two(bytes + 12) : read_two(bytes) << 16 | read_two(bytes + 2);
    const uint32_t number =
        scatter(network, 14) << OCCUPANT_NETWORK_SHIFT | read_two(bytes + (is_v4 ? 14 : 4));
    return MAX(number, 1);
}

uint32_t occupant_of_name(struct span verified_name)
{
    return OCCUPANT_VERIFIED | (uint32_t)hash_span(verified_name, 0) % OCCUPANT_VERIFIED;
}

uint64_t standing_free_bytes(const struct standing *standing, uint32_t occupant)
{
    const uint64_t half = standing->most / 2,
                   free_bytes = standing->most - MIN(standing->used, standing->most);
    if (occupant & OCCUPANT_VERIFIED)
        return free_bytes;
    return MIN(free_bytes, half - MIN(standing->unverified, half));
}

bool standing_has_room(const struct standing *standing, uint32_t occupant, bool favoured)
{
    const bool verified = occupant & OCCUPANT_VERIFIED;
    const uint64_t pool = verified ? standing->most : standing->most / 2;
    const uint64_t free_bytes = standing_free_bytes(standing, occupant);
    if (free_bytes == 0)
        return false;

    const unsigned factor = verified ? VERIFIED_FACTOR : UNVERIFIED_FACTOR;
    uint64_t share = (uint64_t)((double)free_bytes * (double)free_bytes / (double)pool * factor);
    if (standing->network > share * NETWORK_SHARES)
        return false;
    if (favoured)
        share *= FAVOURED_FACTOR;
    if (standing->network > share * CROWDED_SHARES)
        share /= CROWDED_DIVISOR;
    return standing->own <= share;
}

static size_t cell_of(uint32_t occupant)
{
    _Static_assert(OCCUPANT_NETWORKS == 1 << 15, "that is how many cells there are");
    return scatter(occupant, 15);
}

void occupancy_change(struct occupancy *occupancy, uint32_t occupant, size_t from_bytes, size_t to_bytes)
{
    if (!occupant || from_bytes == to_bytes)
        return;
    _Atomic uint64_t *const counts[] = {
        occupant & OCCUPANT_VERIFIED ? &occupancy->verified : &occupancy->unverified,
        &occupancy->networks[occupant >> OCCUPANT_NETWORK_SHIFT],
        &occupancy->occupants[cell_of(occupant)],
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        atomic_fetch_add_explicit(counts[i], (uint64_t)to_bytes - from_bytes, memory_order_relaxed);
}

enum room occupancy_room(const struct occupancy *occupancy, uint32_t occupant, bool favoured, uint64_t used,
                         uint64_t most)
{
    enum { LITTLE_BYTES = 1024, LITTLE_DIVISOR = 8192 };
    if (!occupant || !most)
        return ROOM_FREE;
    const uint64_t network = occupancy->networks[occupant >> OCCUPANT_NETWORK_SHIFT];
    const uint64_t cell = occupancy->occupants[cell_of(occupant)];
    const struct standing standing = {MIN(cell, network), network, occupancy->unverified, used, most};
    if (standing_has_room(&standing, occupant, favoured))
        return ROOM_FREE;
    const uint64_t little = MAX(LITTLE_BYTES, most / LITTLE_DIVISOR);
    return standing.own <= little && network <= little * NETWORK_SHARES ? ROOM_FULL : ROOM_OVER_SHARE;
}
