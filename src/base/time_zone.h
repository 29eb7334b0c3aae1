/* The system's time zones (tzdata). */
#pragma once

#include "base/error.h"
#include "base/tzif.h"

/* The zone with a name such as Europe/Kyiv, which lasts as long as the process; or NULL. The first call for a
 * zone reads its file, in $TZDIR or else /usr/share/zoneinfo. Safe from any thread. */
const struct time_zone *time_zone_get(struct span name, struct error *error);

static inline const char *time_zone_name(const struct time_zone *zone)
{
    return zone ? zone->name : "UTC";
}
