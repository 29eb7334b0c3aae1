/* One step of a query: limiter/charging.h, run on its charges for one subject. See `enum source`.
 *
 * A gateway that is cut off keeps to its share by charging its own copy once for every gateway. That divides
 * both what was left and what refills, whatever the kind of limit. */
#include "budgets/lease/internal.h"

struct step {
    struct charging charging;
    struct engine *engine;
    struct active_subject *active;
    struct waiter *waiter;
    enum source source;
    struct shared_state *state;
    bool changed;
    struct budget slots; /* stands in for a concurrency limit's budget, which a state does not store */
};

static struct step *step_of(struct charging *charging)
{
    return CONTAINER_OF(charging, struct step, charging);
}

/* ---- Reading and charging budgets ---- */

/* How many times over a charge counts. */
static uint64_t scale_of(const struct step *step, const struct weir_limit *limit)
{
    return step->source == FROM_SHARE && limit->kind != WEIR_CONCURRENT ? step->engine->gateways : 1;
}

/* A limit too small to divide lets each gateway have one request when none of it is spent. */
static uint64_t room_needed(struct charging *charging, size_t i)
{
    const struct weir_limit *limit = &charging->charges[i].rule->limit;
    const uint64_t cost = charge_units(&charging->charges[i]);
    const uint64_t capacity = budget_capacity(limit);
    const uint64_t room = cost * scale_of(step_of(charging), limit) + charge_spare(&charging->charges[i]);
    return cost > capacity ? cost : MIN(room, capacity);
}

static uint64_t own_in_flight(const struct step *step, const struct weir_rule *rule)
{
    const struct local_budget *local = local_budget_find(step->active, rule);
    return local ? local->in_flight + (step->source == FROM_DRAFT ? local->granted : 0) : 0;
}

static struct budget *open_slots(struct step *step, const struct weir_rule *rule)
{
    const struct engine *engine = step->engine;
    uint64_t used = state_held_by_others(step->state, rule, engine->settings.gateway);

    if (step->source == FROM_SHARE)
        used = MAX(used, rule->limit.count - MAX(rule->limit.count / engine->gateways, 1));
    budget_clear(&step->slots);
    step->slots.units = used + own_in_flight(step, rule);
    return &step->slots;
}

static struct budget *open_budget(struct charging *charging, size_t i, bool to_charge)
{
    struct step *step = step_of(charging);
    const struct weir_rule *rule = charging->charges[i].rule;
    step->changed |= to_charge;
    if (rule->limit.kind == WEIR_CONCURRENT)
        return open_slots(step, rule);
    /* A new rate is written even with a refusal, or the wait that was promised would not hold. */
    const struct stored_budget *stored = step->source == FROM_DRAFT ? state_find(step->state, rule) : NULL;
    step->changed |= stored && stored->rule->rate_id != rule->rate_id && !budget_unspent(&stored->budget);
    const uint64_t end_ns = stored && rule->is_variant ? stored->budget.at_ns : 0;
    struct budget *budget = state_budget(step->state, rule);
    step->changed |= end_ns && budget->at_ns > end_ns; /* and so is a new calendar */
    return budget;
}

/* The units that this gateway's lease can serve. A draft never uses them. */
static uint64_t leased(const struct step *step, const struct weir_rule *rule)
{
    if (step->source == FROM_DRAFT)
        return 0;
    return lease_units(step->engine, local_budget_find(step->active, rule), rule);
}

static bool is_prepaid(struct charging *charging, size_t i)
{
    return leased(step_of(charging), charging->charges[i].rule) >= charge_units(&charging->charges[i]);
}

static void take_slot(struct step *step, struct weir_charge *charge)
{
    struct local_budget *local = local_budget_open(step->engine, step->active, charge->rule);
    if (!local)
        charge->outcome.charged = 0;
    else if (step->source == FROM_DRAFT)
        local->granted++;
    else if (leased(step, charge->rule))
        lease_take(step->engine, step->active, local, 1);
    else
        local->in_flight++;
}

