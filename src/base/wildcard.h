#pragma once

#include "base/span.h"

/* Whether all of `text` matches, where each * stands for any bytes or none. The time is linear in `text`. */
bool wildcard_matches(struct span pattern, struct span text);
