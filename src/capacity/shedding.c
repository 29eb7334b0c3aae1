#include "capacity/shedding.h"

#include "base/clock.h"
#include "base/macros.h"

#define UNNEEDED_NS (30 * NS_PER_S) /* a limit that has held nothing back for so long is lifted */
#define REST_NS (5 * NS_PER_S)      /* after a false alarm; each further one doubles it */

enum {
    SERVED_PER_SHED = 10, /* with more than this, shedding brings no limit */
    ROUNDS_PER_PROBE = 16,
    MOST_BAD_ROUNDS = 3,
    /* An upstream that is short of room needs no more. The first may be from a round that saw it shrink. */
    MOST_DEEP_CUTS = 2,
    MOST_FALSE_ALARMS = 6,
};

bool shedding_end_probe(struct shedding *self)
{
    if (self->limit == self->safe_limit)
        return false;
    self->limit = self->safe_limit;
    self->calm_rounds = 0;
    self->probe_failed = true;
    return true;
}

void shedding_note(struct shedding *self, uint32_t load, uint64_t latency_ns)
{
    shedding_end_probe(self);
    /* In a fleet, other gateways keep to a probe's limit for a moment after it has failed. */
    if (self->probe_failed || (self->limit && load > self->limit))
        return;
    self->least_load = self->shed++ ? MIN(self->least_load, load) : load;
    self->shed_ns += (double)latency_ns;
}

static void cut(struct shedding *self, uint32_t limit, uint64_t now_ns)
{
    self->limit = self->safe_limit = MAX(limit, 1);
    self->calm_rounds = 0;
    self->needed_ns = now_ns;
}

static void lift(struct shedding *self)
{
    self->limit = self->safe_limit = self->bad_rounds = 0;
}

/* Each step that holds is followed by a longer one. */
static void probe(struct shedding *self)
{
    const uint32_t step = MIN(2 * (self->limit - self->safe_limit), self->limit / 2);
    self->safe_limit = self->limit;
    self->limit += MAX(step, 1);
}

static void judge(struct shedding *self, struct shedding_round round, uint64_t now_ns)
{
    const double working = round.load * MAX(1 - self->shed_ns / MAX(round.busy_ns, 1), 0);
    const uint32_t fitting = (uint32_t)(working + 0.5);
    const bool is_deep = self->shed && working < 0.75 * round.load;
    self->deep_cuts = is_deep && self->deep_cuts ? self->deep_cuts + 1 : 0;
    if (!self->limit) {
        self->deep_cuts = is_deep;
        /* What is shed even at a usual load, as by a broken route, is not shed for want of room. */
        if (self->shed * SERVED_PER_SHED > round.served && self->least_load > MAX(fitting, 1) &&
            now_ns >= self->rests_until_ns)
            cut(self, fitting, now_ns);
    } else if (self->shed && (self->bad_rounds++ == MOST_BAD_ROUNDS || self->deep_cuts > MOST_DEEP_CUTS)) {
        lift(self);
        self->rests_until_ns = now_ns + (REST_NS << self->false_alarms);
        self->false_alarms += self->false_alarms < MOST_FALSE_ALARMS;
    } else if (self->shed) {
        cut(self, MIN(fitting, self->limit - 1), now_ns);
    } else if (round.held_back) {
        self->needed_ns = now_ns;
        self->bad_rounds = 0;
        if (++self->calm_rounds >= ROUNDS_PER_PROBE)
            probe(self);
    } else if (now_ns - self->needed_ns > UNNEEDED_NS) {
        lift(self);
        self->false_alarms = 0;
    }
}

void shedding_end_round(struct shedding *self, struct shedding_round round, uint64_t now_ns)
{
    judge(self, round, now_ns);
    self->shed = 0;
    self->shed_ns = 0;
    self->probe_failed = false;
}
