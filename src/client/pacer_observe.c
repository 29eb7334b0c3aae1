/* What a pacer learns from an answer: which budgets the route has, how each stands, and what a refusal shuts.
 */
#include "base/hash.h"
#include "client/pacer.h"

/* A spent budget with no reset is left for its window, if that is known and no longer than this. */
#define LONGEST_GUESS_NS (60 * NS_PER_S)
/* Two clocks that keep time by NTP agree about this well. */
#define CLOCK_ERROR_NS (25 * NS_PER_MS)

enum {
    EXACT_WINDOW = 64,   /* above this count, a sliding window may put a release off by... */
    WINDOW_SLICES = 60,  /* ...this fraction of its length */
    CLOCK_DRIFT = 10000, /* two clocks part by at most one in this many */
};

struct answer {
    const struct ticket *ticket;
    const struct route_label *label;
    const struct attempt_result *result;
    uint64_t now_ns;
    uint64_t wait_ns;   /* that a refusal named, within reason; or 0 */
    uint32_t estimates; /* that it reported on */
    bool explained;     /* one of them accounts for its refusal */
    bool timed;         /* and knows when the request will fit */
    bool searching;     /* a throttle is trying the lengths of a window */
};

/* ---- Resets ---- */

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
    report->window_ns = quota->name.len && !quota->unit.len && quota->limit > 0 ? window_ns : 0;
    report->reset_slack_ns = quota->limit > EXACT_WINDOW ? window_ns / WINDOW_SLICES : 0;
}

