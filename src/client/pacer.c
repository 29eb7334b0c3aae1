/* A pacer has an *estimate* of each budget that the API announces, a *throttle* for each that shows only in
 * refusals, and a *counter* for each limit that the user declared. */
#include "client/pacer.h"

#include <assert.h>

#define SHORTEST_POLL_NS NS_PER_MS
#define LONGEST_POLL_NS (20 * NS_PER_MS)
#define QUICK_ANSWER_NS (10 * NS_PER_MS)
#define LULL_NS (5 * NS_PER_S)
#define LONGEST_SLIDE_NS (3 * NS_PER_S)

#define SHORTEST_ANSWER_TIMEOUT_NS NS_PER_S
#define LONGEST_ANSWER_TIMEOUT_NS (60 * NS_PER_S)

/* A new route waits this long for a limit that it may not come under. Past that, it goes and finds out. */
#define LONGEST_PRESUMED_NS (2 * NS_PER_S)
/* A request that waits asks again within a second, and so renews its claim. */
#define LONGEST_CLAIM_NS NS_PER_S
#define CLAIM_GRACE_NS (100 * NS_PER_MS)

enum {
    FIRST_CONCURRENCY = 9, /* after one answer without quota headers; each further answer adds one */
    MOST_PROBES_HEEDED = 4,
};

/* What a request has to pass, and how that stands. */
struct passage {
    struct ticket *ticket;
    const struct ask *ask;
    uint64_t now_ns, timeout_ns;
    struct route_match match;
    uint64_t gates, shut, queues;
    uint64_t ready_ns;
    bool unsure;
    bool doubts; /* it passes over a limit that may be its own */
};

static void forget_if_idle(struct pacer *pacer, uint64_t now_ns)
{
    for (uint32_t i = 0; i < pacer->throttle_count; i++) {
        struct throttle *throttle = &pacer->throttles[i];
        if (now_ns >= MAX(throttle->active_ns, throttle->paused_until_ns) + FORGET_NS)
            throttle->active_ns = 0;
    }
    while (pacer->throttle_count && !pacer->throttles[pacer->throttle_count - 1].active_ns)
        pacer->throttle_count--;
    if (!pacer->active_ns || now_ns >= pacer->active_ns + LULL_NS) {
        pacer->run_since_ns = now_ns;
        pacer->run_successes = 0;
    }
    if (now_ns >= pacer->active_ns + FORGET_NS)
        pacer->answers = pacer->timing.slowest_ns = 0;
}

/* How long other requests wait for the answer to the last of `unanswered` probes. Each lengthens the wait,
 * since a slow server is then likelier than a killed process. So while the first answer is awaited, more
 * requests leave after 1, 3, 6 and 10 s, and then every 4 s. */
static uint64_t probe_timeout_ns(uint32_t unanswered)
{
    return MAX(MIN(unanswered, MOST_PROBES_HEEDED), 1) * SHORTEST_ANSWER_TIMEOUT_NS;
}

