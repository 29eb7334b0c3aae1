/* A query's charges on one subject: check them all, then spend them all or none.
 *
 * A gateway that is cut off keeps to its share by charging its own copy once for every gateway. That divides
 * both what was left and what refills, whatever the kind of limit. */
#include "budgets/lease/internal.h"

struct step {
    struct engine *engine;
    struct active_subject *active;
    struct waiter *waiter;
    enum source source;
    struct shared_state *state;
    struct weir_charge *charges;
    uint32_t judged;   /* a bit for each charge that is no repeat */
    uint32_t spending; /* and for each that is to be charged */
    bool may_spend;    /* nothing has refused the query so far */
    bool changed;
    struct budget slots; /* stands in for a concurrency limit's */
};

static uint64_t scale_of(const struct step *step, const struct weir_limit *limit)
{
    return step->source == FROM_SHARE && limit->kind != WEIR_CONCURRENT ? step->engine->gateways : 1;
}

/* A limit too small to divide lets each gateway have one request when it is whole. */
static uint64_t room_needed(const struct step *step, const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t cost = charge_units(limit, charge->cost);
    const uint64_t capacity = budget_capacity(limit);
    return cost > capacity ? cost : MIN(cost * scale_of(step, limit), capacity);
}

static struct budget *open_slots(struct step *step, const struct weir_rule *rule)
{
    const struct engine *engine = step->engine;
    const struct local_budget *local = local_budget_find(step->active, rule);
    const uint64_t own = local ? local->in_flight + (step->source == FROM_DRAFT ? local->granted : 0) : 0;
    uint64_t others = state_held_by_others(step->state, rule, engine->settings.gateway);

    if (step->source == FROM_SHARE)
        others = MAX(others, rule->limit.count - MAX(rule->limit.count / engine->gateways, 1));
    budget_clear(&step->slots);
    step->slots.units = own + others;
    return &step->slots;
}

static struct budget *open_budget(struct step *step, const struct weir_rule *rule)
{
    if (rule->limit.kind == WEIR_CONCURRENT)
        return open_slots(step, rule);
    /* A new rate is written even with a refusal, or the wait that was promised would not hold. */
    const struct stored_budget *stored = step->source == FROM_DRAFT ? state_find(step->state, rule) : NULL;
    step->changed |= stored && stored->rule->rate_id != rule->rate_id && !budget_unspent(&stored->budget);
    return state_budget(step->state, rule);
}

static uint64_t leased(const struct step *step, const struct weir_rule *rule)
{
    return step->source == FROM_DRAFT
               ? 0
               : lease_units(step->engine, local_budget_find(step->active, rule), rule);
}

static uint64_t ban_end(const struct step *step, const struct weir_charge *charge)
{
    const bool bans = charge->rule->ban && !(charge->flags & WEIR_SHADOW);
    const struct stored_budget *stored = bans ? state_find(step->state, charge->rule->ban) : NULL;
    return stored && stored->budget.at_ns > step->state->time.steady_ns ? stored->budget.at_ns : 0;
}

static bool fits(struct step *step, const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t now_ns = budget_clock(limit, step->state->time);
    if (charge->cost == 0 || leased(step, charge->rule) >= charge_units(limit, charge->cost))
        return true;
    return step->source != FROM_NOWHERE && budget_fits_at(open_budget(step, charge->rule), limit,
                                                          room_needed(step, charge), now_ns) <= now_ns;
}

static void check(struct step *step)
{
    EACH_BIT (i, step->waiter->decided)
        step->may_spend &= !step->charges[i].outcome.refused || step->charges[i].flags & WEIR_SHADOW;

    EACH_BIT (i, step->waiter->deciding) {
        struct weir_charge *charge = &step->charges[i];
        charge->outcome = (struct weir_outcome){.overflow = charge->outcome.overflow};
        if (charge_duplicate_of(step->charges, i) >= 0)
            continue;
        step->judged |= UINT32_C(1) << i;
        charge->outcome.banned = ban_end(step, charge) != 0;
        charge->outcome.refused = charge->outcome.banned || !fits(step, charge);
        if (charge->outcome.refused)
            step->may_spend &= (charge->flags & WEIR_SHADOW) != 0;
        else if (charge->cost && !(charge->flags & WEIR_PEEK))
            step->spending |= UINT32_C(1) << i;
    }
    if (!step->may_spend)
        step->spending = 0;
}

