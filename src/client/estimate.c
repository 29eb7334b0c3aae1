#include "client/estimate.h"

#include <assert.h>
#include <stdlib.h>

#define LONGEST_HOLD_NS (250 * NS_PER_MS)
#define SHORTEST_HOLD_NS (2 * NS_PER_MS)
#define FIRST_MARGIN_NS (2 * NS_PER_MS)
#define MARGIN_STEP_NS (250 * NS_PER_MS)
/* After this long, callers whom we cannot see may have spent anything. */
#define MEMORY_NS (5 * NS_PER_S)

enum { FIRST_SAMPLES = 2, ROOM_FOR_SAMPLES = 6, LIKELY_REQUESTS = 25, CONVINCING_FILLS = 3 };

enum counts counts_named(struct span name)
{
    if (!span_icontains(name, SPAN("token")))
        return span_icontains(name, SPAN("request")) ? COUNTS_REQUESTS : COUNTS_UNKNOWN;
    if (span_icontains(name, SPAN("input")))
        return COUNTS_INPUT_TOKENS;
    return span_icontains(name, SPAN("output")) ? COUNTS_OUTPUT_TOKENS : COUNTS_TOKENS;
}

struct gauge_charge estimate_charge(const struct estimate *estimate, uint32_t input, uint32_t output)
{
    struct gauge_charge charge = {.weight = 1, .per_minute = estimate->counts != COUNTS_UNKNOWN};
    charge.in_tokens = input && estimate->counts >= COUNTS_TOKENS;
    charge.open_ended = !output && estimate->counts != COUNTS_INPUT_TOKENS;
    if (!charge.in_tokens)
        return charge;
    if (estimate->counts == COUNTS_OUTPUT_TOKENS)
        charge.weight = MAX(output, 1);
    else
        charge.weight = estimate->counts == COUNTS_TOKENS ? input + output : input;
    return charge;
}

bool estimate_is_gauged(const struct estimate *estimate, const struct gauge_charge *charge)
{
    return estimate->gauge.limit > 0 && (charge->in_tokens || estimate->gauge.per_s > 0);
}

/* The most that can have come back since the latest report; or the whole limit, from about its reset on. */
static double refill_since_report(const struct estimate *estimate, const struct report *report,
                                  uint64_t now_ns)
{
    const uint64_t since_ns = MIN(estimate->reported_sent_ns, report->sent_ns);
    const bool same_reset =
        report->server_reset_ns && report->server_reset_ns == estimate->reported_server_reset_ns;
    const uint64_t reset_ns =
        estimate->reset_at_ns -
        MIN(estimate->reset_at_ns, same_reset && estimate->window.proven ? 0 : NS_PER_S);
    if (reset_ns <= now_ns || report->reset_guessed)
        return (double)INT64_MAX;
    const double by_policy = report->window_ns ? (double)report->limit / (double)report->window_ns : 0;
    const double by_reset = (double)(report->limit - estimate->remaining) / (double)(reset_ns - since_ns);
    return (double)(now_ns - since_ns) * MAX(by_policy, by_reset);
}

bool estimate_could_give(const struct estimate *estimate, const struct report *report, bool known,
                         uint64_t now_ns)
{
    const double refill = refill_since_report(estimate, report, now_ns), cost = (double)estimate->cost;
    const double rise = (double)(report->remaining - estimate->remaining);
    const double between =
        (double)(report->latest_serial - estimate->reported_serial + estimate->reported_overlap);
    const bool in_order = report->sent_ns >= estimate->reported_ns;
    if (rise > refill + 1 + (in_order ? 0 : (between + (double)report->overlap) * cost))
        return false;
    if (known || refill >= (double)report->limit)
        return true;
    if (in_order && report->remaining > 0 && (rise > refill || (rise >= 0 && refill < 0.05)))
        return false;
    /* Two requests cannot each be the first. */
    if (estimate->began_full && report->remaining + 1 == report->limit &&
        2 * refill < (double)(report->limit - estimate->remaining))
        return false;
    const bool resets_sooner = report->server_reset_ns &&
                               report->server_reset_ns + 2 * NS_PER_S < estimate->reported_server_reset_ns;
    const bool recent = now_ns < estimate->reported_ns + MEMORY_NS;
    return !(in_order && resets_sooner) &&
           !(recent && -rise > 2 * between * cost + (double)report->limit / 4);
}

static uint64_t hold_of(const struct estimate *estimate)
{
    if (estimate->enough_ns)
        return estimate->hold_ns;
    return MIN(MIN(estimate->hold_ns, estimate->refill_ns),
               (estimate->reset_at_ns - estimate->reported_ns) / 4);
}

