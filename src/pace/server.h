#pragma once

#include "pace/relay.h"

/* Runs until SIGINT or SIGTERM. The caller sets the first fields of `relay`, and zeroes the rest. */
bool pace_serve(struct relay *relay, struct error *error);
