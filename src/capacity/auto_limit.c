#include "capacity/auto_limit.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"

#define TOLERATED_NS (5 * NS_PER_MS) /* a delay that is taken for noise */
#define SHORTEST_ROUND_NS (100 * NS_PER_MS)
#define LONG_ROUND_NS (30 * NS_PER_S) /* doubts lengthen a round up to this */
#define UNNEEDED_NS (30 * NS_PER_S)   /* a limit that has held nothing back for so long is lifted */
#define FILLING_NS (2 * NS_PER_MS)    /* requests that start as a limit rises have not yet met its queue */
#define DIP (2.0 / 3)
#define TELLING_SPREAD 1.2
#define STEERING_SPREAD 1.6
#define HEADROOM 1.25
#define TRIAL_CUT 0.72 /* a trial is judged once the load is down to this much */

enum {
    ROUND_SAMPLES = 16,
    MOST_DOUBTS = 5,
    CALM_ROUNDS = 4,
    ROUNDS_PER_DIP = 40,
    ROUNDS_PER_DOUBT = 64,
    LEAST_DIPPED_LOAD = 6,
    MOST_LIMIT = 1000000
};

static void begin_round(struct auto_limit *self, uint64_t now_ns)
{
    self->round = (struct auto_round){.began_ns = now_ns, .least_load = UINT32_MAX};
    for (size_t i = 0; i < AUTO_ENDPOINTS; i++)
        self->endpoints[i] = (struct auto_endpoint){.base_ns = self->endpoints[i].base_ns};
}

void auto_limit_init(struct auto_limit *self, bool may_be_full, uint64_t now_ns)
{
    memset(self, 0, sizeof *self);
    self->rounds_to_first_dip = may_be_full ? 2 : 0; /* the first round misses what was in flight */
    begin_round(self, now_ns);
}

void auto_limit_observe(struct auto_limit *self, uint64_t elapsed_ns, uint32_t own_running,
                        uint32_t all_running, bool held_back)
{
    self->round.own_busy_ns += (double)elapsed_ns * own_running;
    self->round.all_busy_ns += (double)elapsed_ns * all_running;
    self->round.held_back |= held_back && elapsed_ns > 0;
}

/* Measuring */

static uint64_t delay_of(const struct auto_endpoint *endpoint)
{
    return endpoint->least_ns - MIN(endpoint->least_ns, endpoint->base_ns + TOLERATED_NS);
}