static bool is_quick_bucket(const struct estimate *estimate)
{
    return estimate->fills >= CONVINCING_FILLS && estimate->enough_ns;
}

/* Whole-second resets say nothing of a bucket that fills in less, but its own history does. */
static uint64_t refilled_at(const struct estimate *estimate)
{
    return is_quick_bucket(estimate) ? estimate->reported_ns + estimate->fill_ns : UINT64_MAX;
}

/* A window loses nothing if its last unit goes late. So, once, that request waits for the server's clock to
 * pass a whole second, and its Date then shows how that clock stands. */
static bool awaits_tick(const struct estimate *estimate)
{
    return estimate->tick_at_ns && !estimate->tick_seen && !estimate->hold_ns && !estimate->rolling;
}

/* Until it is measured, the cost is an upper bound. That will do while much is left. */
static bool is_sampling(const struct estimate *estimate)
{
    return estimate->samples_due && estimate->left < ROOM_FOR_SAMPLES * estimate->cost;
}

uint64_t estimate_ready_at(struct estimate *estimate, uint64_t timeout_ns, uint64_t now_ns, bool *unsure)
{
    if (now_ns < estimate->barred_until_ns)
        return estimate->barred_until_ns;
    const bool current = now_ns < MAX(estimate->reset_at_ns, estimate->reported_ns) + MEMORY_NS + timeout_ns;
    if (!current) {
        estimate->hold_ns = LONGEST_HOLD_NS;
        estimate->enough_ns = estimate->fills = 0;
    }
    const bool plenty = estimate->left >= 2 * estimate->cost;
    if (plenty && !is_sampling(estimate) && current)
        return 0;
    if (inflight_busy(&estimate->inflight, 1, timeout_ns, now_ns)) {
        *unsure = true;
        return 0;
    }
    if (estimate->left < estimate->least_cost) {
        estimate->window.waited = true;
        return MIN(estimate->reset_at_ns, refilled_at(estimate)) + estimate->margin_ns;
    }
    if (plenty || estimate->samples_due || estimate->reset_at_ns < estimate->reported_ns ||
        estimate->window.proven)
        return 0;
    if (window_test_at(&estimate->window) && !estimate->enough_ns)
        return window_test_at(&estimate->window);
    return awaits_tick(estimate) ? estimate->tick_at_ns : estimate->reported_ns + hold_of(estimate);
}

bool estimate_spend(struct estimate *estimate, uint64_t serial, uint64_t now_ns)
{
    /* No report has shown this unit, so it may be the one that came back at a reported reset. */
    if (estimate->left < estimate->least_cost) {
        estimate->earliest_reset_ns = 0;
        estimate->raised_at_serial = serial - 1;
    }
    estimate->raced =
        estimate->left < 2 * estimate->cost && inflight_busy(&estimate->inflight, 1, ARRIVAL_NS, now_ns);
    estimate->left = MAX(0, estimate->left - (is_sampling(estimate) ? estimate->least_cost : estimate->cost));
    estimate->follows_exact = estimate->exact_serial && estimate->exact_serial == estimate->last_serial;
    estimate->last_serial = serial;
    return inflight_begin(&estimate->inflight, now_ns) == 0;
}

static void start(struct estimate *estimate, const struct report *report, uint64_t now_ns)
{
    int64_t used = report->limit - report->remaining;
    /* Samples take too long on a slow server, and so large a part is likelier to be others' spending. */
    if (now_ns - report->sent_ns >= NS_PER_S && estimate->counts < COUNTS_TOKENS &&
        (used <= 0 || used / (int64_t)(report->latest_serial - report->serial + report->overlap + 1) >
                          report->limit / LIKELY_REQUESTS))
        used = 1;
    estimate->began_full = report->remaining + 1 == report->limit;
    estimate->least_cost = 1;
    estimate->cost = MAX(used, 1); /* at most */
    estimate->samples_due = used == 1 ? 0 : FIRST_SAMPLES;
    estimate->hold_ns = LONGEST_HOLD_NS;
    estimate->margin_ns = FIRST_MARGIN_NS;
}

/* What a bucket would have regained between the last two requests, and so hidden of the second's cost. */
static int64_t possible_refill(const struct estimate *estimate, const struct report *report)
{
    if (report->limit < estimate->remaining)
        return 0;
    const double spent = (double)(report->limit - estimate->remaining);
    const double gap_ns = (double)llabs((int64_t)(report->sent_ns - estimate->reported_sent_ns));
    const double reset_ns =
        (double)(estimate->reset_at_ns - MIN(estimate->reset_at_ns, estimate->reported_ns) + 1);
    const double by_policy = report->window_ns ? (double)report->limit / (double)report->window_ns : 0;
    return (int64_t)MIN(gap_ns * MAX(spent / reset_ns, by_policy), spent);
}

