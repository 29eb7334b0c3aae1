#include "client/pacer.h"

#include <assert.h>

#include "base/hash.h"

#define FORGET_NS (300 * NS_PER_S)
#define SHORTEST_POLL_NS NS_PER_MS
#define LONGEST_POLL_NS (20 * NS_PER_MS)
/* A spent budget with no reset is left for its window, if that is known and no longer than this. */
#define LONGEST_GUESS_NS (60 * NS_PER_S)

/* Two clocks that keep time by NTP agree about this well. */
#define CLOCK_ERROR_NS (25 * NS_PER_MS)
#define QUICK_ANSWER_NS (10 * NS_PER_MS)

#define SHORTEST_ANSWER_TIMEOUT_NS NS_PER_S
#define LONGEST_ANSWER_TIMEOUT_NS (60 * NS_PER_S)

enum {
    EXACT_WINDOW = 64,     /* above this count, a sliding window may put a release off by... */
    WINDOW_SLICES = 60,    /* ...this fraction of its length */
    FIRST_CONCURRENCY = 9, /* after one answer without quota headers; each further answer adds one */
    MOST_PROBES_HEEDED = 4,
    CLOCK_DRIFT = 10000, /* two clocks part by at most one in this many */
};

#define BIT(index) (UINT32_C(1) << (index))

/* ---- Sending ---- */

static void forget_if_idle(struct pacer *pacer, uint64_t now_ns)
{
    if (pacer->answers && now_ns < MAX(pacer->active_ns, pacer->cautious_until_ns) + FORGET_NS)
        return;
    pacer->answers = 0;
    pacer->refused_rounds = 0;
    pacer->timing.slowest_ns = 0;
    pacer->throttle = (struct throttle){.since_ns = now_ns};
}

/* How long other requests wait for the answer to a probe. Until the first answer, each unanswered probe
 * lengthens the wait, since a slow server is then likelier than a killed process. */
static uint64_t answer_timeout_ns(const struct pacer *pacer)
{
    const uint64_t expected_ns =
        pacer->answers ? 2 * pacer->timing.slowest_ns
                       : MIN(inflight_count(&pacer->probes), MOST_PROBES_HEEDED) * SHORTEST_ANSWER_TIMEOUT_NS;
    return MIN(MAX(expected_ns, SHORTEST_ANSWER_TIMEOUT_NS), LONGEST_ANSWER_TIMEOUT_NS);
}

static void age_inflight(struct pacer *pacer, uint64_t now_ns)
{
    const uint64_t timeout_ns = answer_timeout_ns(pacer);
    inflight_age(&pacer->inflight, timeout_ns, now_ns);
    inflight_age(&pacer->probes, timeout_ns, now_ns);
    for (uint32_t i = 0; i < pacer->estimate_count; i++)
        inflight_age(&pacer->estimates[i].inflight, timeout_ns, now_ns);
}

/* A slow server's reports are out of date when they arrive. But under any algorithm, a stated policy has room
 * while fewer than its count were charged in the last window, and a sole spender can count that itself. */
static uint64_t policy_ready_at(const struct pacer *pacer, const struct estimate *estimate, uint64_t now_ns)
{
    if (!timing_is_slow(&pacer->timing) || now_ns < estimate->shared_until_ns)
        return UINT64_MAX;
    const uint64_t first_ns = timing_first_charge_ns(&pacer->timing, pacer->serial, estimate->policy.count);
    return first_ns ? first_ns + estimate->policy.period_ns : UINT64_MAX;
}

static uint64_t budget_ready_at(struct pacer *pacer, struct estimate *estimate, uint64_t now_ns, bool *unsure)
{
    const uint64_t by_policy_ns = policy_ready_at(pacer, estimate, now_ns);
    if (by_policy_ns <= now_ns)
        return 0;
    /* Probes that left before the budget was heard of may have taken its last unit. */
    const uint64_t timeout_ns = answer_timeout_ns(pacer);
    *unsure = !estimate->inflight.last_sent_ns && estimate->left < 2 * estimate->cost &&
              inflight_busy(&pacer->probes, 1, timeout_ns, now_ns);
    const uint64_t by_reports_ns = estimate_ready_at(estimate, timeout_ns, now_ns, unsure);
    return MIN(by_reports_ns, by_policy_ns);
}

