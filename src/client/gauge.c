#include "client/gauge.h"

#include "base/macros.h"
#include "client/timing.h"

#define MINUTE_S 60.0
#define SHORTEST_FILL_S 5.0 /* an estimate finds the rate of a quicker bucket by trial */
#define FILL_ERROR 0.03
#define LEAST_SCALE (1.0 / 64)
#define RESET_MARGIN_NS (5 * NS_PER_MS)
/* Over a longer gap, the fall says more of other callers than of one request. */
#define LONGEST_SAMPLE_NS (5 * NS_PER_S)

#define BURST_NS (100 * NS_PER_MS)

enum { SAMPLES_KEPT = 32, ROUNDED_TOKENS = 1000, USUAL_MOST_OUTPUT = 4096 };

static double seconds_between(uint64_t from_ns, uint64_t to_ns)
{
    return in_seconds(to_ns - MIN(from_ns, to_ns));
}

static double cost_of(const struct gauge *gauge, double weight)
{
    return weight * MAX(gauge->charged / gauge->weighed, LEAST_SCALE);
}

double gauge_level(const struct gauge *gauge, uint64_t now_ns)
{
    return MIN(gauge->limit, gauge->level + gauge->per_s * seconds_between(gauge->level_ns, now_ns));
}

double gauge_need(const struct gauge *gauge, const struct gauge_charge *charge, bool alone, bool urgent)
{
    const double weight = charge->weight;
    /* Before the first sample the cost is an upper bound, and a bucket would wait for it each time. */
    double need = alone && !gauge->samples && gauge->per_s > 0 ? weight : cost_of(gauge, weight);
    if (gauge->reserves || !charge->in_tokens)
        need = MAX(need, weight);
    need = MAX(need, gauge->stated_cost);
    if (charge->in_tokens && gauge->per_s > 0)
        need += urgent ? need / 8 : need / 4 + gauge->limit / 32;
    else if (need > 2)
        need += need / 8;
    /* The end of a window is spent one request at a time, by exact figures. */
    if (gauge->per_s <= 0 && !alone)
        need += gauge->limit / 16;
    return MIN(need, gauge->limit);
}

uint64_t gauge_ready_at(const struct gauge *gauge, double need, uint64_t now_ns)
{
    const double missing = need - gauge_level(gauge, now_ns);
    if (missing <= 0)
        return 0;
    if (gauge->per_s <= 0)
        return gauge->reset_at_ns + RESET_MARGIN_NS;
    return now_ns + 1 + (uint64_t)(MIN(missing / gauge->per_s, 86400) * (double)NS_PER_S);
}

static struct burst *latest_burst(struct gauge *gauge)
{
    return &gauge->bursts[gauge->burst_count % BURSTS_KEPT];
}

uint32_t gauge_spend(struct gauge *gauge, uint32_t weight, uint64_t now_ns)
{
    if (gauge->weighed > 0)
        gauge->level = MAX(gauge_level(gauge, now_ns) - cost_of(gauge, weight), -gauge->limit);
    gauge->level_ns = now_ns;
    if (now_ns >= gauge->burst_since_ns + BURST_NS) {
        gauge->burst_since_ns = now_ns;
        gauge->burst_from = gauge->weight_sent;
    } else {
        if (!gauge->burst_count || latest_burst(gauge)->from != gauge->burst_from)
            gauge->burst_count++;
        *latest_burst(gauge) = (struct burst){gauge->burst_from, gauge->weight_sent + weight};
    }
    return gauge->weight_sent += weight;
}

/* ---- Reading reports ---- */

/* How far Remaining may be above the truth: Anthropic rounds tokens to the nearest thousand. */
static double rounding_of(const struct report *report, const struct gauge_charge *charge)
{
    const bool rounded =
        charge->in_tokens && report->server_reset_ns && report->remaining % ROUNDED_TOKENS == 0;
    return rounded ? ROUNDED_TOKENS / 2.0 : 0;
}