static uint32_t offenders(const struct step *step)
{
    const bool judged = !step->may_spend && step->source != FROM_NOWHERE;
    const uint32_t sure = step->judged & ~step->waiter->unsure;
    return judged ? outcomes_offenders(step->charges, step->waiter->query->count) & sure : 0;
}

/* Until when every refusal of the query may be undone, or 0. */
static uint64_t refunds_expected_until(const struct step *step)
{
    uint64_t until_ns = step->may_spend ? 0 : WEIR_NEVER;
    EACH_BIT (i, step->may_spend ? 0 : step->waiter->decided | step->judged) {
        const struct weir_charge *charge = &step->charges[i];
        if (!charge->outcome.refused || charge->flags & WEIR_SHADOW)
            continue;
        if (charge->outcome.banned || !(step->judged >> i & 1))
            return 0;
        const uint64_t error_ns = refusal_may_end_by(step->engine, step->active, step->state, charge);
        until_ns = MIN(until_ns, error_ns);
    }
    return until_ns;
}

/* Whether leases cover what is to be spent, and the view is good enough for the rest. */
static bool is_decided_here(const struct step *step)
{
    const struct active_subject *active = step->active;
    const bool fresh = step->engine->now.steady_ns - active->seen_ns < TERM_NS;

    EACH_BIT (i, step->judged) {
        const struct weir_charge *charge = &step->charges[i];
        const uint64_t units = leased(step, charge->rule);
        if (step->spending >> i & 1 ? units < charge_units(&charge->rule->limit, charge->cost) : !fresh)
            return false;
        /* What is missing may be this gateway's own, or have come back since the view was seen. */
        if (charge->outcome.refused && !charge->outcome.banned &&
            (units || active->refunds.len || charge->rule->limit.kind == WEIR_CONCURRENT ||
             state_stranded(step->state, charge->rule, step->engine->settings.gateway)))
            return false;
    }
    return offenders(step) == 0 && !active_owes(active) && refunds_expected_until(step) == 0;
}

/* A waiter waits for the loans that ran when it came, and for no later ones. */
static bool wait_for_room(const struct step *step)
{
    struct waiter *waiter = step->waiter;
    const uint64_t until_ns = refunds_expected_until(step);
    if (waiter->await_until_ns == 0)
        waiter->await_until_ns = until_ns;
    if (until_ns == 0 || step->state->time.steady_ns >= waiter->await_until_ns)
        return false;

    EACH_BIT (i, step->judged) {
        const struct weir_charge *charge = &step->charges[i];
        struct local_budget *local =
            charge->outcome.refused ? local_budget_open(step->engine, step->active, charge->rule) : NULL;
        if (local)
            local->awaited += charge_units(&charge->rule->limit, charge->cost);
    }
    return true;
}

static uint64_t asked_at(const struct step *step, const struct weir_limit *limit)
{
    return MIN(budget_clock(limit, step->waiter->asked), budget_clock(limit, step->state->time));
}

static void take_slot(struct step *step, struct weir_charge *charge)
{
    struct local_budget *local = local_budget_open(step->engine, step->active, charge->rule);
    if (local && step->source == FROM_DRAFT)
        local->granted++;
    else if (leased(step, charge->rule))
        lease_take(step->engine, step->active, local, 1);
    else if (local)
        local->in_flight++;
    charge->outcome.charged = local != NULL;
}

/* A drafted charge is given back if a later subject refuses, or if the store's answer comes too late. */
static void lend_if_unsettled(struct step *step, const struct weir_charge *charge)
{
    const struct engine *engine = step->engine;
    const struct waiter *waiter = step->waiter;
    const bool is_last =
        (size_t)__builtin_popcount(waiter->decided | waiter->deciding) == waiter->query->count;
    const uint64_t answered_ns = engine->now.steady_ns + 2 * engine->round_trip_ns;
    if (is_last && answered_ns < waiter->asked_ns + engine->settings.timeout_ns)
        return;
    /* Rounded up, so that loans which are made together are kept as one. */
    const uint64_t step_ns = UINT64_C(1) << (62 - __builtin_clzll(engine_refund_wait_ns(engine) | 2));
    const uint64_t until_ns = (step->state->time.steady_ns + engine_refund_wait_ns(engine)) | (step_ns - 1);
    state_lend(step->state, (struct loan){charge->rule, 0, charge->cost, until_ns});
}