static bool is_presumed(const struct estimate *estimate, const struct route_key *route)
{
    return estimate->everywhere && !(estimate->resource && route->special);
}

/* Decides which estimates the ticket will be charged to, and whether it has to find that out. */
static void choose_estimates(struct pacer *pacer, struct ticket *ticket)
{
    const bool known = routes_find(&pacer->routes, &ticket->route, &ticket->charged);
    ticket->probe = !pacer->answers;
    for (uint32_t i = 0; i < pacer->estimate_count; i++) {
        if (is_presumed(&pacer->estimates[i], &ticket->route))
            ticket->charged |= BIT(i);
        else
            ticket->probe |= !known;
    }
}

/* Without quota headers, all that is in flight when the limit is reached is refused. So concurrency starts
 * low, and lower still where answers come too quickly for it to gain much. */
static bool concurrency_is_full(struct pacer *pacer, uint64_t now_ns)
{
    const bool quick =
        pacer->timing.latency_ns < QUICK_ANSWER_NS && now_ns < pacer->inflight.last_sent_ns + QUICK_ANSWER_NS;
    const uint64_t most = quick ? 2 + pacer->answers / 32 : FIRST_CONCURRENCY - 1 + pacer->answers;
    return inflight_busy(&pacer->inflight, most, SHORTEST_ANSWER_TIMEOUT_NS, now_ns);
}

static struct delay delay_of(struct pacer *pacer, const struct ticket *ticket, struct rate rate,
                             uint64_t now_ns)
{
    const uint64_t spaced_ns = MAX(rate_cap_ready_at(&pacer->asked, rate, now_ns),
                                   rate_cap_ready_at(&pacer->found, throttle_rate(&pacer->throttle), now_ns));
    uint64_t ready_ns = MAX(pacer->paused_until_ns, spaced_ns);
    struct delay delay = {0};
    if (!pacer->estimate_count)
        delay.unsure = concurrency_is_full(pacer, now_ns);
    if (ticket->probe)
        delay.unsure |= inflight_busy(&pacer->probes, 1, answer_timeout_ns(pacer), now_ns);
    delay.everyone = ready_ns > now_ns || (delay.unsure && !pacer->estimate_count);
    if (ticket->probe)
        ready_ns = MAX(ready_ns, pacer->cautious_until_ns);

    for (uint32_t i = 0; i < pacer->estimate_count; i++) {
        struct estimate *estimate = &pacer->estimates[i];
        if (!(ticket->charged & BIT(i)))
            continue;
        bool unsure = false;
        const uint64_t estimate_ns = budget_ready_at(pacer, estimate, now_ns, &unsure);
        ready_ns = MAX(ready_ns, estimate_ns);
        delay.unsure |= unsure;
        delay.everyone |= (unsure || estimate_ns > now_ns) && estimate->everywhere && !estimate->resource;
    }

    if (ready_ns > now_ns)
        return (struct delay){ready_ns - now_ns, false, delay.everyone};
    if (delay.unsure) {
        const uint64_t waited_ns = now_ns - MIN(now_ns, pacer->inflight.last_sent_ns);
        delay.ns = MIN(SHORTEST_POLL_NS + waited_ns / 8, LONGEST_POLL_NS);
    }
    return delay;
}

struct delay pacer_acquire(struct pacer *pacer, struct ticket *ticket, struct rate rate, uint64_t now_ns)
{
    assert(ticket->route.depth > 0 && ticket->route.depth <= ROUTE_LEVELS);
    *ticket = (struct ticket){.route = ticket->route, .sent_ns = now_ns};
    forget_if_idle(pacer, now_ns);
    age_inflight(pacer, now_ns);
    choose_estimates(pacer, ticket);
    const struct delay delay = delay_of(pacer, ticket, rate, now_ns);
    if (delay.ns)
        return delay;