/* Servers round a reset either way, and Date is rounded down, and is written when the answer is ready. */
static void bound_reset(struct report *report, const struct quota *quota, const struct quota_headers *quotas,
                        uint64_t now_ns)
{
    if (report->reset_guessed)
        return;
    const uint64_t reset_ns = (uint64_t)quota_reset_ns(quota);
    const bool dated = quota->reset_ns == UNKNOWN;
    const uint64_t error_ns = dated || reset_ns % NS_PER_S == 0 ? NS_PER_S : NS_PER_MS;
    report->least_reset_ns = reset_ns - MIN(reset_ns, dated ? 2 * error_ns : error_ns);
    report->most_reset_ns = reset_ns + error_ns + (dated ? now_ns - report->sent_ns : 0);
    if (quota->dated_reset_ns != UNKNOWN) {
        report->server_date_ns = (uint64_t)(quotas->date_ns == UNKNOWN ? quotas->local_ns : quotas->date_ns);
        report->server_reset_ns = report->server_date_ns + (uint64_t)quota->dated_reset_ns;
    }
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

/* ---- Budgets ---- */

/* All that headers say of which budget they mean. Each model has its own of those that have names. */
static struct estimate describe(const struct quota *quota, const struct answer *answer)
{
    const struct quota_headers *quotas = &answer->result->quotas;
    const struct route_key *route = &answer->ticket->demand.route;
    struct estimate estimate = {.counts = counts_named(quota->unit.len ? quota->unit : quota->name),
                                .label = *answer->label};
    estimate.model = counts_named(quota->name) == COUNTS_UNKNOWN ? 0 : route->model;
    estimate.id = hash_span(quotas->resource, hash_span(quota->name, estimate.model));
    if (quotas->bucket.len)
        estimate.id = hash_span(quotas->bucket, estimate.id + route->parent);
    else
        estimate.id ^= (uint64_t)quota->limit * 31 + (uint64_t)quota->window_ns;
    const struct span name =
        span_take(quota->name.len ? quota->name : quotas->resource, sizeof estimate.name - 1);
    for (size_t i = 0; i < name.len; i++)
        estimate.name[i] = (char)(name.ptr[i] >= ' ' && name.ptr[i] <= '~' ? ascii_lower(name.ptr[i]) : '?');
    return estimate;
}

/* Routes often have budgets of their own that are alike in name and size. Then only their figures differ. */
static bool may_be(const struct estimate *estimate, const struct answer *answer, const struct report *report,
                   bool charged)
{
    const struct quota_headers *quotas = &answer->result->quotas;
    return quotas->resource.len || quotas->bucket.len || estimate->model ||
           estimate->reported_route == route_leaf(&answer->ticket->demand.route) ||
           estimate_could_give(estimate, report, charged && !answer->ticket->probe, answer->now_ns);
}

/* Finds a budget's estimate, or makes one in place of the one that has gone unreported longest. */
static uint32_t estimate_index(struct pacer *pacer, const struct quota *quota, const struct answer *answer,
                               const struct report *report)
{
    const struct estimate wanted = describe(quota, answer);
    uint32_t oldest = 0, found = MOST_ESTIMATES;
    for (uint32_t i = 0; i < pacer->estimate_count; i++) {
        const struct estimate *estimate = &pacer->estimates[i];
        const bool charged = answer->ticket->charged & GATE(i);
        if (estimate->id == wanted.id && may_be(estimate, answer, report, charged) &&
            (charged || found == MOST_ESTIMATES ||
             estimate->reported_route == route_leaf(&answer->ticket->demand.route)))
            found = i;
        if (estimate->reported_ns < pacer->estimates[oldest].reported_ns)
            oldest = i;
    }
    if (found < MOST_ESTIMATES)
        return found;
    if (!pacer_keeps_charges(pacer))
        memset(pacer->timing.charged_ns, 0, sizeof pacer->timing.charged_ns);
    found = pacer->estimate_count < MOST_ESTIMATES ? pacer->estimate_count++ : oldest;
    routes_forget(&pacer->routes, (uint32_t)GATE(found));
    pacer->estimates[found] = wanted;
    return found;
}

static struct gauge_charge charge_of(const struct estimate *estimate, uint32_t index,
                                     const struct ticket *ticket, const struct quota *quota)
{
    struct gauge_charge charge = estimate_charge(estimate, ticket->demand.input, ticket->demand.output);
    const int place = __builtin_popcountll(ticket->charged & (GATE(index) - 1));
    charge.counted = ticket->charged & GATE(index) && place < MOST_GAUGED && estimate->reported_ns;
    charge.weight_sent = charge.counted ? ticket->weight_sent[place] : estimate->gauge.weight_sent;
    charge.stated_cost = (double)quota->cost;
    charge.stated_per_s = (double)quota->per_s;
    return charge;
}

static void explain_refusal(struct estimate *estimate, const struct report *report,
                            const struct gauge_charge *charge, struct answer *answer)
{
    const uint64_t now_ns = answer->now_ns;
    const bool named = answer->result->quotas.retry_after_ns > 0;
    uint64_t until_ns = now_ns + (answer->wait_ns ? answer->wait_ns : retry_backoff_ns(1));
    if (estimate_is_gauged(estimate, charge)) {
        if (!gauge_refuse(&estimate->gauge, report, charge, named ? answer->wait_ns : 0))
            return;
        answer->timed = !named && estimate->gauge.per_s > 0;
        until_ns = answer->timed ? now_ns : until_ns;
        estimate->barred_until_ns = MAX(estimate->barred_until_ns, until_ns);
    } else if (!estimate_refuse(estimate, report, until_ns)) {
        return;
    }
    answer->explained = true;
    estimate->shared_until_ns = until_ns + FORGET_NS;
}

static void update_estimate(struct pacer *pacer, const struct quota *quota, struct answer *answer,
                            uint64_t lag_ns)
{
    const struct ticket *ticket = answer->ticket;
    const struct quota_headers *quotas = &answer->result->quotas;
    const uint64_t now_ns = answer->now_ns;
    struct report report = {
        .limit = quota->limit,
        .remaining = quota->remaining,
        .sent_ns = ticket->sent_ns,
        .serial = ticket->serial,
        .latest_serial = MAX(pacer->serial, ticket->serial),
        .overlap = ticket->overlap,
    };
    set_resets(&report, quota, quotas, lag_ns, now_ns);
    bound_reset(&report, quota, quotas, now_ns);
    if (quota->dated_reset_ns > (int64_t)NS_PER_S && (quota->reset_ns == UNKNOWN || quota->name.len))
        report.tick_at_ns = next_tick_ns(pacer, quotas, lag_ns, now_ns);
    const uint32_t index = estimate_index(pacer, quota, answer, &report);
    struct estimate *estimate = &pacer->estimates[index];
    report.alone = ticket->alone & GATE(index);
    struct gauge_charge charge = charge_of(estimate, index, ticket, quota);
    charge.refused = answer->result->refused;
    if (quota->limit > 0)
        gauge_update(&estimate->gauge, &report, &charge, now_ns);
    sharpen_reset(&report, pacer, now_ns);
    if (quota->reset_ns == UNKNOWN)
        window_update(&estimate->window, &report, MAX(estimate->cost, 1), now_ns);
    estimate_update(estimate, &report, now_ns);
    note_policy(estimate, pacer, &report, now_ns);
    estimate->reported_route = route_leaf(&ticket->demand.route);
    route_label_widen(&estimate->label, answer->label);
    answer->estimates |= GATE(index);
    if (answer->result->refused && answer->result->scope != SCOPE_ROUTE && answer->result->scope != SCOPE_KEY)
        explain_refusal(estimate, &report, &charge, answer);
}

static void learn_budgets(struct pacer *pacer, struct answer *answer)
{
    const struct quota_headers *quotas = &answer->result->quotas;
    const struct route_key *route = &answer->ticket->demand.route;
    const uint64_t lag_ns = date_lag_ns(pacer, quotas->date_ns, answer->now_ns);
    for (const struct quota *quota = quotas->budgets; quota < quotas->budgets + quotas->count; quota++)
        if (quota->remaining != UNKNOWN)
            update_estimate(pacer, quota, answer, lag_ns);
    /* An error may come from in front of the limiter, so it only stands in for knowing nothing. */
    const bool telling = answer->estimates || (answer->result->status < 400 && !quotas->stale);
    if (telling || !routes_find(&pacer->routes, route).known)
        routes_learn(&pacer->routes, route, answer->estimates,
                     answer->estimates && (route->is_root || (quotas->resource.len && !route->special)));
}

/* ---- Throttles ---- */

static struct throttle *add_throttle(struct pacer *pacer, const struct route_key *scope,
                                     const struct route_label *label)
{
    struct throttle *throttle = pacer->throttles;
    for (struct throttle *other = throttle; other < pacer->throttles + pacer->throttle_count; other++)
        if (MAX(other->active_ns, other->paused_until_ns) <
            MAX(throttle->active_ns, throttle->paused_until_ns))
            throttle = other;
    if (!pacer->throttle_count || (throttle->active_ns && pacer->throttle_count < MOST_THROTTLES))
        throttle = &pacer->throttles[pacer->throttle_count++];
    *throttle = (struct throttle){*scope,
                                  scope->depth ? *label : (struct route_label){"*"},
                                  .since_ns = pacer->run_since_ns,
                                  .first_sent_ns = pacer->run_since_ns,
                                  .opened_ns = pacer->run_since_ns,
                                  .successes = pacer->run_successes};
    pacer->run_successes = 0;
    return throttle;
}

static void widen(struct pacer *pacer, struct throttle *throttle, const struct answer *answer)
{
    throttle->scope.depth = route_common_depth(&throttle->scope, &answer->ticket->demand.route);
    route_label_widen(&throttle->label, answer->label);
    if (answer->now_ns < throttle->paused_until_ns)
        throttle->refused_at_serial = pacer->serial;
    else
        throttle->successes += pacer->run_successes;
    pacer->run_successes = 0;
    for (struct throttle *inner = pacer->throttles; inner < pacer->throttles + pacer->throttle_count; inner++)
        if (inner != throttle && throttle_covers(throttle, &inner->scope) &&
            inner->paused_until_ns <= throttle->paused_until_ns)
            inner->active_ns = inner->paused_until_ns = 0;
}

/* A refusal shuts its own route, and others only once the server has said or shown that they share a limit.
 */
static struct throttle *throttle_for(struct pacer *pacer, const struct answer *answer)
{
    const enum refusal_scope said = answer->result->scope;
    struct route_key scope = answer->ticket->demand.route;
    if (said == SCOPE_KEY || said == SCOPE_BUDGET_OR_KEY || scope.is_root)
        scope.depth = 0;
    struct throttle *covering = NULL, *alike = NULL;
    for (struct throttle *each = pacer->throttles; each < pacer->throttles + pacer->throttle_count; each++) {
        if (!each->active_ns)
            continue;
        if (!throttle_covers(each, &scope)) {
            if (scope.depth && said == SCOPE_UNSAID &&
                throttle_explains(each, &scope, answer->wait_ns, answer->now_ns))
                alike = each;
        } else if (each->scope.depth == scope.depth ||
                   (!covering && said != SCOPE_ROUTE &&
                    throttle_expects(each, answer->wait_ns, answer->now_ns))) {
            covering = each;
        }
    }
    if (covering)
        return covering;
    if (!alike)
        return add_throttle(pacer, &scope, answer->label);
    widen(pacer, alike, answer);
    return alike;
}

static struct throttle_answer throttle_answer_of(const struct pacer *pacer, const struct answer *answer)
{
    return (struct throttle_answer){answer->ticket->serial, pacer->serial, answer->ticket->sent_ns,
                                    .wait_ns = answer->wait_ns};
}

static void note_success(struct pacer *pacer, const struct answer *answer)
{
    const struct ticket *ticket = answer->ticket;
    struct throttle_answer passed = throttle_answer_of(pacer, answer);
    pacer->run_successes += !ticket->throttles;
    for (uint32_t i = 0; i < pacer->throttle_count; i++) {
        struct throttle *throttle = &pacer->throttles[i];
        passed.held = ticket->held & GATE(i);
        if (throttle_covers(throttle, &ticket->demand.route))
            throttle_succeed(throttle, &passed, answer->now_ns);
        else
            throttle->passed_by += ticket->serial > throttle->refused_at_serial;
    }
}

static void note_refusal(struct pacer *pacer, struct answer *answer)
{
    /* A server that mentions its budget only when it refuses gives nothing to pace by. */
    if (answer->explained && (answer->ticket->charged || answer->ticket->probe))
        return;
    struct throttle *throttle = throttle_for(pacer, answer);
    const struct throttle_answer refused = throttle_answer_of(pacer, answer);
    throttle_refuse(throttle, &refused, answer->now_ns);
    answer->timed = !answer->result->wait_ns && !throttle->barren_rounds;
    answer->searching = !answer->result->wait_ns && throttle->tried_ns;
}

void pacer_pause(struct pacer *pacer, uint64_t until_ns, uint64_t now_ns)
{
    struct throttle *throttle = add_throttle(pacer, &(struct route_key){0}, &(struct route_label){"*"});
    throttle->active_ns = throttle->since_ns = now_ns;
    throttle->paused_until_ns = until_ns;
}

static void end_inflight(struct pacer *pacer, const struct ticket *ticket)
{
    inflight_end(&pacer->inflight, ticket->sent_ns);
    if (ticket->probe)
        inflight_end(&pacer->probes, ticket->sent_ns);
    struct route_trial *trial = routes_trial(&pacer->routes, ticket->trial);
    if (trial)
        *trial = (struct route_trial){0};
    for (uint32_t i = 0; i < pacer->estimate_count; i++)
        if (ticket->charged & GATE(i))
            inflight_end(&pacer->estimates[i].inflight, ticket->sent_ns);
    for (uint32_t i = 0; i < pacer->throttle_count; i++)
        if (ticket->throttles & GATE(i))
            inflight_end(&pacer->throttles[i].inflight, ticket->sent_ns);
}

enum retry_timer pacer_observe(struct pacer *pacer, const struct ticket *ticket,
                               const struct route_label *label, const struct attempt_result *result,
                               uint64_t now_ns)
{
    end_inflight(pacer, ticket);
    if (!result->status)
        return TIMER_BACKOFF;
    timing_answer(&pacer->timing, ticket->serial, pacer->serial, ticket->sent_ns, now_ns);
    /* An absurd wait fails its own request, and must not lock everyone else out for years. */
    struct answer answer = {ticket, label, result, now_ns,
                            .wait_ns = result->wait_ns <= LONGEST_WAIT_NS ? result->wait_ns : 0};
    learn_budgets(pacer, &answer);
    pacer->answers++;
    pacer->active_ns = now_ns;
    if (result->refused)
        note_refusal(pacer, &answer);
    else
        note_success(pacer, &answer);
    if (answer.searching)
        return TIMER_WINDOW_SEARCH;
    return answer.timed ? TIMER_PACER : TIMER_BACKOFF;
}
