#include "client/throttle.h"

#include "client/retry.h"
#include "client/timing.h"

#define SLOWEST_PER_S 0.02
#define SLOWEST_START_PER_S 5.0
#define UNLIMITED_PER_S 20000.0
#define CUT 0.92
#define CREEP 0.0012 /* which undoes a cut in 70 requests */
#define CREEP_PER_WINDOW 0.02
#define WINDOW_SHARE 0.975

#define FIRST_PAUSE_NS (500 * NS_PER_MS)
#define LONGEST_PAUSE_NS (30 * NS_PER_S)
#define SHUT_NS (400 * NS_PER_MS) /* a server that refuses for less is taken for a bucket */
#define SHORT_WAIT_NS (2 * NS_PER_S)
#define LONGEST_USUAL_WAIT_NS (60 * NS_PER_S)
/* A request beyond the window goes this late, by when a bucket would have regained something. */
#define EXTRA_DELAY_NS (400 * NS_PER_MS)
#define WINDOW_MARGIN_NS (2 * NS_PER_MS)

enum { TOO_FEW_SUCCESSES = 4, FEW_SUCCESSES = 10, PAUSED_TURNS = 2 };
enum { MOST_DISPROOFS = 2, LEAST_BETWEEN_EXTRAS = 60, WINDOWS_BETWEEN_EXTRAS = 20 };

/* Each try may be one more refusal, so a rare length is tried only for a count that can afford it. */
static const struct {
    uint8_t seconds, least_count;
} usual_windows[] = {{1, 0},    {2, 0},  {3, 0},  {5, 0},  {7, 60}, {10, 0},
                     {12, 120}, {15, 0}, {20, 0}, {30, 0}, {60, 0}};

static struct rate rate_of(const struct throttle *throttle)
{
    if (throttle->per_s < SLOWEST_PER_S)
        return (struct rate){0};
    return (struct rate){.count = 1, .period_ns = (uint64_t)((double)NS_PER_S / throttle->per_s)};
}

static struct weir_limit window_limit(const struct throttle *throttle)
{
    return (struct weir_limit){"window", WEIR_SLIDING_WINDOW, .count = throttle->window.count,
                               .period_ns = throttle->window.period_ns + WINDOW_MARGIN_NS};
}

bool throttle_explains(const struct throttle *throttle, const struct route_key *route, uint64_t wait_ns,
                       uint64_t now_ns)
{
    const uint64_t until_ns = throttle->paused_until_ns;
    /* Two routes are shut at once, and until the same time. */
    if (now_ns < until_ns)
        return throttle->passed_by < TOO_FEW_SUCCESSES &&
               (wait_ns ? MAX(until_ns, now_ns + wait_ns) - MIN(until_ns, now_ns + wait_ns)
                        : until_ns - now_ns) <= SHORT_WAIT_NS;
    /* Or its route was not asked for again, and this one is beside it: they differ in a name, like an id. */
    return throttle->successes <= 1 && wait_ns <= SHORT_WAIT_NS && !route->model &&
           route_common_depth(&throttle->scope, route) >= MIN(throttle->scope.depth - 1, 3);
}

bool throttle_expects(const struct throttle *throttle, uint64_t wait_ns, uint64_t now_ns)
{
    return now_ns + wait_ns <= MAX(throttle->paused_until_ns, now_ns + LONGEST_USUAL_WAIT_NS) + SHORT_WAIT_NS;
}

static uint64_t window_ready_at(struct throttle *throttle, uint64_t timeout_ns, uint64_t now_ns, bool *unsure)
{
    const struct weir_limit limit = window_limit(throttle);
    budget_advance(&throttle->passed, &limit, now_ns);
    const uint64_t wanted = inflight_count(&throttle->inflight) + 1;
    const uint64_t fits_ns = budget_fits_at(&throttle->passed, &limit, MIN(wanted, limit.count), now_ns);
    if (fits_ns <= now_ns && wanted <= limit.count)
        return 0;
    *unsure = inflight_busy(&throttle->inflight, 1, timeout_ns, now_ns);
    if (*unsure)
        return 0;
    return throttle->until_extra ? fits_ns : MIN(fits_ns, throttle->answered_ns + EXTRA_DELAY_NS);
}

