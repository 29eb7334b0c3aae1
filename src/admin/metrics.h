/* /metrics: usage's counters, and the state of the rest of the gateway. */
#pragma once

#include "admin/state.h"

void metrics_serve(struct admin *admin, const struct config *config, struct exchange *exchange);