static uint64_t answer_timeout_ns(const struct pacer *pacer)
{
    if (!pacer->answers)
        return probe_timeout_ns(inflight_count(&pacer->probes));
    return MIN(MAX(2 * pacer->timing.slowest_ns, SHORTEST_ANSWER_TIMEOUT_NS), LONGEST_ANSWER_TIMEOUT_NS);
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

static uint64_t gauged_ready_at(const struct estimate *estimate, const struct gauge_charge *charge,
                                const struct passage *passage, bool *unsure)
{
    const uint64_t now_ns = passage->now_ns;
    if (now_ns < estimate->barred_until_ns)
        return estimate->barred_until_ns;
    const struct gauge *gauge = &estimate->gauge;
    /* No wait would make room for it, and the server can say so now. */
    if (charge->weight > 2 * gauge->limit && charge->in_tokens && estimate->counts != COUNTS_OUTPUT_TOKENS)
        return 0;
    const bool busy = inflight_busy(&estimate->inflight, 1, passage->timeout_ns, now_ns);
    const double need = gauge_need(gauge, charge, !busy, passage->ask->priority == PRIORITY_HIGH);
    const uint64_t ready_ns = gauge_ready_at(gauge, need, now_ns);
    *unsure = ready_ns && busy && (gauge->per_s <= 0 || !gauge->samples);
    if (*unsure)
        return 0;
    /* A sliding window's reset frees only its oldest request, which went alone and may have been small. The
     * rest left an answer's time later. */
    return ready_ns && gauge->per_s <= 0 ? ready_ns + MIN(passage->timeout_ns / 4, LONGEST_SLIDE_NS)
                                         : ready_ns;
}

static uint64_t estimated_ready_at(struct pacer *pacer, struct estimate *estimate,
                                   const struct passage *passage, bool *unsure)
{
    const uint64_t now_ns = passage->now_ns, by_policy_ns = policy_ready_at(pacer, estimate, now_ns);
    if (by_policy_ns <= now_ns)
        return 0;
    /* Probes that left before the budget was heard of may have taken its last unit. */
    *unsure = !estimate->inflight.last_sent_ns && estimate->left < 2 * estimate->cost &&
              inflight_busy(&pacer->probes, 1, passage->timeout_ns, now_ns);
    return MIN(estimate_ready_at(estimate, passage->timeout_ns, now_ns, unsure), by_policy_ns);
}

static void meet_gate(struct passage *passage, unsigned gate, uint64_t ready_ns, bool unsure)
{
    passage->gates |= GATE(gate);
    if (unsure || ready_ns > passage->now_ns)
        passage->shut |= GATE(gate);
    passage->ready_ns = MAX(passage->ready_ns, ready_ns);
    passage->unsure |= unsure;
}

/* Whether a route that is not known should go and find out, rather than wait until then. */
static bool doubt(struct passage *passage, uint64_t ready_ns)
{
    const bool doubts = !passage->match.known && ready_ns > passage->now_ns + LONGEST_PRESUMED_NS;
    passage->doubts |= doubts;
    return doubts;
}

static void meet_estimates(struct pacer *pacer, struct passage *passage)
{
    const struct demand *demand = &passage->ticket->demand;
    for (uint32_t i = 0; i < pacer->estimate_count; i++) {
        struct estimate *estimate = &pacer->estimates[i];
        if (!(passage->match.budgets & GATE(i)) ||
            (estimate->model && estimate->model != demand->route.model))
            continue;
        const struct gauge_charge charge = estimate_charge(estimate, demand->input, demand->output);
        const bool gauged = estimate_is_gauged(estimate, &charge);
        bool unsure = false;
        const uint64_t ready_ns = gauged ? gauged_ready_at(estimate, &charge, passage, &unsure)
                                         : estimated_ready_at(pacer, estimate, passage, &unsure);
        if (doubt(passage, ready_ns))
            continue;
        meet_gate(passage, i, ready_ns, unsure);
        if (gauged)
            passage->queues |= passage->shut & GATE(i);
    }
}

static void meet_throttles(struct pacer *pacer, struct passage *passage)
{
    for (uint32_t i = 0; i < pacer->throttle_count; i++) {
        struct throttle *throttle = &pacer->throttles[i];
        if (!throttle->active_ns)
            continue;
        if (throttle_covers(throttle, &passage->ticket->demand.route)) {
            bool unsure = false;
            const uint64_t ready_ns =
                throttle_ready_at(throttle, passage->timeout_ns, passage->now_ns, &unsure);
            meet_gate(passage, FIRST_THROTTLE_GATE + i, ready_ns, unsure);
        } else if (!passage->match.known && !doubt(passage, throttle->paused_until_ns)) {
            passage->ready_ns = MAX(passage->ready_ns, throttle->paused_until_ns);
        }
    }
}

static void meet_terms(struct pacer *pacer, struct passage *passage)
{
    const struct ask *ask = passage->ask;
    const struct terms *terms = ask->terms;
    for (unsigned i = 0; i < terms->limit_count; i++) {
        if (!(ask->declared & GATE(i)))
            continue;
        const uint32_t index = counters_find(&pacer->counters, terms, &terms->limits[i]);
        const uint64_t wait_ns = counter_wait_ns(&pacer->counters.at[index], ask->wall_ns);
        meet_gate(passage, FIRST_COUNTER_GATE + index, passage->now_ns + wait_ns, false);
    }
    if (terms->rate.count)
        meet_gate(passage, RATE_GATE, rate_cap_ready_at(&pacer->asked, terms->rate, passage->now_ns), false);
    if (terms->concurrency)
        meet_gate(passage, SEAT_GATE, 0, ask->seatless);
}

/* Without quota headers, all that is in flight when the limit is reached is refused. So concurrency starts
 * low, and lower still where answers come too quickly for it to gain much. Where they are slow, a refusal
 * would come back long before them, so it is enough that requests leave a little apart. */
static bool concurrency_is_full(struct pacer *pacer, uint64_t now_ns)
{
    const uint64_t latency_ns = pacer->timing.latency_ns;
    const bool quick =
        latency_ns < QUICK_ANSWER_NS && now_ns < pacer->inflight.last_sent_ns + QUICK_ANSWER_NS;
    const uint64_t most = quick ? 2 + pacer->answers / 32 : FIRST_CONCURRENCY - 1 + pacer->answers;
    return inflight_busy(&pacer->inflight, most,
                         pacer->timing.slowest_ns > ARRIVAL_NS ? QUICK_ANSWER_NS : SHORTEST_ANSWER_TIMEOUT_NS,
                         now_ns);
}

/* The first request to an origin goes alone, and so does the first to each new model or prefix. */
static void await_probes(struct pacer *pacer, struct passage *passage)
{
    struct ticket *ticket = passage->ticket;
    const struct route_key *route = &ticket->demand.route;
    ticket->probe = !pacer->answers || !passage->match.known;
    if (!ticket->probe)
        return;
    if (route->model)
        ticket->trial = route_leaf(route);
    else
        ticket->trial = pacer->answers ? passage->match.new_prefix : 1;
    const struct route_trial *trial = routes_trial(&pacer->routes, ticket->trial);
    if (trial) {
        const bool has_budgets = pacer->answers && (uint32_t)passage->gates;
        const bool waited = has_budgets && trial->count > 1;
        passage->unsure |= !waited && passage->now_ns < trial->sent_ns + probe_timeout_ns(trial->count);
    }
    if (!pacer->answers || passage->doubts)
        passage->unsure |= inflight_busy(&pacer->probes, 1, SHORTEST_ANSWER_TIMEOUT_NS, passage->now_ns);
}

static unsigned rank_of(const struct ask *ask)
{
    return 2 * (unsigned)(ask->priority - PRIORITY_LOW) + ask->starved;
}

static void give_way(const struct pacer *pacer, struct passage *passage)
{
    uint64_t yields = passage->ask->yields;
    for (unsigned rank = rank_of(passage->ask) + 1; rank < RANKS; rank++)
        if (passage->now_ns < pacer->claims[rank].until_ns)
            yields |= pacer->claims[rank].gates;
    passage->unsure |= (passage->gates & yields) != 0;
}

static struct delay hold(struct pacer *pacer, const struct passage *passage)
{
    const uint64_t now_ns = passage->now_ns;
    struct delay delay = {.queues = passage->queues, .unsure = passage->ready_ns <= now_ns};
    if (delay.unsure) {
        const uint64_t waited_ns = now_ns - MIN(now_ns, pacer->inflight.last_sent_ns);
        delay.ns = MIN(SHORTEST_POLL_NS + waited_ns / 8, LONGEST_POLL_NS);
    } else {
        delay.ns = passage->ready_ns - now_ns;
    }
    struct claim *claim = &pacer->claims[rank_of(passage->ask)];
    if (passage->shut) {
        claim->gates = passage->shut | (now_ns < claim->until_ns ? claim->gates : 0);
        claim->until_ns = MAX(claim->until_ns, now_ns + MIN(delay.ns, LONGEST_CLAIM_NS) + CLAIM_GRACE_NS);
    }
    return delay;
}

static void charge_estimates(struct pacer *pacer, struct ticket *ticket, uint64_t now_ns)
{
    size_t gauged = 0;
    for (uint32_t i = 0; i < pacer->estimate_count; i++) {
        struct estimate *estimate = &pacer->estimates[i];
        if (!(ticket->charged & GATE(i)))
            continue;
        if (estimate_spend(estimate, ticket->serial, now_ns))
            ticket->alone |= GATE(i);
        const uint32_t weight = estimate_charge(estimate, ticket->demand.input, ticket->demand.output).weight;
        const uint32_t weight_sent = gauge_spend(&estimate->gauge, weight, now_ns);
        if (gauged < MOST_GAUGED)
            ticket->weight_sent[gauged++] = weight_sent;
    }
}

static void depart(struct pacer *pacer, const struct passage *passage)
{
    struct ticket *ticket = passage->ticket;
    const uint64_t now_ns = passage->now_ns;
    ticket->serial = ++pacer->serial;
    timing_send(&pacer->timing, ticket->serial, now_ns);
    ticket->overlap = inflight_begin(&pacer->inflight, now_ns);
    if (ticket->probe)
        inflight_begin(&pacer->probes, now_ns);
    if (ticket->trial)
        routes_begin_trial(&pacer->routes, ticket->trial, now_ns);
    ticket->charged = (uint32_t)passage->gates;
    charge_estimates(pacer, ticket, now_ns);
    ticket->throttles = (uint8_t)(passage->gates >> FIRST_THROTTLE_GATE);
    for (uint32_t i = 0; i < pacer->throttle_count; i++)
        if (ticket->throttles & GATE(i) && throttle_spend(&pacer->throttles[i], ticket->serial, now_ns))
            ticket->held |= GATE(i);
    for (uint32_t i = 0; i < pacer->counters.count; i++)
        if (passage->gates & GATE(FIRST_COUNTER_GATE + i))
            counter_spend(&pacer->counters.at[i], passage->ask->wall_ns);
    rate_cap_spend(&pacer->asked, passage->ask->terms->rate, now_ns);
    pacer->claims[rank_of(passage->ask)].gates &= ~passage->gates;
    pacer->active_ns = now_ns;
}

struct delay pacer_acquire(struct pacer *pacer, struct ticket *ticket, const struct ask *ask, uint64_t now_ns)
{
    assert(ticket->demand.route.depth > 0 && ticket->demand.route.depth <= ROUTE_LEVELS);
    *ticket = (struct ticket){.demand = ticket->demand, .sent_ns = now_ns};
    forget_if_idle(pacer, now_ns);
    age_inflight(pacer, now_ns);
    struct passage passage = {ticket, ask, now_ns, answer_timeout_ns(pacer),
                              .match = routes_find(&pacer->routes, &ticket->demand.route)};
    meet_estimates(pacer, &passage);
    if (!(uint32_t)passage.gates && pacer->answers)
        passage.unsure |= concurrency_is_full(pacer, now_ns);
    meet_throttles(pacer, &passage);
    meet_terms(pacer, &passage);
    await_probes(pacer, &passage);
    give_way(pacer, &passage);
    if (passage.unsure || passage.ready_ns > now_ns)
        return hold(pacer, &passage);
    depart(pacer, &passage);
    return (struct delay){0};
}
