/* Only a path that is spelled exactly as a pattern has it earns that route's lenient settings. */
#pragma once

#include "config/config.h"

bool path_matches_as_written(const struct pattern *pattern, struct span path);