static void hold_reservation(struct step *step, struct weir_charge *charge)
{
    struct local_budget *local = local_budget_open(step->engine, step->active, charge->rule);
    if (!local)
        charge->flags &= ~(uint32_t)CHARGE_UNSETTLED;
    else if (step->source == FROM_DRAFT)
        local->granted += charge->cost;
    else
        local->in_flight += charge->cost;
}

/* A drafted charge is given back if a later subject refuses, or if the store's answer comes too late. */
static void lend_if_unsettled(struct step *step, const struct weir_charge *charge)
{
    const struct engine *engine = step->engine;
    const struct waiter *waiter = step->waiter;
    const bool is_last = (waiter->decided | waiter->deciding) == all_charges(waiter->query->count);
    const uint64_t answered_ns = engine->now.steady_ns + 2 * engine->round_trip_ns;
    if (is_last && answered_ns < waiter->asked_ns + engine->settings.timeout_ns)
        return;
    /* Rounded up to a power of two near half the wait, so that loans made together are kept as one. */
    const uint64_t grain_ns = UINT64_C(1) << (62 - __builtin_clzll(engine_refund_wait_ns(engine) | 2));
    const uint64_t until_ns = (step->state->time.steady_ns + engine_refund_wait_ns(engine)) | (grain_ns - 1);
    state_lend(step->state, (struct loan){charge->rule, 0, charge->cost, until_ns});
}

/* `budget` is the state's own or the step's `slots`, and so shows the charge without being touched here. */
static void charge_budget(struct charging *charging, size_t i, struct budget *budget)
{
    struct step *step = step_of(charging);
    struct weir_charge *charge = &charging->charges[i];
    const struct weir_rule *rule = charge->rule;

    if (UNLIKELY(charge->flags & CHARGE_UNSETTLED))
        hold_reservation(step, charge);
    if (budget == &step->slots) {
        take_slot(step, charge);
        open_slots(step, rule);
    } else if (is_prepaid(charging, i)) {
        struct local_budget *local = local_budget_find(step->active, rule);
        charge->outcome.receipt = local->lease.receipt;
        lease_take(step->engine, step->active, local, charge->cost);
    } else if (step->source == FROM_SHARE) {
        state_charge(step->state, rule, charge->cost * step->engine->gateways, 0);
        charge->outcome.receipt = active_owe(step->engine, step->active, rule, charge->cost);
    } else {
        assert(step->source == FROM_DRAFT);
        /* A window expires charges by the earliest that the time can be, and dates them by the latest. */
        charge->outcome.receipt =
            state_charge(step->state, rule, charge->cost, fleet_clock_error_ns(&step->engine->clock));
        lend_if_unsettled(step, charge);
    }
}

static uint64_t latest_ban(struct charging *charging, size_t i)
{
    const struct stored_budget *stored = state_find(step_of(charging)->state, charging->charges[i].rule->ban);
    return stored ? stored->budget.at_ns : 0;
}

static struct budget *open_companion(struct charging *charging, size_t i, const struct weir_rule *rule)
{
    (void)i;
    return state_budget(step_of(charging)->state, rule);
}

static void close_companion(struct charging *charging, size_t i, const struct weir_rule *rule,
                            const struct budget *budget)
{
    struct step *step = step_of(charging);
    step->changed = true;
    if (rule == charging->charges[i].rule->ban && step->source == FROM_SHARE) {
        *state_budget(&step->active->owed, rule) = *budget;
        subject_changed(step->engine, step->active->subject, true);
    }
}

/* ---- Correcting outcomes ---- */

