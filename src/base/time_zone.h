/* The system's time zones (tzdata). */
#pragma once

#include "base/error.h"
#include "base/span.h"

/* Whether `name` is one, as Europe/Kyiv is. It reads a file, in $TZDIR or else /usr/share/zoneinfo. */
bool time_zone_check(struct span name, struct error *error);