    assert(!delay.unsure); /* a request that awaits an answer is told when to look again */
    const struct rate found = throttle_rate(&pacer->throttle);
    ticket->throttled = found.count && now_ns < pacer->found.at_ns + found.period_ns;
    ticket->serial = ++pacer->serial;
    timing_send(&pacer->timing, ticket->serial, now_ns);
    ticket->overlap = inflight_begin(&pacer->inflight, now_ns);
    if (ticket->probe)
        inflight_begin(&pacer->probes, now_ns);
    for (uint32_t i = 0; i < pacer->estimate_count; i++)
        if (ticket->charged & BIT(i) && estimate_spend(&pacer->estimates[i], ticket->serial, now_ns))
            ticket->alone |= BIT(i);
    rate_cap_spend(&pacer->asked, rate, now_ns);
    rate_cap_spend(&pacer->found, found, now_ns);
    pacer->active_ns = now_ns;
    return delay;
}

/* ---- Reading responses ---- */

/* How far the server's clock is known to be past this response's Date. */
static uint64_t date_lag_ns(struct pacer *pacer, int64_t date_ns, uint64_t now_ns)
{
    if (date_ns == UNKNOWN)
        return 0;
    const uint64_t elapsed_ns = now_ns - pacer->server_at_ns;
    const uint64_t lag_ns = pacer->server_ns + elapsed_ns - elapsed_ns / CLOCK_DRIFT - (uint64_t)date_ns;
    /* A larger lag means that Date is ahead of our estimate (the subtraction wrapped), or from another clock.
     */
    if (lag_ns < NS_PER_S + pacer->timing.latency_ns)
        return lag_ns;
    pacer->server_ns = (uint64_t)date_ns;
    pacer->server_at_ns = now_ns;
    return 0;
}

/* Date has whole seconds, so only a request just after the server's second changes shows the fraction.
 * Returns when that should be by our own clock, which may be off; or 0 if there is nothing to gain. */
static uint64_t next_tick_ns(const struct pacer *pacer, const struct quota_headers *quotas, uint64_t lag_ns,
                             uint64_t now_ns)
{
    const uint64_t fraction_ns = (uint64_t)quotas->local_ns % NS_PER_S;
    const uint64_t gain_ns = (fraction_ns + NS_PER_S - lag_ns % NS_PER_S) % NS_PER_S;
    if (quotas->date_ns == UNKNOWN || gain_ns < 2 * CLOCK_ERROR_NS + pacer->timing.latency_ns)
        return 0;
    return now_ns + NS_PER_S - fraction_ns + CLOCK_ERROR_NS;
}

static void set_resets(struct report *report, const struct quota *quota, const struct quota_headers *quotas,
                       uint64_t lag_ns, uint64_t now_ns)
{
    const uint64_t window_ns = (uint64_t)MAX(0, quota->window_ns);
    const uint64_t guess_ns = window_ns && window_ns <= LONGEST_GUESS_NS ? window_ns : NS_PER_S;
    const int64_t dated_ns =
        quota->dated_reset_ns == UNKNOWN ? UNKNOWN : MAX(0, quota->dated_reset_ns - (int64_t)lag_ns);
    const int64_t reset_ns = quota->reset_ns == UNKNOWN ? dated_ns : quota->reset_ns;
    report->reset_guessed = reset_ns == UNKNOWN;
    report->reset_at_ns =
        now_ns + (report->reset_guessed ? guess_ns : MIN((uint64_t)reset_ns, LONGEST_WAIT_NS));
    report->dated_reset_at_ns =
        dated_ns == UNKNOWN || quotas->date_ns == UNKNOWN ? UINT64_MAX : now_ns + (uint64_t)dated_ns;
    report->window_ns = quota->name.len && quota->limit > 0 ? window_ns : 0;
    report->reset_slack_ns = quota->limit > EXACT_WINDOW ? window_ns / WINDOW_SLICES : 0;
}

/* The IETF's reset is in whole seconds. But when our own last requests fill the policy, a window frees a unit
 * one window after the first of them, and a bucket within one unit's share of the window. */
