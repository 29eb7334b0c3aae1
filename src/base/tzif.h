/* A time zone's offsets from UTC, and the files of tzdata that they are read from (RFC 8536). No I/O. */
#pragma once

#include "base/span.h"

enum { TIME_ZONE_NAME_MOST = 64 };

/* An offset, which holds until the next one's time. */
struct zone_offset {
    int64_t from_s; /* Unix time */
    int32_t east_s;
};

struct time_zone {
    struct time_zone *next; /* among those that are loaded */
    char name[TIME_ZONE_NAME_MOST + 1];
    size_t count;
    struct zone_offset offsets[]; /* in order; the first is from INT64_MIN */
};

/* A zone with no name, for `free`. Its rules are followed until 2200. NULL for anything but a file of version
 * 2 or later, or without memory. */
struct time_zone *tzif_parse(struct span file);

/* The position of the offset that holds at a time. */
static inline size_t time_zone_find(const struct time_zone *zone, int64_t unix_s)
{
    size_t low = 0;
    for (size_t high = zone->count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        if (zone->offsets[middle].from_s <= unix_s)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* What to add to a Unix time for the zone's clock. A NULL zone is UTC. */
static inline int32_t time_zone_offset_s(const struct time_zone *zone, int64_t unix_s)
{
    return zone ? zone->offsets[time_zone_find(zone, unix_s)].east_s : 0;
}