uint64_t throttle_ready_at(struct throttle *throttle, uint64_t timeout_ns, uint64_t now_ns, bool *unsure)
{
    inflight_age(&throttle->inflight, timeout_ns, now_ns);
    if (now_ns < throttle->paused_until_ns)
        return throttle->paused_until_ns;
    if (throttle->window.count)
        return window_ready_at(throttle, timeout_ns, now_ns, unsure);
    /* One request is enough to learn that it is still shut. */
    *unsure = throttle->barren_rounds && !throttle->successes &&
              inflight_busy(&throttle->inflight, 1, ARRIVAL_NS, now_ns);
    return rate_cap_ready_at(&throttle->cap, rate_of(throttle), now_ns);
}

bool throttle_spend(struct throttle *throttle, uint64_t serial, uint64_t now_ns)
{
    const struct rate rate = rate_of(throttle);
    const struct weir_limit limit = window_limit(throttle);
    const bool held = rate.count && now_ns < throttle->cap.at_ns + rate.period_ns;
    if (throttle->window.count && budget_fits_at(&throttle->passed, &limit, 1, now_ns) > now_ns) {
        throttle->extra_serial = serial;
        throttle->until_extra = MAX(LEAST_BETWEEN_EXTRAS, WINDOWS_BETWEEN_EXTRAS * throttle->window.count);
    }
    if (!throttle->first_sent_ns)
        throttle->first_sent_ns = now_ns;
    throttle->active_ns = now_ns;
    rate_cap_spend(&throttle->cap, rate, now_ns);
    inflight_begin(&throttle->inflight, now_ns);
    return held;
}

/* ---- Answers ---- */

static void raise_rate(struct throttle *throttle, uint64_t now_ns)
{
    /* A long window shows late that the rate is too high, so there is no quick climb until it has had time
     * to. */
    const bool proven = now_ns >= throttle->since_ns + 3 * throttle->shut_ns;
    if (throttle->per_window) /* the further past its ceiling it gets, the more it gains in each window */
        throttle->per_s += MIN(
            throttle->creep * throttle->per_s * MAX(1, 40 * (throttle->per_s / throttle->ceiling - 1)), 1.0);
    else if (!throttle->ceiling || (proven && throttle->per_s > 1.25 * throttle->ceiling))
        throttle->per_s += MIN(0.1 * throttle->per_s, 1.0);
    else if (proven && throttle->per_s > 1.03 * throttle->ceiling)
        throttle->per_s += MIN(4 * throttle->creep * throttle->per_s, 0.2);
    else
        throttle->per_s += MIN(throttle->creep * throttle->per_s, 0.05);
    if (throttle->per_s > UNLIMITED_PER_S)
        throttle->per_s = 0;
}

static void count_in_window(struct throttle *throttle, const struct throttle_answer *answer, uint64_t now_ns)
{
    if (answer->serial == throttle->extra_serial) {
        throttle->window.count = 0;
        throttle->disproofs++;
        return;
    }
    /* It overtook the refusal that the window was measured by. */
    if (answer->serial <= throttle->refused_at_serial && !throttle->extra_serial) {
        throttle->window.count++;
        return;
    }
    const struct weir_limit limit = window_limit(throttle);
    throttle->answered_ns = MAX(throttle->answered_ns, MIN(now_ns, answer->sent_ns + ARRIVAL_NS));
    throttle->until_extra -= MIN(throttle->until_extra, 1);
    budget_charge(&throttle->passed, &limit, 1, throttle->answered_ns);
}

/* A window shows only at its end that the rate was too high, so the rate must change little within one. */
static double creep_of(const struct throttle *throttle)
{
    return throttle->per_window ? MIN(CREEP / 2, CREEP_PER_WINDOW / (double)throttle->per_window) : CREEP;
}

/* The length of the window that may be keeping the server shut at `at_ns`: the next of the usual ones since
 * it opened. 0 if a window is not the likely cause. */