static void sharpen_reset(struct report *report, const struct pacer *pacer, uint64_t now_ns)
{
    const uint64_t count = (uint64_t)report->limit, window_ns = report->window_ns;
    if (!window_ns || report->remaining != 0 || report->serial != pacer->serial)
        return;
    const uint64_t first_ns = timing_first_charge_ns(&pacer->timing, pacer->serial, count);
    const uint64_t freed_ns = first_ns + window_ns + report->reset_slack_ns;
    if (first_ns && freed_ns > report->sent_ns)
        report->reset_at_ns = MIN(report->reset_at_ns, MAX(freed_ns, now_ns + window_ns / count));
}

/* Whether our own requests can account for all that a response reports as spent. */
static bool spends_alone(const struct pacer *pacer, const struct report *report, uint64_t window_ns)
{
    const uint64_t since_ns = report->sent_ns - MIN(report->sent_ns, window_ns);
    return report->limit - report->remaining <=
           (int64_t)timing_charges_since(&pacer->timing, pacer->serial, since_ns);
}

static void note_policy(struct estimate *estimate, const struct pacer *pacer, const struct report *report,
                        uint64_t now_ns)
{
    estimate->policy = (struct rate){0};
    if (!timing_is_slow(&pacer->timing) || !report->window_ns || report->limit > CHARGES_KEPT ||
        estimate->cost > 1)
        return;
    estimate->policy = (struct rate){.count = (uint64_t)report->limit,
                                     .period_ns = report->window_ns + report->reset_slack_ns};
    if (!spends_alone(pacer, report, estimate->policy.period_ns))
        estimate->shared_until_ns = now_ns + FORGET_NS;
}

static uint64_t estimate_id(const struct quota *quota, const struct quota_headers *quotas,
                            const struct route_key *route)
{
    uint64_t id = hash_span(quotas->resource, hash_span(quota->name, 0));
    if (quotas->bucket.len)
        id = hash_span(quotas->bucket, id + route->parent);
    else if (!quota->name.len) /* only their sizes tell plain budgets apart */
        id ^= (uint64_t)quota->limit * 31 + (uint64_t)quota->window_ns;
    return id;
}

/* Finds a budget's estimate, or makes one in place of the one that has gone unreported longest. */
static uint32_t estimate_index(struct pacer *pacer, struct estimate wanted)
{
    uint32_t oldest = 0;
    for (uint32_t i = 0; i < pacer->estimate_count; i++) {
        if (pacer->estimates[i].id == wanted.id)
            return i;
        if (pacer->estimates[i].reported_ns < pacer->estimates[oldest].reported_ns)
            oldest = i;
    }
    const uint32_t index = pacer->estimate_count < MOST_ESTIMATES ? pacer->estimate_count++ : oldest;
    pacer->estimates[index] = wanted;
    return index;
}

struct findings {
    uint32_t estimates; /* that the response reported on */
    bool explained;     /* one of them accounts for its refusal */
};

static struct findings update_estimates(struct pacer *pacer, const struct ticket *ticket,
                                        const struct attempt_result *result, uint64_t pause_ns,
                                        uint64_t now_ns)
{
    const struct quota_headers *quotas = &result->quotas;
    const uint64_t lag_ns = date_lag_ns(pacer, quotas->date_ns, now_ns);
    struct estimate fresh = {.resource = quotas->resource.len > 0, .everywhere = !quotas->bucket.len};
    const bool presumed = is_presumed(&fresh, &ticket->route), first = !pacer->estimate_count;
    struct findings findings = {0};
    for (const struct quota *quota = quotas->budgets; quota < quotas->budgets + quotas->count; quota++) {
        if (quota->remaining == UNKNOWN)
            continue;
        /* A named budget that earlier answers left out belongs to some routes only. */
        fresh.everywhere = presumed && (first || !quota->name.len);
        fresh.id = estimate_id(quota, quotas, &ticket->route);
        const uint32_t index = estimate_index(pacer, fresh);
        struct report report = {
            .limit = quota->limit,
            .remaining = quota->remaining,
            .sent_ns = ticket->sent_ns,
            .serial = ticket->serial,
            .latest_serial = MAX(pacer->serial, ticket->serial),
            .overlap = ticket->overlap,
            .alone = ticket->alone & BIT(index),
        };
        set_resets(&report, quota, quotas, lag_ns, now_ns);
        if (quota->dated_reset_ns > (int64_t)NS_PER_S && (quota->reset_ns == UNKNOWN || quota->name.len))
            report.tick_at_ns = next_tick_ns(pacer, quotas, lag_ns, now_ns);
        sharpen_reset(&report, pacer, now_ns);
        estimate_update(&pacer->estimates[index], &report, now_ns);
        note_policy(&pacer->estimates[index], pacer, &report, now_ns);
        findings.estimates |= BIT(index);
        if (result->refused && estimate_refuse(&pacer->estimates[index], &report, now_ns + pause_ns)) {
            findings.explained = true;
            pacer->estimates[index].shared_until_ns = now_ns + pause_ns + FORGET_NS;
        }
    }
    return findings;
}

