#include "budgets/lease/clock.h"

#include "base/clock.h"
#include "base/macros.h"

/* NTP slews a smaller error away, and steps for one over 128 ms. */
#define LEAST_STEP_NS ((int64_t)(100 * NS_PER_MS))

enum { NS_PER_DRIFT = 5000 }; /* two clocks may drift apart by 200 parts in a million */

static uint64_t distance(uint64_t a_ns, uint64_t b_ns)
{
    return MAX(a_ns, b_ns) - MIN(a_ns, b_ns);
}

/* A step forwards begins new windows, and cannot be taken back. So a large one needs a second opinion. */
static void set_calendar(struct fleet_clock *clock, struct clock_sample sample)
{
    const uint64_t steady_ns = sample.received_ns + (uint64_t)clock->least_ns;
    const uint64_t calendar_ns = steady_ns - (uint64_t)clock->calendar_skew_ns;
    const uint64_t store_ns = steady_ns - (uint64_t)clock->wanted_skew_ns;
    if (distance(store_ns, calendar_ns) < NS_PER_S ||
        distance(store_ns, sample.wall_ns) < distance(calendar_ns, sample.wall_ns))
        clock->calendar_skew_ns = clock->wanted_skew_ns;
}

/* Whether a sample that is `gap_ns` away from this gateway's idea of the fleet's time comes from a step of
 * the store's clock. If the skew has changed too, another gateway may have a better idea, or it may have
 * cancelled a step that has since been taken back. This gateway's own clock tells which. */
static bool is_step(const struct fleet_clock *clock, struct clock_sample sample, int64_t gap_ns)
{
    if (sample.skew_ns == clock->skew_ns)
        return gap_ns > LEAST_STEP_NS;
    const uint64_t sampled_ns = sample.store_ns + (uint64_t)sample.skew_ns;
    const uint64_t expected_ns = sample.received_ns + (uint64_t)clock->least_ns;
    return gap_ns > (int64_t)NS_PER_S &&
           distance(sampled_ns, sample.wall_ns) > distance(expected_ns, sample.wall_ns);
}

void fleet_clock_sample(struct fleet_clock *clock, struct clock_sample sample)
{
    if (clock->is_guess)
        *clock = (struct fleet_clock){0};
    const uint64_t fleet_ns = sample.store_ns + (uint64_t)sample.skew_ns;
    const int64_t least_ns = (int64_t)(fleet_ns - sample.received_ns);
    const int64_t most_ns = (int64_t)(fleet_ns + NS_PER_US - sample.sent_ns);
    const int64_t drift_ns = (int64_t)((sample.received_ns - clock->sampled_ns) / NS_PER_DRIFT);

    clock->least_ns -= drift_ns;
    clock->most_ns += drift_ns;
    clock->sampled_ns = sample.received_ns;
    clock->wanted_skew_ns = sample.skew_ns;

    const int64_t gap_ns = MAX(least_ns - clock->most_ns, clock->least_ns - most_ns);
    if (clock->is_set && gap_ns <= 0) {
        clock->least_ns = MAX(clock->least_ns, least_ns);
        clock->most_ns = MIN(clock->most_ns, most_ns);
    } else if (clock->is_set && is_step(clock, sample, gap_ns)) {
        clock->wanted_skew_ns += clock->least_ns / 2 + clock->most_ns / 2 - least_ns / 2 - most_ns / 2;
    } else {
        clock->least_ns = least_ns;
        clock->most_ns = most_ns;
    }
    clock->skew_ns = sample.skew_ns;
    clock->is_set = true;
    set_calendar(clock, sample);
}
