#include "capacity/shedding.h"

#include "base/clock.h"
#include "base/macros.h"

#define UNNEEDED_NS (30 * NS_PER_S) /* a limit that has held nothing back for so long is lifted */
#define REST_NS (5 * NS_PER_S)      /* after a false alarm; each further one doubles it */

enum {
    SERVED_PER_SHED = 10, /* with more than this, shedding brings no limit */
    ROUNDS_PER_PROBE = 16,
    MOST_BAD_ROUNDS = 3,
    MOST_FALSE_ALARMS = 6,
};

void shedding_note(struct shedding *self, uint32_t load, uint64_t latency_ns)
{
    if (self->limit > self->safe_limit) { /* the probe has failed */
        self->limit = self->safe_limit;
        self->calm_rounds = 0;
    }
    if (self->limit && load > self->limit)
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
    if (!self->limit) {
        /* What is shed even at a usual load, as by a broken route, is not shed for want of room. */
        if (self->shed * SERVED_PER_SHED > round.served && self->least_load > MAX(fitting, 1) &&
            now_ns >= self->rests_until_ns)
            cut(self, fitting, now_ns);
    } else if (self->shed && self->bad_rounds++ == MOST_BAD_ROUNDS) {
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
}