/* Only a share of what the state has free is this gateway's, and its own lease counts there as spent. */
static void adjust_remaining(const struct step *step, struct weir_charge *charge)
{
    struct weir_outcome *outcome = &charge->outcome;
    const uint64_t scale = scale_of(step, &charge->rule->limit);
    const bool may_have_lease = step->source != FROM_DRAFT && charge->rule->limit.kind != WEIR_CONCURRENT;
    const struct local_budget *local = may_have_lease ? local_budget_find(step->active, charge->rule) : NULL;
    const uint64_t included = charge->rule->variation.included;
    const uint64_t extra = included ? outcome->limit - included : 0;

    if (scale > 1 && extra && outcome->remaining > extra)
        outcome->remaining = extra + (outcome->remaining - extra) / scale;
    else if (scale > 1)
        outcome->remaining = MAX(outcome->remaining / scale, outcome->remaining == outcome->limit ? 1 : 0);
    if (local && local->lease.block) {
        /* Since the view was seen, each other gateway may have taken a like lease, or served a burst. */
        const uint64_t others = step->source == FROM_LEASES ? step->engine->gateways - 1 : 0;
        const uint64_t unseen = others ? others * local->lease.block + UNLEASED_UNITS / 2 : 0;
        const uint64_t own = leased(step, charge->rule);
        outcome->remaining = MIN(outcome->remaining - MIN(outcome->remaining, unseen) + own, outcome->limit);
    }
    outcome->remaining -= MIN(outcome->remaining, charge_spare(charge));
    if (outcome->refused && step->source == FROM_NOWHERE)
        outcome->remaining = 0;
    if (outcome->remaining && !outcome->refused)
        outcome->wait_ns = 0;
    else if (outcome->wait_ns == 0 && !outcome->banned)
        outcome->wait_ns = WEIR_SECOND;
}

/* A lease's unused units, and its being dated at its end, must not make the caller's reset look later. */
static void adjust_reset(const struct step *step, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    struct weir_outcome *outcome = &charge->outcome;

    if (limit->kind == WEIR_TOKEN_BUCKET) {
        const uint64_t unused_ns = bucket_time_for(limit, leased(step, charge->rule));
        outcome->reset_ns -= MIN(outcome->reset_ns, unused_ns);
    } else if (limit->kind == WEIR_SLIDING_WINDOW && outcome->remaining) {
        outcome->reset_ns = MIN(outcome->reset_ns, limit->period_ns);
    }
}

/* Whether an outcome says that there is no room, while the fleet's budget may have some. */
static bool may_understate(const struct step *step, const struct weir_charge *charge,
                           const struct budget *budget)
{
    if (step->source == FROM_SHARE)
        return charge->outcome.refused || charge->outcome.remaining == 0;
    if (!charge->outcome.refused)
        return false;
    return step->source == FROM_NOWHERE || refusal_is_by_stranded(step->engine, step->state, budget, charge);
}

/* For a share that has run out. If the whole budget surely has too, describes that and returns true. */
static bool describe_if_all_spent(struct step *step, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t now_ns = budget_clock(limit, step->charging.now);
    const uint64_t cost = charge->outcome.refused ? MAX(charge_units(charge), 1) : 1;
    struct budget whole;

    active_least_spent(step->engine, step->active, charge->rule, &whole);
    if (budget_fits_at(&whole, limit, cost, now_ns) <= now_ns)
        return false;
    outcome_describe(&charge->outcome, &whole, limit, cost, now_ns,
                     budget_clock(limit, step->charging.asked));
    return true;
}

static void adjust(struct charging *charging, size_t i, const struct budget *budget)
{
    struct step *step = step_of(charging);
    struct weir_charge *charge = &charging->charges[i];
    adjust_remaining(step, charge);
    adjust_reset(step, charge);
    if (UNLIKELY(charge->flags & CHARGE_UNSETTLED) &&
        fits_once_settled(charge->cost, charge->outcome.remaining, step->waiter->query->unsettled[i]))
        charge->flags |= CHARGE_BLAMELESS;
    if (!may_understate(step, charge, budget))
        return;
    if (step->source == FROM_SHARE && describe_if_all_spent(step, charge))
        return;
    charge->outcome.wait_ns = charge->outcome.reset_ns = WEIR_SECOND;
    if (charge->outcome.refused && !charge->outcome.banned)
        charging->unsure |= UINT32_C(1) << i;
}