static void charge_state(struct step *step, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    struct budget *budget = open_budget(step, charge->rule);
    const uint64_t now_ns = budget_clock(limit, step->state->time);

    if (limit->kind == WEIR_LEAKY_BUCKET && !(charge->flags & WEIR_SHADOW) && !budget_unspent(budget)) {
        const uint64_t delay_ns = budget_resets_at(budget, limit, now_ns) - asked_at(step, limit);
        step->waiter->drafted_delay_ns = MAX(step->waiter->drafted_delay_ns, delay_ns);
    }
    /* A window expires charges by the earliest that the time can be, and dates them by the latest. */
    const uint64_t ahead_ns = step->source == FROM_DRAFT ? fleet_clock_error_ns(&step->engine->clock) : 0;
    charge->outcome.receipt =
        state_charge(step->state, charge->rule, charge->cost * scale_of(step, limit), ahead_ns);
    if (step->source == FROM_SHARE)
        charge->outcome.receipt = active_owe(step->engine, step->active, charge->rule, charge->cost);
    else if (step->source == FROM_DRAFT)
        lend_if_unsettled(step, charge);
}

static void spend(struct step *step, struct weir_charge *charge)
{
    step->changed = true;
    charge->outcome.charged = charge->cost;
    if (charge->rule->limit.kind == WEIR_CONCURRENT) {
        take_slot(step, charge);
    } else if (leased(step, charge->rule) >= charge->cost) {
        struct local_budget *local = local_budget_find(step->active, charge->rule);
        charge->outcome.receipt = local->lease.receipt;
        lease_take(step->engine, step->active, local, charge->cost);
    } else {
        charge_state(step, charge);
    }
}

/* Leases help only requests that they can serve whole. */
static void note_demand(struct step *step)
{
    EACH_BIT (i, step->spending)
        if (lease_term_ns(&step->charges[i].rule->limit) == 0)
            return;
    EACH_BIT (i, step->spending) {
        struct local_budget *local = local_budget_open(step->engine, step->active, step->charges[i].rule);
        if (local)
            local->demand += step->charges[i].cost;
    }
}

/* What the state has free is not all this gateway's, and what this gateway has leased is not in it. */
static void reckon_remaining(const struct step *step, struct weir_charge *charge)
{
    struct weir_outcome *outcome = &charge->outcome;
    const uint64_t scale = scale_of(step, &charge->rule->limit);
    const struct local_budget *local =
        step->source == FROM_DRAFT ? NULL : local_budget_find(step->active, charge->rule);

    if (scale > 1)
        outcome->remaining = MAX(outcome->remaining / scale, outcome->remaining == outcome->limit);
    if (charge->rule->limit.kind == WEIR_CONCURRENT)
        local = NULL;
    if (local && local->lease.block) {
        /* Since the view was seen, each other gateway may have taken a like lease, or served a burst. */
        const uint64_t others = step->source == FROM_LEASES ? step->engine->gateways - 1 : 0;
        const uint64_t unseen = others ? others * local->lease.block + UNLEASED_UNITS / 2 : 0;
        const uint64_t own = leased(step, charge->rule);
        outcome->remaining = MIN(outcome->remaining - MIN(outcome->remaining, unseen) + own, outcome->limit);
    }
    if (outcome->refused && step->source == FROM_NOWHERE)
        outcome->remaining = 0;
    if (outcome->remaining && !outcome->refused)
        outcome->wait_ns = 0;
    else if (outcome->wait_ns == 0 && !outcome->banned)
        outcome->wait_ns = WEIR_SECOND;
}