/* From two answers in a row to requests that went alone. */
static void measure_exactly(struct estimate *estimate, const struct report *report)
{
    const int64_t before = estimate->cost, drop = estimate->remaining - report->remaining;
    const int64_t at_most = drop + possible_refill(estimate, report);
    const bool all_spent = at_most == report->limit - report->remaining;
    if (at_most <= 0) { /* it was free, or units came back faster than was known */
        estimate->cost = estimate->samples_due ? estimate->least_cost : before;
    } else if (drop < before && at_most >= before - before / 4) {
        if (all_spent || estimate->samples_due == FIRST_SAMPLES)
            estimate->least_cost = MIN(at_most, before);
    } else {
        if (drop >= before)
            estimate->cost = drop;
        else
            estimate->cost = estimate->samples_due ? at_most : (before + at_most) / 2;
        estimate->least_cost = MIN(drop > 0 ? drop : estimate->least_cost, MIN(estimate->cost, before));
    }
    if (estimate->samples_due)
        estimate->samples_due--;
}

/* From two answers, in either order, whose requests were between 1 and `between` apart. */
static void measure_roughly(struct estimate *estimate, const struct report *report, int64_t between)
{
    const int64_t before = estimate->cost, drop = estimate->remaining - report->remaining;
    const bool both_passed = MIN(estimate->remaining, report->remaining) >= before;
    const int64_t at_most = llabs(drop) + possible_refill(estimate, report);
    if (drop && both_passed && at_most <= before / 2)
        estimate->cost = estimate->samples_due ? at_most : before - 1 - before / 32;
    else
        estimate->cost = MAX(before, drop / between);
    estimate->least_cost = MIN(estimate->least_cost, estimate->cost);
}

/* A request may cost many units (tokens, weights), and other callers' spending looks like a higher cost. */
static void measure_cost(struct estimate *estimate, const struct report *report, bool exact)
{
    const uint64_t between = report->latest_serial - estimate->reported_serial + estimate->reported_overlap;
    const int64_t before = estimate->cost;
    if (report->sent_ns >= estimate->reported_ns + MEMORY_NS && report->sent_ns < estimate->reset_at_ns)
        return;
    if (exact && (between == 1 || estimate->follows_exact))
        measure_exactly(estimate, report);
    else
        measure_roughly(estimate, report, MAX((int64_t)between, 1));
    if (estimate->cost > 2 * before)
        estimate->samples_due = MAX(estimate->samples_due, 1);
}

/* Between two requests that each found the budget full, a request's cost came back. A window does that only
 * once in its length. */
static void note_fill(struct estimate *estimate, const struct report *report, uint64_t now_ns)
{
    if (report->remaining < estimate->cost || report->remaining + estimate->cost != report->limit)
        return;
    const uint64_t gap_ns = now_ns - estimate->found_full_ns;
    estimate->found_full_ns = report->sent_ns;
    if (estimate->fills >= CONVINCING_FILLS) {
        estimate->fill_ns = MIN(estimate->fill_ns, gap_ns);
        return;
    }
    estimate->fills = gap_ns < 2 * LONGEST_HOLD_NS ? estimate->fills + 1 : 0;
    estimate->fill_ns = gap_ns;
}

/* A bucket that filled up while its last unit was held was left too long; a window gains nothing by haste. */
static void adapt_hold(struct estimate *estimate, const struct report *report)
{
    if (!estimate->hold_ns || estimate->remaining >= 2 * estimate->cost ||
        (is_quick_bucket(estimate) && estimate->remaining < estimate->cost) ||
        report->sent_ns >= estimate->reset_at_ns)
        return;
    const uint64_t held_ns = hold_of(estimate);
    if (report->remaining >= estimate->cost) {
        const bool filled = report->remaining + estimate->cost >= report->limit;
        const bool unsettled =
            held_ns > estimate->too_short_ns + estimate->too_short_ns / (is_quick_bucket(estimate) ? 32 : 5);
        estimate->enough_ns = held_ns;
        estimate->hold_ns =
            MAX(filled && unsettled ? (held_ns + estimate->too_short_ns) / 2 : held_ns, SHORTEST_HOLD_NS);
    } else if (held_ns < estimate->enough_ns) {
        estimate->too_short_ns = held_ns;
        estimate->hold_ns = estimate->enough_ns;
    } else if (is_quick_bucket(estimate)) {
        estimate->too_short_ns = held_ns;
        estimate->hold_ns = estimate->enough_ns = held_ns + held_ns / 32;
    } else {
        estimate->enough_ns = estimate->too_short_ns = 0;
        estimate->hold_ns = estimate->hold_ns < estimate->refill_ns ? 2 * estimate->hold_ns : 0;
    }
}