static const struct charging_ops in_state = {open_budget,     charge_budget, latest_ban,  open_companion,
                                             close_companion, is_prepaid,    room_needed, adjust};

/* ---- Between checking and concluding ---- */

/* Until when refunds may undo every refusal of the query. 0 if it has none, or one that is final. */
static uint64_t refunds_expected_until(const struct step *step)
{
    if (step->charging.allowed)
        return 0;
    uint64_t until_ns = WEIR_NEVER;
    EACH_BIT (i, step->waiter->decided | step->charging.checked) {
        const struct weir_charge *charge = &step->charging.charges[i];
        if (!charge_refuses(charge))
            continue;
        if (charge->outcome.banned || step->waiter->decided >> i & 1)
            return 0;
        const uint64_t end_ns = refusal_may_end_by(step->engine, step->active, step->state, charge);
        until_ns = MIN(until_ns, end_ns);
    }
    return until_ns;
}

/* Whether leases cover what is to be spent, and the view is good enough for the rest. */
static bool needs_no_swap(struct step *step)
{
    struct charging *charging = &step->charging;
    const struct active_subject *active = step->active;

    EACH_BIT (i, charging->spending)
        if (!is_prepaid(charging, i))
            return false;
    EACH_BIT (i, charging->checked & ~charging->spending) {
        const struct weir_charge *charge = &charging->charges[i];
        if (step->engine->now.steady_ns - active->seen_ns >= TERM_NS)
            return false;
        /* The room that is missing may be this gateway's own, or have come back since the view was seen. */
        if (charge->outcome.refused && !charge->outcome.banned &&
            (leased(step, charge->rule) || active->refunds.len ||
             charge->rule->limit.kind == WEIR_CONCURRENT ||
             state_stranded(step->state, charge->rule, step->engine->settings.gateway)))
            return false;
    }
    return charging_offenders(charging) == 0 && !active_owes(active) && refunds_expected_until(step) == 0;
}

/* Sizes the next lease. Leases help only a request that they can serve whole, so others do not count. */
static void note_demand(struct step *step)
{
    const struct weir_charge *charges = step->charging.charges;
    EACH_BIT (i, step->charging.spending)
        if (lease_term_ns(&charges[i].rule->limit) == 0 || charges[i].flags & CHARGE_TOTAL)
            return;
    EACH_BIT (i, step->charging.spending) {
        struct local_budget *local = local_budget_open(step->engine, step->active, charges[i].rule);
        if (local)
            local->demand += charges[i].cost;
    }
}

/* True if a refused waiter should try the next draft. It waits only for the loans that it first found. */
static bool await_refunds(const struct step *step)
{
    struct waiter *waiter = step->waiter;
    const uint64_t until_ns = refunds_expected_until(step);
    if (waiter->await_until_ns == 0)
        waiter->await_until_ns = until_ns;
    if (until_ns == 0 || step->state->time.steady_ns >= waiter->await_until_ns)
        return false;

    EACH_BIT (i, step->charging.checked) {
        const struct weir_charge *charge = &step->charging.charges[i];
        struct local_budget *local =
            charge->outcome.refused ? local_budget_open(step->engine, step->active, charge->rule) : NULL;
        if (local)
            local->awaited += charge_units(charge);
    }
    return true;
}

static void begin(struct step *step, struct engine *engine, struct active_subject *active,
                  struct waiter *waiter, enum source source)
{
    struct weir_charge *charges = waiter->query->charges;
    /* Field by field, since `slots` is large. */
    step->engine = engine;
    step->active = active;
    step->waiter = waiter;
    step->source = source;
    step->state = source == FROM_DRAFT ? &engine->scratch : active_view(engine, active);
    step->changed = false;

