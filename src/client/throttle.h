/* Finds the rate of a server that refuses without saying what it allows. Until the first refusal there is no
 * limit. Then the rate starts low and climbs quickly; from the second, each refusal cuts it and it creeps
 * back, by so little per success that refusals stay under 3% of requests. */
#pragma once

#include "base/units.h"

struct throttle {
    double per_s; /* 0 for no limit */
    bool cruising;
    uint64_t since_ns;  /* the last cut, or the first request */
    uint64_t successes; /* since then */
};

struct rate throttle_rate(const struct throttle *throttle);

/* `held` says that the request had waited for the throttle: only then does a success raise the rate. */
void throttle_succeed(struct throttle *throttle, bool held);

/* The pause after a refusal that names none, if several requests passed before it; otherwise 0. */
uint64_t throttle_pause_ns(const struct throttle *throttle);

/* For the first refusal of a round, which is followed by a pause of `pause_ns`. */
void throttle_cut(struct throttle *throttle, uint64_t pause_ns, uint64_t now_ns);