static uint64_t likely_window_ns(const struct throttle *throttle, uint64_t at_ns)
{
    const uint64_t open_ns = throttle->since_ns - MIN(throttle->since_ns, throttle->opened_ns);
    if (!throttle->barren_rounds || throttle->earlier_successes < TOO_FEW_SUCCESSES || throttle->settled ||
        at_ns < throttle->since_ns + MAX(open_ns / 16, SHUT_NS))
        return 0;
    for (size_t i = 0; i < COUNT_OF(usual_windows); i++) {
        const uint64_t length_ns = usual_windows[i].seconds * NS_PER_S;
        if (throttle->opened_ns + length_ns > at_ns &&
            throttle->earlier_successes >= usual_windows[i].least_count)
            return length_ns;
    }
    return 0;
}

/* For the first success after refusals. An even pace of a window's count over its length suits any kind of
 * window: fixed, sliding, or weighted as HAProxy's is. */
static void measure_long_window(struct throttle *throttle, uint64_t sent_ns)
{
    const uint64_t length_ns = throttle->tried_ns;
    throttle->tried_ns = 0;
    if (!length_ns || sent_ns < throttle->since_ns + length_ns / 4)
        return;
    throttle->per_window = throttle->earlier_successes;
    throttle->ceiling = (double)throttle->per_window / in_seconds(length_ns);
    throttle->per_s = MAX(WINDOW_SHARE * throttle->ceiling, SLOWEST_PER_S);
    throttle->creep = creep_of(throttle);
    throttle->since_ns = sent_ns;
    throttle->barren_rounds = 0;
}

void throttle_succeed(struct throttle *throttle, const struct throttle_answer *answer, uint64_t now_ns)
{
    if (answer->serial <= throttle->refused_at_serial) {
        throttle->earlier_successes++;
    } else if (!throttle->successes++) {
        measure_long_window(throttle, answer->sent_ns);
        throttle->opened_ns = answer->sent_ns;
        throttle->refusals = 0;
    }
    if (throttle->window.count)
        count_in_window(throttle, answer, now_ns);
    else if (answer->held)
        raise_rate(throttle, now_ns);
}

/* Windows last whole seconds, and Retry-After is rounded up, so one length fits. */
static bool measure_window(struct throttle *throttle, uint64_t wait_ns, uint64_t now_ns)
{
    const uint64_t burst_ns = now_ns - throttle->first_sent_ns;
    if (throttle->per_s > 0 || throttle->disproofs >= MOST_DISPROOFS || wait_ns < NS_PER_S ||
        burst_ns > wait_ns)
        return false;
    throttle->window =
        (struct rate){.count = throttle->successes, .period_ns = (burst_ns + wait_ns) / NS_PER_S * NS_PER_S};
    throttle->passed = (struct budget){.room = BUDGET_MARKS};
    throttle->until_extra = throttle->extra_serial = 0;
    return true;
}

static double average_per_s(uint64_t successes, uint64_t since_ns, uint64_t until_ns)
{
    return (double)successes / in_seconds(until_ns - since_ns + 1);
}

static double rate_after_refusal(const struct throttle *throttle, uint64_t wait_ns, uint64_t now_ns)
{
    /* Each round in a row that ends at once says that the rate is further out. */
    static const double kept[] = {0.85, 0.85, 0.6, 0.3};
    const double before = throttle->per_s;
    if (before == 0)
        return MAX(
            average_per_s(throttle->successes, throttle->since_ns, now_ns + MAX(wait_ns, FIRST_PAUSE_NS)),
            SLOWEST_START_PER_S);
    /* It stayed shut, as a window does, for what the round before had spent. The pauses overshot, so the
     * average is low. */
    if (throttle->barren_rounds) {
        const double average = average_per_s(throttle->earlier_successes + throttle->successes,
                                             throttle->earlier_since_ns, now_ns);
        return MAX(MIN(average / CUT, before * CUT), before / 32);
    }
    /* A bucket is empty at each refusal, so the average between two is its rate, unless it overflowed. */
    return MAX(MIN(average_per_s(throttle->successes, throttle->since_ns, now_ns), before * CUT),
               before * kept[MIN(throttle->short_rounds, COUNT_OF(kept) - 1)]);
}

