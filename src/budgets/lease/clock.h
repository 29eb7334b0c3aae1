/* The fleet's time, as one gateway knows it. Gateways never compare their own clocks.
 *
 * The fleet's steady time is the store's clock plus a skew that is kept in the store. A gateway follows it on
 * its own steady clock. When the store's clock steps, the first gateway to notice changes the skew to cancel
 * the step. Calendar windows follow a step only if it brings the store's clock nearer to the gateway's. */
#pragma once

#include <weir/limiter.h>

/* All zeroes has never heard from the store. */
struct fleet_clock {
    bool is_set;
    bool is_guess; /* it is from before a reboot, or from another store: the next sample replaces it */
    int64_t least_ns, most_ns; /* bounds on the fleet's steady time less this gateway's */
    int64_t skew_ns;           /* as last read */
    int64_t wanted_skew_ns;    /* what it should be: the next heartbeat replaces `skew_ns` with this */
    int64_t calendar_skew_ns;  /* the fleet's steady time less the calendar's */
    uint64_t sampled_ns;
};

/* The store said `store_ns` and `skew_ns` between two readings of this gateway's steady clock. */
struct clock_sample {
    uint64_t sent_ns, received_ns;
    uint64_t store_ns;
    int64_t skew_ns;
    uint64_t wall_ns; /* this gateway's, when it was received */
};

void fleet_clock_sample(struct fleet_clock *clock, struct clock_sample sample);

/* The earliest that the fleet's time can be. Until the clock is set, `local` itself. */
static inline struct weir_time fleet_clock_now(const struct fleet_clock *clock, struct weir_time local)
{
    const uint64_t steady_ns = local.steady_ns + (uint64_t)clock->least_ns;
    return clock->is_set ? (struct weir_time){steady_ns, steady_ns - (uint64_t)clock->calendar_skew_ns}
                         : local;
}

/* How much later than that it may be. */
static inline uint64_t fleet_clock_error_ns(const struct fleet_clock *clock)
{
    return (uint64_t)(clock->most_ns - clock->least_ns);
}
