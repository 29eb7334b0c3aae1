/* What time a gateway takes it to be. Pure: the machine's clocks come in as readings.
 *
 * Steady time counts the time that has passed, in this process and between processes, by the machine's
 * monotonic clock. Wall time is that plus a lead, which changes only once the system clock has shown another
 * for CLOCK_PATIENCE_NS. So a step that is taken back before then changes nothing at all.
 *
 * Only the system clock knows how long a machine was off. After a reboot both times go on from where they
 * were saved, and skip the gap as soon as it is believed: at once if it is short, and otherwise when the
 * machine has been up for CLOCK_PATIENCE_NS, which is its chance to set its clock right. For the expiry of
 * keys, and with a shared store, the gap always counts at once.
 *
 * The wait for a step to last goes on across a restart, and each step is logged. Once it is followed, a step
 * forwards ends the fixed windows whose end it passes, but deletes no usage sooner. A step backwards moves
 * what is spent to the new date's window, and back again if the step is undone within a week. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"

#define CLOCK_PATIENCE_NS (300 * NS_PER_S)

struct clock_reading {
    uint64_t boot; /* differs whenever the monotonic clock has started anew. Never 0. */
    uint64_t monotonic_ns, system_ns;
};

struct clock_state {
    uint64_t boot, monotonic_ns, steady_ns; /* at the latest reading */
    struct clock_lead lead;
    int64_t shown_lead_ns;   /* the system clock's */
    uint64_t shown_since_ns; /* in steady time; 0 while it agrees */
    bool rebooted;           /* and the gap has not been counted */
};

/* The state of a clock that read `wall_ns` at some time before this boot. */
struct clock_state clock_state_at(uint64_t wall_ns);

static inline uint64_t clock_state_wall(const struct clock_state *state)
{
    return state->steady_ns + (uint64_t)state->lead.now_ns;
}

/* Brings a state up to a reading. A gap is believed at once unless `patient`. */
void clock_state_advance(struct clock_state *state, struct clock_reading reading, bool patient);

/* Ends the wait if a second clock, which has this lead, sides with the system's against ours. True if so. */
bool clock_state_confirm(struct clock_state *state, int64_t lead_ns);

enum clock_step {
    CLOCK_STEP_NONE,
    CLOCK_STEP_TAKEN,
    CLOCK_STEP_RETURN, /* forward, to where the clock would be had it not been set back before */
};

/* Follows the system clock, if it has disagreed for long enough. */
enum clock_step clock_state_follow(struct clock_state *state);

/* Eight-byte fields, of which the first is the format's version and the last a checksum. */
void clock_state_write(const struct clock_state *state, struct buf *out);
bool clock_state_read(struct clock_state *state, struct span bytes);