static void learn_refill(struct gauge *gauge, const struct report *report, const struct gauge_charge *charge)
{
    const double spent = gauge->limit - (double)report->remaining, rounding = rounding_of(report, charge);
    /* A Remaining of 0 may hide a debt. */
    if (spent + rounding <= 0 || !report->most_reset_ns || (gauge->per_s > 0 && !report->remaining))
        return;
    const double least_s =
        in_seconds(report->least_reset_ns) * gauge->limit / (spent + rounding) * (1 - FILL_ERROR);
    const double most_s = in_seconds(report->most_reset_ns) * gauge->limit /
                          MAX(spent - MAX(rounding, 1), 1e-6) * (1 + FILL_ERROR);
    if (gauge->most_fill_s > 0 && least_s <= gauge->most_fill_s && most_s >= gauge->least_fill_s) {
        gauge->least_fill_s = MAX(gauge->least_fill_s, least_s);
        gauge->most_fill_s = MIN(gauge->most_fill_s, most_s);
        gauge->least_spent = MIN(gauge->least_spent, spent);
        gauge->most_spent = MAX(gauge->most_spent, spent);
        gauge->nearest_reset_ns = MIN(gauge->nearest_reset_ns, report->most_reset_ns);
        gauge->farthest_reset_ns = MAX(gauge->farthest_reset_ns, report->least_reset_ns);
    } else {
        gauge->contradicted = gauge->most_fill_s > 0;
        gauge->least_fill_s = least_s;
        gauge->most_fill_s = most_s;
        gauge->least_spent = gauge->most_spent = spent;
        gauge->nearest_reset_ns = report->most_reset_ns;
        gauge->farthest_reset_ns = report->least_reset_ns;
    }
    const double least_fill_s = gauge->least_fill_s, most_fill_s = gauge->most_fill_s;
    const bool minute = charge->per_minute && least_fill_s <= MINUTE_S && most_fill_s >= MINUTE_S;
    /* A short window's reports can agree through rounding alone, but its reset does not move as it is spent.
     */
    const bool reset_moved = gauge->farthest_reset_ns > gauge->nearest_reset_ns;
    const bool proven = reset_moved && gauge->most_spent >= 1.5 * gauge->least_spent + 2 &&
                        least_fill_s >= SHORTEST_FILL_S && most_fill_s <= 1.15 * least_fill_s;
    const bool likely = minute && !gauge->contradicted && (rounding > 0 || most_fill_s <= 2 * least_fill_s);
    gauge->per_s = 0;
    if (proven || likely)
        gauge->per_s = gauge->limit / (minute ? MINUTE_S : most_fill_s / (1 + FILL_ERROR));
    gauge->most_per_s = proven && !minute ? gauge->limit / least_fill_s : gauge->per_s;
}

/* The least that was left. A bucket's reset tells that more finely than a rounded Remaining. */
static double level_of(const struct gauge *gauge, const struct report *report, double rounding)
{
    const double remaining = (double)report->remaining, least = remaining - rounding;
    if (gauge->per_s <= 0 || !report->most_reset_ns)
        return MAX(least, 0);
    const double by_reset = gauge->limit - gauge->most_per_s * in_seconds(report->most_reset_ns);
    /* An empty bucket's reset may be when its next unit comes, and not when it is full. */
    const bool agrees = by_reset < remaining + MAX(rounding, 1);
    return agrees ? MAX(least, by_reset) : least;
}

/* A report, in the gauge's terms. */
struct reading {
    const struct report *report;
    const struct gauge_charge *charge;
    double level;
    double refilled;      /* that level by now, if nothing else had been spent */
    double before, after; /* weight that left just before and after, and so may have arrived the other way */
};

static void place_in_burst(struct gauge *gauge, struct reading *reading)
{
    const uint32_t to = reading->charge->weight_sent, from = to - reading->charge->weight;
    for (const struct burst *burst = gauge->bursts; burst < gauge->bursts + BURSTS_KEPT; burst++) {
        if (from - burst->from < burst->to - burst->from && to - burst->from <= burst->to - burst->from) {
            reading->before = from - burst->from;
            reading->after = burst->to - to;
            return;
        }
    }
    const struct burst *oldest = &gauge->bursts[(gauge->burst_count + 1) % BURSTS_KEPT];
    if (gauge->burst_count > BURSTS_KEPT && (int32_t)(oldest->from - from) > 0)
        reading->before = reading->after = (oldest->to - oldest->from) / 2.0;
}

static void set_anchor(struct gauge *gauge, const struct reading *reading)
{
    gauge->anchor = (struct anchor){reading->report->sent_ns, reading->charge->weight_sent, reading->level,
                                    MAX(reading->before, reading->after)};
}

static void add_sample(struct gauge *gauge, const struct reading *reading, double charged, double weight)
{
    if (!gauge->samples) { /* it takes several requests to outweigh the rounding */
        const double prior = 2 * rounding_of(reading->report, reading->charge);
        gauge->charged = cost_of(gauge, prior);
        gauge->weighed = prior;
    }
    gauge->charged += charged;
    gauge->weighed += weight;
    if (++gauge->samples % SAMPLES_KEPT == 0) {
        gauge->charged /= 2;
        gauge->weighed /= 2;
    }
    gauge->charged = MAX(gauge->charged, reading->charge->in_tokens ? 0 : gauge->weighed);
}