/* A lease is charged ahead, in units and in time. Neither is the caller's doing. */
static void reckon_reset(const struct step *step, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    struct weir_outcome *outcome = &charge->outcome;

    if (limit->kind == WEIR_TOKEN_BUCKET) {
        const unsigned __int128 unused_ns =
            (unsigned __int128)leased(step, charge->rule) * limit->period_ns / limit->count;
        outcome->reset_ns -= (uint64_t)MIN(outcome->reset_ns, unused_ns);
    } else if (limit->kind == WEIR_SLIDING_WINDOW && outcome->remaining) {
        outcome->reset_ns = MIN(outcome->reset_ns, limit->period_ns);
    }
}

/* A share that has run out says nothing of the budget. True if that has run out too. */
static bool describe_whole(struct step *step, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t now_ns = budget_clock(limit, step->state->time);
    const uint64_t cost = charge->outcome.refused ? MAX(charge_units(limit, charge->cost), 1) : 1;
    struct budget whole;

    if (step->source == FROM_SHARE && !charge->outcome.overflow) {
        active_least_spent(step->engine, step->active, charge->rule, &whole);
        if (budget_fits_at(&whole, limit, cost, now_ns) > now_ns) {
            outcome_describe(&charge->outcome, &whole, limit, cost, now_ns, asked_at(step, limit));
            return true;
        }
    }
    charge->outcome.wait_ns = charge->outcome.reset_ns = WEIR_SECOND;
    return false;
}

static void describe(struct step *step, size_t index)
{
    struct weir_charge *charge = &step->charges[index];
    const struct weir_limit *limit = &charge->rule->limit;
    outcome_describe(&charge->outcome, open_budget(step, charge->rule), limit, room_needed(step, charge),
                     budget_clock(limit, step->state->time), asked_at(step, limit));
    reckon_remaining(step, charge);
    reckon_reset(step, charge);
    const bool has_run_out = charge->outcome.refused || charge->outcome.remaining == 0;
    const bool is_blind =
        step->source == FROM_SHARE || (step->source == FROM_NOWHERE && charge->outcome.refused);
    const bool is_unsure =
        is_blind ? has_run_out
                 : charge->outcome.refused && refusal_is_by_stranded(step->engine, step->state,
                                                                     open_budget(step, charge->rule), charge);
    if (is_unsure && !describe_whole(step, charge) && !charge->outcome.banned)
        step->waiter->unsure |= (uint32_t)charge->outcome.refused << index;
    if (charge->outcome.banned)
        outcome_ban(&charge->outcome, ban_end(step, charge) - asked_at(step, &charge->rule->ban->limit));
}

static void count_offence(struct step *step, struct weir_charge *charge)
{
    const struct weir_rule *rule = charge->rule;
    const uint64_t now_ns = step->state->time.steady_ns;

    step->changed = true;
    if (!offence_earns_ban(state_budget(step->state, rule->offences), rule, now_ns))
        return;
    struct budget *ban = state_budget(step->state, rule->ban);
    ban_begin(ban, charge, now_ns);
    outcome_ban(&charge->outcome, ban->at_ns - asked_at(step, &rule->ban->limit));
    charge->outcome.ban_began = true;
    if (step->source == FROM_SHARE) {
        *state_budget(&step->active->owed, rule->ban) = *ban;
        subject_changed(step->engine, step->active->subject, true);
    }
}

bool waiter_decide(struct engine *engine, struct active_subject *active, struct waiter *waiter,
                   enum source source)
{
    struct step step;
    memset(&step, 0, offsetof(struct step, slots));
    step.engine = engine;
    step.active = active;
    step.waiter = waiter;
    step.source = source;
    step.state = source == FROM_DRAFT ? &engine->scratch : active_view(engine, active);
    step.charges = waiter->query->charges;
    step.may_spend = true;
    waiter->drafted_delay_ns = 0;
    waiter->unsure &= ~waiter->deciding;

    check(&step);
    if (source == FROM_LEASES && !is_decided_here(&step)) {
        note_demand(&step);
        return false;
    }
    waiter->awaits_refunds = source == FROM_DRAFT && wait_for_room(&step);
    if (waiter->awaits_refunds)
        return step.changed;
    EACH_BIT (i, step.spending)
        spend(&step, &step.charges[i]);
    EACH_BIT (i, step.judged)
        describe(&step, i);
    EACH_BIT (i, offenders(&step))
        count_offence(&step, &step.charges[i]);
    return source != FROM_DRAFT || step.changed;
}