/* With `afresh`, earlier reports no longer count. Otherwise nothing has come back since them, so each of
 * their resets still stands, and each was rounded up. */
static void note_reset(struct estimate *estimate, const struct report *report, bool afresh)
{
    /* A rolling budget frees only a few units at the earliest instant, so it waits for the later one. */
    const uint64_t at_ns =
        estimate->rolling ? report->reset_at_ns : MIN(report->reset_at_ns, report->dated_reset_at_ns);
    estimate->earliest_reset_ns = afresh ? at_ns : MIN(estimate->earliest_reset_ns, at_ns);
    estimate->reset_at_ns = MIN(at_ns, estimate->earliest_reset_ns + report->reset_slack_ns);
}

static void revise(struct estimate *estimate, const struct report *report, bool exact, uint64_t now_ns)
{
    const int64_t cost = estimate->cost;
    assert(cost > 0);
    const uint64_t maybe_later = exact ? 0 : report->overlap + report->latest_serial - report->serial;
    const int64_t sure = maybe_later > (uint64_t)(report->remaining / cost)
                             ? 0
                             : report->remaining - (int64_t)maybe_later * cost;
    /* Requests in flight may have been lost. If no later answer is due, a reported unit is worth one try. */
    const int64_t hoped = MAX(sure, MIN(report->remaining, cost));
    const bool last_hope =
        report->serial >= estimate->last_serial && estimate->left < cost && !estimate->raced;
    const int64_t bound = last_hope ? hoped : sure;

    if (bound > estimate->left) {
        estimate->raised_at_serial = sure > estimate->left ? report->latest_serial : report->serial;
        estimate->left = bound;
        note_reset(estimate, report, true);
    } else if (report->serial <= estimate->raised_at_serial) {
        return; /* it may speak of the window before */
    } else if (report->remaining < estimate->left) {
        estimate->left = hoped;
        note_reset(estimate, report, true);
    } else {
        note_reset(estimate, report, estimate->earliest_reset_ns <= now_ns || report->reset_guessed);
    }
}

/* A bucket regains all that is spent by its reset, at an even rate. */
static uint64_t refill_of(const struct estimate *estimate, const struct report *report, uint64_t now_ns)
{
    const int64_t spent = (report->limit - report->remaining) / estimate->cost;
    const uint64_t each_ns = spent > 0 ? (report->reset_at_ns - now_ns) / (uint64_t)spent : LONGEST_HOLD_NS;
    return MIN(each_ns + SHORTEST_HOLD_NS, LONGEST_HOLD_NS);
}

void estimate_update(struct estimate *estimate, const struct report *report, uint64_t now_ns)
{
    const bool exact = report->alone && report->serial == estimate->last_serial;
    if (!estimate->least_cost)
        start(estimate, report, now_ns);
    else
        measure_cost(estimate, report, exact);
    if (exact)
        estimate->exact_serial = report->serial;
    estimate->tick_seen |=
        awaits_tick(estimate) && report->sent_ns >= estimate->tick_at_ns && !report->remaining;
    estimate->tick_at_ns = report->tick_at_ns;
    if (exact) {
        note_fill(estimate, report, now_ns);
        adapt_hold(estimate, report);
    }
    if (exact && report->sent_ns >= estimate->reset_at_ns)
        estimate->rolling = report->remaining + estimate->cost < report->limit;
    revise(estimate, report, exact, now_ns);
    estimate->refill_ns = refill_of(estimate, report, now_ns);
    estimate->remaining = report->remaining;
    estimate->reported_server_reset_ns = report->server_reset_ns;
    estimate->reported_ns = now_ns;
    estimate->reported_sent_ns = report->sent_ns;
    estimate->reported_serial = report->serial;
    estimate->last_serial = MAX(estimate->last_serial, report->serial);
    estimate->reported_overlap = report->overlap;
}

bool estimate_refuse(struct estimate *estimate, const struct report *report, uint64_t until_ns)
{
    /* A cost above 1 is only an estimate. */
    const int64_t cost = estimate->samples_due ? estimate->least_cost : estimate->cost;
    if (report->remaining >= 2 * cost - 1)
        return false;
    estimate->least_cost = MAX(estimate->least_cost, report->remaining + 1);
    estimate->cost = MAX(estimate->cost, estimate->least_cost);
    if (report->alone)
        estimate->margin_ns = MIN(estimate->margin_ns + MARGIN_STEP_NS, NS_PER_S);
    estimate->left = estimate->fills = 0;
    estimate->window.proven = false;
    estimate->reset_at_ns = estimate->barred_until_ns = MAX(estimate->barred_until_ns, until_ns);
    return true;
}