static void learn_cost(struct gauge *gauge, const struct reading *reading)
{
    const struct anchor *anchor = &gauge->anchor;
    const uint64_t sent_ns = reading->report->sent_ns;
    const double weight = reading->charge->weight_sent - anchor->weight_sent;
    const double uncertain = MAX(reading->before, reading->after);
    const double before = anchor->level + gauge->per_s * seconds_between(anchor->sent_ns, sent_ns);
    const bool late = sent_ns > anchor->sent_ns + LONGEST_SAMPLE_NS;
    const bool filled = gauge->per_s > 0 ? before > gauge->limit : sent_ns >= gauge->reset_at_ns;
    /* What a sliding window gives back meanwhile hides a part of the cost. */
    const double fall = before - reading->level;
    const bool hidden =
        gauge->per_s <= 0 && sent_ns + ARRIVAL_NS >= gauge->steady_until_ns && fall < cost_of(gauge, weight);
    if (anchor->sent_ns && !filled && weight >= 4 * (anchor->uncertain_weight + uncertain) && weight > 0) {
        if (!hidden && (!late || fall < cost_of(gauge, 2 * weight)))
            add_sample(gauge, reading, fall, weight);
    } else if (gauge->limit - reading->level < cost_of(gauge, reading->charge->weight) && uncertain <= 0) {
        add_sample(gauge, reading, gauge->limit - reading->level, reading->charge->weight);
    } else if (anchor->sent_ns && !filled && !late && uncertain >= anchor->uncertain_weight) {
        return;
    }
    set_anchor(gauge, reading);
}

/* A server may take its figures when it admits a request or when it answers, so the lower reading counts. */
static void correct_level(struct gauge *gauge, const struct reading *reading)
{
    const double expected =
        reading->refilled - cost_of(gauge, gauge->weight_sent - reading->charge->weight_sent);
    const double least = expected - cost_of(gauge, reading->before);
    const double most = MIN(reading->level, expected + cost_of(gauge, reading->after));
    gauge->level = MAX(MIN(MAX(gauge->level, least), most), -gauge->limit);
}

/* All that is spent may be this request's, though an estimate of tokens is never far out. */
static void start(struct gauge *gauge, struct reading *reading, uint64_t now_ns)
{
    const struct gauge_charge *charge = reading->charge;
    const struct report *report = reading->report;
    gauge->weighed = charge->weight;
    gauge->charged = gauge->limit - reading->level;
    if (report->server_reset_ns) /* the figures may be from when it answered, and hide a refill */
        gauge->charged += gauge->per_s * seconds_between(report->sent_ns, now_ns);
    if (charge->in_tokens)
        gauge->charged =
            MIN(gauge->charged, 2 * gauge->weighed + (charge->open_ended ? USUAL_MOST_OUTPUT : 0));
    gauge->charged = MAX(gauge->charged, gauge->weighed);
    /* Others may have left before the budget was heard of. */
    reading->after = (double)(report->latest_serial - report->serial + report->overlap) * charge->weight;
    gauge->level = MAX(reading->level - cost_of(gauge, reading->after), 0);
    set_anchor(gauge, reading);
}

void gauge_update(struct gauge *gauge, const struct report *report, const struct gauge_charge *charge,
                  uint64_t now_ns)
{
    gauge->limit = (double)MAX(report->limit, 1);
    gauge->level = gauge_level(gauge, now_ns);
    gauge->level_ns = now_ns;
    gauge->stated_cost = charge->stated_cost;
    if (charge->stated_per_s > 0)
        gauge->per_s = gauge->most_per_s = charge->stated_per_s;
    else
        learn_refill(gauge, report, charge);
    struct reading reading = {report, charge, .level = level_of(gauge, report, rounding_of(report, charge))};
    reading.refilled = MIN(
        gauge->limit, reading.level + gauge->per_s * seconds_between(report->sent_ns + ARRIVAL_NS, now_ns));
    if (gauge->weighed <= 0) {
        start(gauge, &reading, now_ns);
    } else if (!charge->counted || report->serial < gauge->reported_serial) {
        if (gauge->per_s > 0 || report->reset_at_ns + NS_PER_S > gauge->reset_at_ns)
            gauge->level = MIN(gauge->level, reading.refilled);
        return;
    } else {
        place_in_burst(gauge, &reading);
        if (!charge->refused)
            learn_cost(gauge, &reading);
        correct_level(gauge, &reading);
    }
    if (report->sent_ns >= gauge->reset_at_ns)
        gauge->steady_until_ns = report->sent_ns + report->least_reset_ns;
    gauge->reset_at_ns = report->reset_at_ns;
    gauge->reported_serial = report->serial;
}

bool gauge_refuse(struct gauge *gauge, const struct report *report, const struct gauge_charge *charge,
                  uint64_t wait_ns)
{
    const double remaining = (double)report->remaining - rounding_of(report, charge);
    const double cost = MAX(MAX(cost_of(gauge, charge->weight), charge->weight), charge->stated_cost);
    if (remaining >= (cost > 1 ? 2 * cost : 1))
        return false;
    gauge->reserves = true;
    gauge->anchor.sent_ns = 0; /* its weight was counted, and not charged */
    if (remaining >= cost)
        gauge->charged = MAX(gauge->charged, gauge->weighed * (remaining + 1) / MAX(charge->weight, 1));
    if (gauge->per_s > 0 && in_seconds(wait_ns) > 4 * cost / gauge->per_s + 2) {
        gauge->contradicted = true;
        gauge->least_spent = gauge->most_spent;
        gauge->per_s = 0;
    }
    return true;
}