static void learn_route(struct pacer *pacer, const struct route_key *route, uint32_t estimates)
{
    for (uint32_t i = 0; i < pacer->estimate_count; i++)
        if (!(estimates & BIT(i)) && is_presumed(&pacer->estimates[i], route))
            pacer->estimates[i].everywhere = false;
    routes_learn(&pacer->routes, route, estimates);
}

/* An absurd wait fails its own request, and must not lock everyone else out for years. */
static uint64_t pause_of(const struct pacer *pacer, const struct attempt_result *result, bool new_round,
                         uint64_t now_ns)
{
    if (result->wait_ns && result->wait_ns <= LONGEST_WAIT_NS)
        return result->wait_ns;
    if (!new_round && pacer->paused_until_ns > now_ns)
        return pacer->paused_until_ns - now_ns;
    const uint64_t brief_ns = throttle_pause_ns(&pacer->throttle);
    if (brief_ns)
        return brief_ns;
    return retry_backoff_ns(new_round ? pacer->refused_rounds + 1 : MAX(1, pacer->refused_rounds));
}

static void end_inflight(struct pacer *pacer, const struct ticket *ticket)
{
    inflight_end(&pacer->inflight, ticket->sent_ns);
    if (ticket->probe)
        inflight_end(&pacer->probes, ticket->sent_ns);
    for (uint32_t i = 0; i < pacer->estimate_count; i++)
        if (ticket->charged & BIT(i))
            inflight_end(&pacer->estimates[i].inflight, ticket->sent_ns);
}

void pacer_observe(struct pacer *pacer, const struct ticket *ticket, const struct attempt_result *result,
                   uint64_t now_ns)
{
    end_inflight(pacer, ticket);
    if (!result->status)
        return;
    timing_answer(&pacer->timing, ticket->serial, pacer->serial, ticket->sent_ns, now_ns);
    const bool new_round = ticket->serial > pacer->refused_at_serial;
    const uint64_t pause_ns = pause_of(pacer, result, new_round, now_ns);
    const struct findings findings = update_estimates(pacer, ticket, result, pause_ns, now_ns);
    if (findings.estimates || (result->status < 400 && !result->quotas.stale))
        learn_route(pacer, &ticket->route, findings.estimates);
    pacer->answers++;
    pacer->active_ns = now_ns;

    if (!result->refused) {
        throttle_succeed(&pacer->throttle, ticket->throttled);
        if (new_round)
            pacer->refused_rounds = 0;
        return;
    }
    pacer->cautious_until_ns = MAX(pacer->cautious_until_ns, now_ns + pause_ns);
    if (!findings.explained)
        pacer->paused_until_ns = MAX(pacer->paused_until_ns, now_ns + pause_ns);
    if (!new_round)
        return;
    pacer->refused_rounds++;
    pacer->refused_at_serial = pacer->serial;
    /* A server that mentions its budget only when it refuses gives nothing to pace by. */
    if (!findings.explained || (!ticket->charged && !ticket->probe))
        throttle_cut(&pacer->throttle, pause_ns, now_ns);
}