    const struct weir_time now = step->state->time;
    const struct weir_time asked = {MIN(waiter->asked.steady_ns, now.steady_ns),
                                    MIN(waiter->asked.wall_ns, now.wall_ns)};
    step->charging = (struct charging){charges, waiter->query->count, asked,
                                       now,     .allowed = true,      .only_prepaid = source == FROM_NOWHERE};
    EACH_BIT (i, waiter->decided)
        if (charge_refuses(&charges[i]))
            step->charging.allowed = false;
    waiter_clear_outcomes(waiter);
}

static void read_totals(struct step *step)
{
    EACH_BIT (i, step->waiter->deciding) {
        const struct weir_rule *rule = step->charging.charges[i].rule;
        if (step->source == FROM_DRAFT)
            state_open_total(step->state, rule);
        if (rule->variation.total)
            step->waiter->query->totals[i] = state_read_total(step->state, rule);
    }
}

/* Another gateway's lease may be serving reservations that its holding does not have yet. */
static void read_unsettled(const struct step *step)
{
    const uint64_t gateway = step->engine->settings.gateway;
    EACH_BIT (i, step->waiter->deciding) {
        const struct weir_rule *rule = step->charging.charges[i].rule;
        step->charging.charges[i].flags &= ~(uint32_t)CHARGE_BLAMELESS;
        if (step->charging.charges[i].flags & CHARGE_UNSETTLED)
            step->waiter->query->unsettled[i] = own_in_flight(step, rule) +
                                                state_held_by_others(step->state, rule, gateway) +
                                                state_loans(step->state, rule, loan_borrower(gateway)).units;
    }
}

/* False if the total may have the charge already. A state forgets its writers after a while. */
static bool add_to_total(struct shared_state *state, struct budget_query *query)
{
    const struct doubtful_write *doubt = &query->doubt;
    const struct writer *writer = state_writer(state, doubt->gateway);
    if (doubt->gateway && (!doubt->token || (writer && writer->token == doubt->token))) {
        query->charges->outcome.limit = doubt->units;
        return false;
    }
    const bool is_forgotten = state->time.steady_ns + WEIR_SECOND > doubt->at_ns + STATE_WRITERS_KEPT_NS;
    if (doubt->gateway && (writer ? writer->token > doubt->token : is_forgotten))
        return false;
    state_add_to_total(state, query->charges, query->window);
    return true;
}

void waiter_clear_outcomes(struct waiter *waiter)
{
    struct weir_charge *charges = waiter->query->charges;
    EACH_BIT (i, waiter->deciding)
        charges[i].outcome = (struct weir_outcome){0};
    waiter->drafted_delay_ns = 0;
    waiter->unsure &= ~waiter->deciding;
    waiter->awaits_refunds = false;
}

bool waiter_decide(struct engine *engine, struct active_subject *active, struct waiter *waiter,
                   enum source source)
{
    assert(waiter->deciding && !(waiter->deciding & waiter->decided));
    assert(source != FROM_SHARE || active->is_cut_off);
    if (source == FROM_SHARE && waiter->query->charges->flags & CHARGE_TOTAL)
        source = FROM_NOWHERE;
    struct step step;
    begin(&step, engine, active, waiter, source);
    if (waiter->query->totals)
        read_totals(&step);
    if (waiter->query->unsettled)
        read_unsettled(&step);
    if (source == FROM_DRAFT && waiter->query->window && waiter->query->charges->cost)
        return add_to_total(step.state, waiter->query);

    charging_check(&step.charging, &in_state, waiter->deciding);
    if (source == FROM_LEASES && !needs_no_swap(&step)) {
        note_demand(&step);
        return false;
    }
    waiter->awaits_refunds = source == FROM_DRAFT && await_refunds(&step);
    if (!waiter->awaits_refunds)
        charging_conclude(&step.charging, &in_state);
    waiter->drafted_delay_ns = step.charging.delay_ns;
    waiter->unsure |= step.charging.unsure;
    return source != FROM_DRAFT || step.changed;
}