static int ascending(const void *a, const void *b)
{
    const uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

struct median {
    uint64_t ns;
    double spread; /* between the middle latencies. A queue adds the same delay to most, so they lie close. */
};

static struct median median_of(const struct auto_history *history)
{
    uint64_t sorted[AUTO_RECENT];
    memcpy(sorted, history->recent_ns, sizeof sorted);
    qsort(sorted, AUTO_RECENT, sizeof *sorted, ascending);
    const uint64_t low_ns = MAX(sorted[AUTO_RECENT / 3], 1), high_ns = sorted[AUTO_RECENT * 3 / 4];
    return (struct median){sorted[AUTO_RECENT / 2], (double)high_ns / (double)low_ns};
}

/* An uneven median is noisy, so it may be low by chance, and is not kept as the calm latency. */
static uint64_t median_delay(struct auto_history *history)
{
    const struct median median = median_of(history);
    if (median.spread <= STEERING_SPREAD)
        history->calm_ns = MIN(history->calm_ns, (double)median.ns);
    return median.ns - MIN(median.ns, (uint64_t)history->calm_ns + TOLERATED_NS);
}

static bool is_jump(double from_ns, uint64_t to_ns)
{
    return (double)to_ns > 3 * from_ns + TOLERATED_NS;
}

static bool is_far_from_calm(const struct auto_history *history, uint32_t load, uint64_t latency_ns)
{
    return load / 3 > history->calm_load && is_jump(history->calm_ns, latency_ns);
}

/* Whether the busiest endpoint's median shows a long queue that its fastest answers do not. */
static bool queue_is_overtaken(struct auto_limit *self)
{
    struct auto_history *history = &self->histories[self->round.busiest];
    const struct median median = median_of(history);
    if (median.spread > TELLING_SPREAD || delay_of(&self->endpoints[self->round.busiest]) >= median.ns / 3)
        return false;
    /* The first answer may have been a lucky one. If this guess is too high, the dips will correct it. */
    const double guess_ns = MAX((double)history->first_ns, (double)median.ns / 8);
    if (self->round.least_load / 3 > history->calm_load && history->climbed_ns >= median.ns &&
        is_jump(guess_ns, median.ns))
        history->calm_ns = MIN(history->calm_ns, guess_ns);
    return is_far_from_calm(history, self->round.least_load, median.ns);
}

/* The delay that every endpoint has met. */
static uint64_t common_delay(const struct auto_limit *self)
{
    uint64_t least_ns = UINT64_MAX;
    for (size_t i = 0; i < AUTO_ENDPOINTS; i++)
        if (self->endpoints[i].fresh)
            least_ns = MIN(least_ns, delay_of(&self->endpoints[i]));
    return least_ns;
}

/* An endpoint with many samples speaks for itself, so that one that skips the queue, such as a health check,
 * does not hide it. */
static struct auto_finding measure(struct auto_limit *self, uint64_t now_ns)
{
    const struct auto_round *round = &self->round;
    double delayed_ns = 0, answered = 0;
    for (size_t i = 0; i < AUTO_ENDPOINTS; i++) {
        const struct auto_endpoint *endpoint = &self->endpoints[i];
        const bool has_many = endpoint->fresh >= ((uint32_t)ROUND_SAMPLES << self->doubts) / 2;
        uint64_t delay_ns = has_many ? delay_of(endpoint) : self->common_delay_ns;
        if (self->by_median && endpoint->answered > AUTO_RECENT / 2 &&
            self->histories[i].count >= AUTO_RECENT)
            delay_ns = median_delay(&self->histories[i]);
        delayed_ns += endpoint->answered * (double)delay_ns;
        answered += endpoint->answered;
    }
    uint64_t latency_ns = self->endpoints[round->busiest].least_ns;
    if (self->by_median)
        latency_ns = median_of(&self->histories[round->busiest]).ns;
    double load = round->all_busy_ns / (double)(now_ns - round->began_ns);
    if (self->limit)
        load = MIN(load, self->limit);
    /* The two sums differ by the requests that straddle the round's ends. The larger is the careful one. */
    const double queued = load * delayed_ns / MAX(round->own_busy_ns, round->latency_ns);
    return (struct auto_finding){.load = load,
                                 .least_load = round->least_load,
                                 .queued = MIN(queued, round->least_load - 1.0),
                                 .delay_ns = delayed_ns / answered,
                                 .latency_ns = latency_ns};
}

/* Deciding */

static void measure_bases_again(struct auto_limit *self)
{
    for (size_t i = 0; i < AUTO_ENDPOINTS; i++) {
        self->endpoints[i].base_ns = self->endpoints[i].least_ns;
        struct auto_history *history = &self->histories[i];
        history->calm_ns = MAX(history->calm_ns, (double)median_of(history).ns);
        history->climbed_ns = 0; /* its first answer is no measure any more */
    }
    self->common_delay_ns = 0;
}

/* A real queue's delay falls at least as fast as the load, and does not vanish while much of it is left. */
static bool trial_holds(struct auto_limit *self, const struct auto_finding *now)
{
    const struct auto_finding *before = &self->before_trial;
    const double kept = now->least_load / before->least_load;
    const double left = before->queued - (before->least_load - now->least_load);
    if (now->delay_ns == 0)
        return left < now->least_load / 5 + 1;
    if (now->delay_ns <= before->delay_ns * (1 + kept) / 2)
        return true;
    measure_bases_again(self);
    return false;
}

static void set_limit(struct auto_limit *self, double wanted, const struct auto_finding *finding)
{
    const uint32_t limit = (uint32_t)MIN(wanted + 0.5, MOST_LIMIT);
    if (self->limit && limit > self->limit) {
        self->before_trial.load = 0;
    } else if (limit != self->limit && self->before_trial.load == 0) {
        self->before_trial = *finding;
        self->limit_before_trial = self->limit;
    }
    self->limit = MAX(limit, 1);
}

static double limit_that_fits(const struct auto_finding *finding)
{
    return HEADROOM * (finding->load - finding->queued) + 1;
}

/* Ends a trial that can be judged, and returns whether that has set the limit. Once the queue has proved
 * real, the next cut may be bolder. */
static bool judge_trial(struct auto_limit *self, const struct auto_finding *finding)
{
    /* A delay that has grown shows only that something else has changed. */
    if (finding->delay_ns > 1.25 * self->before_trial.delay_ns + TOLERATED_NS)
        self->before_trial.load = 0;
    if (self->before_trial.load == 0 || finding->least_load > TRIAL_CUT * self->before_trial.least_load)
        return false;
    const bool holds = trial_holds(self, finding);
    const double fitting = MAX(limit_that_fits(&self->before_trial), self->limit / 8.0);
    self->before_trial.load = 0;
    if (!holds) {
        self->doubts += self->doubts < MOST_DOUBTS;
        self->limit = self->limit_before_trial;
        self->rounds_since_dip = 1;
        return true;
    }
    self->doubts -= self->doubts > 0;
    if (finding->delay_ns == 0 || fitting > TRIAL_CUT * self->limit)
        return false;
    set_limit(self, fitting, finding);
    return true;
}

/* A base may hold some queue, as when it was measured in a burst. So after the first cut, and now and then,
 * the limit dips for as long as that makes answers faster. */
static double next_limit(struct auto_limit *self, const struct auto_finding *finding)
{
    const bool got_faster =
        finding->latency_ns &&
        finding->latency_ns + MAX(TOLERATED_NS, finding->latency_ns / 5) < self->last.latency_ns;
    const bool dips_further = self->rounds_since_dip == 0 && got_faster;
    self->calm_rounds = finding->delay_ns == 0 ? self->calm_rounds + 1 : 0;
    if (!dips_further && self->calm_rounds > CALM_ROUNDS)
        return 2.0 * self->limit;
    double fitting = limit_that_fits(finding);
    if (dips_further || ++self->rounds_since_dip >= ROUNDS_PER_DIP) {
        self->rounds_since_dip = self->calm_rounds = 0;
        fitting = MIN(fitting, self->limit * DIP);
    }
    return MAX(fitting, self->limit / 2.0);
}

/* A queue that goes while the load stays was more likely a run of slow answers, from an endpoint that is only
 * sometimes fast. Longer rounds will catch its fast ones. */
static void update_doubts(struct auto_limit *self, const struct auto_finding *finding)
{
    const struct auto_finding *last = &self->last;
    if (!self->round.held_back && last->queued > last->load / 2 && finding->delay_ns == 0 &&
        finding->least_load > 0.9 * last->least_load)
        self->doubts += self->doubts < MOST_DOUBTS;
    else if (++self->rounds % ROUNDS_PER_DOUBT == 0)
        self->doubts -= self->doubts > 0;
}

static void make_first_cut(struct auto_limit *self, const struct auto_finding *finding, uint64_t now_ns)
{
    self->needed_ns = now_ns;
    self->before_trial.load = 0;
    self->rounds_since_dip = 0;
    set_limit(self, MAX(limit_that_fits(finding), finding->least_load / 2), finding);
}

/* A long queue that has come with a rise in load needs no second round to confirm it. It may still have been
 * growing, so only the load that the fastest answers met is judged. Returns whether that has set a limit. */
static bool meet_surge(struct auto_limit *self, const struct auto_finding *finding, uint64_t now_ns)
{
    const struct auto_history *history = &self->histories[self->round.busiest];
    if (self->limit || finding->least_load < 1.25 * self->last.least_load ||
        !is_far_from_calm(history, self->round.least_load, finding->latency_ns))
        return false;
    struct auto_finding met = *finding;
    met.load = MIN(met.load, met.least_load);
    met.queued = met.load * MIN(met.delay_ns / (double)met.latency_ns, 1);
    if (met.queued < 0.8 * met.load) /* a cut might leave too little of it to judge the trial by */
        return false;
    make_first_cut(self, &met, now_ns);
    return true;
}

static void decide(struct auto_limit *self, const struct auto_finding *finding, uint64_t now_ns)
{
    update_doubts(self, finding);
    if (judge_trial(self, finding) || meet_surge(self, finding, now_ns))
        return;
    if (self->rounds_to_first_dip && --self->rounds_to_first_dip == 0 &&
        finding->least_load >= LEAST_DIPPED_LOAD) {
        self->needed_ns = now_ns;
        set_limit(self, finding->least_load * DIP, finding);
        return;
    }
    /* A long queue that has only just appeared may be a passing one, or have been measured half grown. */
    const bool is_long = finding->queued > finding->load / 3;
    if (is_long && finding->delay_ns > 1.5 * self->last.delay_ns)
        return;
    if (self->limit && self->round.held_back) {
        self->needed_ns = now_ns;
        set_limit(self, next_limit(self, finding), finding);
    } else if (is_long) {
        make_first_cut(self, finding, now_ns);
    } else if (now_ns - self->needed_ns > UNNEEDED_NS) {
        self->before_trial.load = 0;
        self->limit = 0;
    }
}

/* Sampling */

static void add_to_history(struct auto_history *history, uint32_t load, uint64_t latency_ns)
{
    enum { MOST_AVERAGED = 16 };
    /* The first requests of a surge start at a low load, but may end up behind the rest. They count only for
     * want of better samples. */
    const bool was_overtaken = history->last_load / 3 > load;
    history->last_load = load;
    if (history->count == 0)
        history->first_ns = history->climbed_ns = latency_ns;
    if (history->climbed_ns && !is_jump((double)history->climbed_ns, latency_ns))
        history->climbed_ns = MAX(history->climbed_ns, latency_ns);
    history->recent_ns[history->count++ % AUTO_RECENT] = latency_ns;
    if (!history->calm_load || load < history->calm_load)
        history->calm_load = load;
    if (load / 2 > history->calm_load || (was_overtaken && history->calm_count == MOST_AVERAGED))
        return;
    history->calm_count += history->calm_count < MOST_AVERAGED;
    history->calm_ns += ((double)latency_ns - history->calm_ns) / history->calm_count;
}

static void record(struct auto_limit *self, struct auto_sample sample, uint64_t latency_ns)
{
    struct auto_endpoint *endpoint = &self->endpoints[sample.endpoint % AUTO_ENDPOINTS];
    add_to_history(&self->histories[sample.endpoint % AUTO_ENDPOINTS], sample.load, latency_ns);
    endpoint->answered++;
    endpoint->latency_ns += latency_ns;
    if (endpoint->latency_ns > self->endpoints[self->round.busiest].latency_ns)
        self->round.busiest = sample.endpoint % AUTO_ENDPOINTS;
    self->round.latency_ns += (double)latency_ns;
    if (!endpoint->base_ns) {
        /* A new endpoint has met the same queue as the others. */
        endpoint->base_ns = latency_ns - MIN(self->common_delay_ns, latency_ns - 1);
        return;
    }
    endpoint->base_ns = MIN(endpoint->base_ns, latency_ns);
    if (sample.started_ns < self->round.began_ns + FILLING_NS)
        return;
    if (!endpoint->fresh++ || latency_ns < endpoint->least_ns)
        endpoint->least_ns = latency_ns;
    self->round.fresh++;
    self->round.least_load = MIN(self->round.least_load, sample.load);
}

/* Fast endpoints must not end it before the busiest has been heard, nor requests that overtake the queue
 * before the rest have come through it. */
static bool round_is_over(const struct auto_limit *self, uint64_t now_ns)
{
    const uint64_t length_ns = now_ns - self->round.began_ns;
    const uint32_t doubts = length_ns < LONG_ROUND_NS ? self->doubts : 0;
    const uint32_t needed = (uint32_t)ROUND_SAMPLES << doubts;
    const struct auto_endpoint *busiest = &self->endpoints[self->round.busiest];
    const double passage_ns = self->by_median ? 1.5 * self->last.delay_ns : 0;
    return (double)length_ns >= SHORTEST_ROUND_NS + passage_ns && self->round.fresh >= needed &&
           (busiest->fresh >= needed / 2 || busiest->answered < needed / 2 || length_ns >= LONG_ROUND_NS);
}

/* A long queue says more than what is shed at the end of it. Returns whether shedding has set the limit. */
static bool follow_shedding(struct auto_limit *self, const struct auto_finding *finding, uint64_t now_ns)
{
    const bool had_limit = self->shedding.limit;
    if (finding->queued > finding->load / 3) {
        self->shedding = (struct shedding){0};
        return false;
    }
    const struct auto_round *round = &self->round;
    shedding_end_round(
        &self->shedding,
        (struct shedding_round){round->fresh, finding->load, round->own_busy_ns, round->held_back}, now_ns);
    if (!had_limit && !self->shedding.limit)
        return false;
    self->limit = MIN(self->shedding.limit, MOST_LIMIT);
    self->needed_ns = now_ns;
    self->before_trial.load = 0;
    return true;
}

static void note_shed(struct auto_limit *self, struct auto_sample sample, uint64_t now_ns)
{
    if (sample.started_ns < self->round.began_ns)
        return;
    shedding_note(&self->shedding, sample.load, now_ns - sample.started_ns);
    if (self->shedding.limit)
        self->limit = MIN(self->limit, self->shedding.limit);
}

bool auto_limit_sample(struct auto_limit *self, struct auto_sample sample, bool leads, uint64_t now_ns)
{
    const uint32_t old_limit = self->limit;
    if (sample.endpoint == ENDPOINT_SHED) {
        if (leads)
            note_shed(self, sample, now_ns);
        return self->limit != old_limit;
    }
    record(self, sample, MAX(now_ns - sample.started_ns, 1));
    if (!round_is_over(self, now_ns))
        return false;
    self->common_delay_ns = common_delay(self);
    self->by_median = (self->by_median && self->limit) || queue_is_overtaken(self);
    const struct auto_finding finding = measure(self, now_ns);
    if (leads && !follow_shedding(self, &finding, now_ns))
        decide(self, &finding, now_ns);
    self->last = finding;
    begin_round(self, now_ns);
    return self->limit != old_limit;
}

bool auto_limit_shed_elsewhere(struct auto_limit *self)
{
    if (!shedding_end_probe(&self->shedding))
        return false;
    self->limit = MIN(self->limit, self->shedding.limit);
    return true;
}

void auto_limit_follow(struct auto_limit *self, uint32_t limit, uint64_t now_ns)
{
    self->limit = MIN(limit, MOST_LIMIT);
    self->needed_ns = now_ns;
    self->before_trial.load = 0;
    self->shedding = (struct shedding){0};
    begin_round(self, now_ns);
}