static void cut_rate(struct throttle *throttle, uint64_t wait_ns, uint64_t now_ns)
{
    const bool had_rate = throttle->per_s > 0;
    throttle->short_rounds = throttle->successes < FEW_SUCCESSES ? throttle->short_rounds + 1 : 0;
    const double per_s = rate_after_refusal(throttle, wait_ns, now_ns);
    throttle->per_s = MAX(SLOWEST_PER_S, MIN(per_s, UNLIMITED_PER_S));
    throttle->ceiling = had_rate ? throttle->per_s / CUT : 0;
    throttle->settled |= throttle->per_window && throttle->successes > 3 * throttle->per_window / 2;
    /* It opened for only a few, as a slow bucket does. */
    if (!had_rate || throttle->short_rounds > 1) {
        throttle->per_window = 0;
        throttle->settled = false;
    }
    /* The more turns a refusal costs, the rarer they should be. */
    throttle->creep = creep_of(throttle) / MAX(1, MIN(in_seconds(wait_ns) * throttle->per_s / 3, 8));
}

static void learn_from_round(struct throttle *throttle, const struct throttle_answer *answer, uint64_t now_ns)
{
    if (throttle->window.count) {
        if (answer->serial != throttle->extra_serial) {
            throttle->window.count = 0;
            throttle->disproofs++;
        }
    } else if (!throttle->successes) {
        throttle->shut_ns = MAX(throttle->shut_ns, MIN(now_ns - throttle->since_ns, LONGEST_PAUSE_NS));
        if (throttle->per_s == 0 && (!answer->wait_ns || throttle->barren_rounds))
            throttle->per_s = SLOWEST_START_PER_S;
    } else if (!measure_window(throttle, answer->wait_ns, now_ns)) {
        cut_rate(throttle, answer->wait_ns, now_ns);
    }
}

/* When to try whether a window has ended. HAProxy counts refused requests too, and so opens late. */
static uint64_t window_tried_at(const struct throttle *throttle)
{
    const uint64_t length_ns = throttle->tried_ns;
    const uint64_t late_ns = length_ns * (throttle->refusals + 2) / throttle->earlier_successes;
    return throttle->opened_ns + length_ns + MIN(MAX(late_ns, length_ns / 32), length_ns * 3 / 4);
}

/* After a refusal that names no wait. */
static uint64_t pause_of(const struct throttle *throttle, bool had_rate, uint64_t now_ns)
{
    if (throttle->tried_ns)
        return window_tried_at(throttle) - now_ns;
    if (!had_rate)
        return throttle->successes < TOO_FEW_SUCCESSES ? retry_backoff_ns(MAX(throttle->barren_rounds, 1))
                                                       : FIRST_PAUSE_NS;
    const uint64_t turns_ns = PAUSED_TURNS * rate_of(throttle).period_ns;
    const uint64_t barren = throttle->barren_rounds;
    const uint64_t barren_ns =
        barren <= 3 ? (NS_PER_S << barren) / 8 * (barren > 0) : (barren - 1) * NS_PER_S * 3 / 4;
    return MIN(MAX(turns_ns * (barren + 1), barren_ns), LONGEST_PAUSE_NS);
}

void throttle_refuse(struct throttle *throttle, const struct throttle_answer *answer, uint64_t now_ns)
{
    uint64_t pause_ns = answer->wait_ns;
    throttle->refusals++;
    if (answer->serial > throttle->refused_at_serial) {
        const bool had_rate = throttle->per_s > 0;
        learn_from_round(throttle, answer, now_ns);
        throttle->barren_rounds = throttle->successes ? 0 : throttle->barren_rounds + 1;
        throttle->tried_ns = pause_ns ? 0 : likely_window_ns(throttle, now_ns);
        if (!pause_ns)
            pause_ns = pause_of(throttle, had_rate, now_ns);
        if (throttle->successes) {
            throttle->earlier_since_ns = throttle->since_ns;
            throttle->earlier_successes = throttle->successes;
            throttle->since_ns = now_ns;
        }
        throttle->refused_at_serial = answer->latest_serial;
        throttle->successes = throttle->first_sent_ns = throttle->passed_by = 0;
    }
    throttle->active_ns = now_ns;
    throttle->paused_until_ns = MAX(throttle->paused_until_ns, now_ns + pause_ns);
}
