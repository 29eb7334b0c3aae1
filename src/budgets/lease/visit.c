/* A query's charges on one subject: check them all, then spend them all or none.
 *
 * A node that is cut off keeps to its share by charging its own copy once for every node. That divides both
 * what was left and what refills, whatever the kind of limit. */
#include "budgets/lease/subject.h"

struct visit {
    struct engine *engine;
    struct work *work;
    struct waiter *waiter;
    enum source source;
    struct ledger *ledger;
    struct weir_charge *charges;
    uint32_t judged;   /* a bit for each charge that is no repeat */
    uint32_t spending; /* and for each that is to be charged */
    bool may_spend;    /* nothing has refused the query so far */
    bool changed;
    struct budget slots; /* stands in for a concurrency limit's */
};

static uint64_t scale_of(const struct visit *visit, const struct weir_limit *limit)
{
    return visit->source == FROM_SHARE && limit->kind != WEIR_CONCURRENT ? visit->engine->nodes : 1;
}

/* A limit too small to divide lets each node have one request when it is whole. */
static uint64_t room_needed(const struct visit *visit, const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t cost = judge_cost(limit, charge->cost);
    const uint64_t capacity = budget_capacity(limit);
    return cost > capacity ? cost : MIN(cost * scale_of(visit, limit), capacity);
}

static struct budget *open_slots(struct visit *visit, const struct weir_rule *rule)
{
    const struct engine *engine = visit->engine;
    const struct stake *stake = stake_find(visit->work, rule);
    const uint64_t own = stake ? stake->in_flight + (visit->source == FROM_DRAFT ? stake->granted : 0) : 0;
    uint64_t others = ledger_held_by_others(visit->ledger, rule, engine->settings.node);

    if (visit->source == FROM_SHARE)
        others = MAX(others, rule->limit.count - MAX(rule->limit.count / engine->nodes, 1));
    budget_clear(&visit->slots);
    visit->slots.units = own + others;
    return &visit->slots;
}

static struct budget *open_budget(struct visit *visit, const struct weir_rule *rule)
{
    if (rule->limit.kind == WEIR_CONCURRENT)
        return open_slots(visit, rule);
    /* A new rate is written even with a refusal, or the wait that was promised would not hold. */
    const struct line *line = visit->source == FROM_DRAFT ? ledger_find(visit->ledger, rule) : NULL;
    visit->changed |= line && line->rule->rate_id != rule->rate_id && !budget_unspent(&line->budget);
    return ledger_budget(visit->ledger, rule);
}

static uint64_t leased(const struct visit *visit, const struct weir_rule *rule)
{
    return visit->source == FROM_DRAFT ? 0 : lease_units(visit->engine, stake_find(visit->work, rule), rule);
}

static uint64_t ban_end(const struct visit *visit, const struct weir_charge *charge)
{
    const bool bans = charge->rule->ban && !(charge->flags & WEIR_SHADOW);
    const struct line *line = bans ? ledger_find(visit->ledger, charge->rule->ban) : NULL;
    return line && line->budget.at_ns > visit->ledger->time.steady_ns ? line->budget.at_ns : 0;
}

static bool fits(struct visit *visit, const struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t now_ns = budget_clock(limit, visit->ledger->time);
    if (charge->cost == 0 || leased(visit, charge->rule) >= judge_cost(limit, charge->cost))
        return true;
    return visit->source != FROM_NOWHERE && budget_fits_at(open_budget(visit, charge->rule), limit,
                                                           room_needed(visit, charge), now_ns) <= now_ns;
}

static void check(struct visit *visit)
{
    EACH_BIT (i, visit->waiter->visited)
        visit->may_spend &= !visit->charges[i].outcome.refused || visit->charges[i].flags & WEIR_SHADOW;

    EACH_BIT (i, visit->waiter->visiting) {
        struct weir_charge *charge = &visit->charges[i];
        charge->outcome = (struct weir_outcome){.overflow = charge->outcome.overflow};
        if (judge_twin(visit->charges, i) >= 0)
            continue;
        visit->judged |= UINT32_C(1) << i;
        charge->outcome.banned = ban_end(visit, charge) != 0;
        charge->outcome.refused = charge->outcome.banned || !fits(visit, charge);
        if (charge->outcome.refused)
            visit->may_spend &= (charge->flags & WEIR_SHADOW) != 0;
        else if (charge->cost && !(charge->flags & WEIR_PEEK))
            visit->spending |= UINT32_C(1) << i;
    }
    if (!visit->may_spend)
        visit->spending = 0;
}

static uint32_t offenders(const struct visit *visit)
{
    const bool judged = !visit->may_spend && visit->source != FROM_NOWHERE;
    const uint32_t sure = visit->judged & ~visit->waiter->unsure;
    return judged ? judge_offenders(visit->charges, visit->waiter->query->count) & sure : 0;
}

/* Until when every refusal of the query may be undone, or 0. */
static uint64_t doubted_until(const struct visit *visit)
{
    uint64_t until_ns = visit->may_spend ? 0 : WEIR_NEVER;
    EACH_BIT (i, visit->may_spend ? 0 : visit->waiter->visited | visit->judged) {
        const struct weir_charge *charge = &visit->charges[i];
        if (!charge->outcome.refused || charge->flags & WEIR_SHADOW)
            continue;
        if (charge->outcome.banned || !(visit->judged >> i & 1))
            return 0;
        const uint64_t doubt_ns = doubt_lasts_until(visit->engine, visit->work, visit->ledger, charge);
        until_ns = MIN(until_ns, doubt_ns);
    }
    return until_ns;
}

/* Whether leases cover what is to be spent, and the view is good enough for the rest. */
static bool is_decided_here(const struct visit *visit)
{
    const struct work *work = visit->work;
    const bool fresh = visit->engine->local.steady_ns - work->seen_ns < TERM_NS;

    EACH_BIT (i, visit->judged) {
        const struct weir_charge *charge = &visit->charges[i];
        const uint64_t units = leased(visit, charge->rule);
        if (visit->spending >> i & 1 ? units < judge_cost(&charge->rule->limit, charge->cost) : !fresh)
            return false;
        /* What is missing may be this node's own, or have come back since the view was seen. */
        if (charge->outcome.refused && !charge->outcome.banned &&
            (units || work->refunds.len || charge->rule->limit.kind == WEIR_CONCURRENT ||
             ledger_stranded(visit->ledger, charge->rule, visit->engine->settings.node)))
            return false;
    }
    return offenders(visit) == 0 && !work_owes(work) && doubted_until(visit) == 0;
}

/* A waiter waits for the loans that ran when it came, and for no later ones. */
static bool wait_for_room(const struct visit *visit)
{
    struct waiter *waiter = visit->waiter;
    const uint64_t until_ns = doubted_until(visit);
    if (waiter->patient_until_ns == 0)
        waiter->patient_until_ns = until_ns;
    if (until_ns == 0 || visit->ledger->time.steady_ns >= waiter->patient_until_ns)
        return false;

    EACH_BIT (i, visit->judged) {
        const struct weir_charge *charge = &visit->charges[i];
        struct stake *stake =
            charge->outcome.refused ? stake_open(visit->engine, visit->work, charge->rule) : NULL;
        if (stake)
            stake->awaited += judge_cost(&charge->rule->limit, charge->cost);
    }
    return true;
}

static uint64_t asked_at(const struct visit *visit, const struct weir_limit *limit)
{
    return MIN(budget_clock(limit, visit->waiter->asked), budget_clock(limit, visit->ledger->time));
}

static void take_slot(struct visit *visit, struct weir_charge *charge)
{
    struct stake *stake = stake_open(visit->engine, visit->work, charge->rule);
    if (stake && visit->source == FROM_DRAFT)
        stake->granted++;
    else if (leased(visit, charge->rule))
        lease_take(visit->engine, visit->work, stake, 1);
    else if (stake)
        stake->in_flight++;
    charge->outcome.charged = stake != NULL;
}

/* A drafted charge is given back if a later subject refuses, or if the store's answer comes too late. */
static void lend_if_unsettled(struct visit *visit, const struct weir_charge *charge)
{
    const struct engine *engine = visit->engine;
    const struct waiter *waiter = visit->waiter;
    const bool is_last =
        (size_t)__builtin_popcount(waiter->visited | waiter->visiting) == waiter->query->count;
    const uint64_t answered_ns = engine->local.steady_ns + 2 * engine->round_trip_ns;
    if (is_last && answered_ns < waiter->asked_ns + engine->settings.timeout_ns)
        return;
    /* Rounded up, so that loans which are made together are kept as one. */
    const uint64_t step_ns = UINT64_C(1) << (62 - __builtin_clzll(engine_patience_ns(engine) | 2));
    const uint64_t until_ns = (visit->ledger->time.steady_ns + engine_patience_ns(engine)) | (step_ns - 1);
    ledger_lend(visit->ledger, (struct loan){charge->rule, 0, charge->cost, until_ns});
}

static void charge_ledger(struct visit *visit, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    struct budget *budget = open_budget(visit, charge->rule);
    const uint64_t now_ns = budget_clock(limit, visit->ledger->time);

    if (limit->kind == WEIR_LEAKY_BUCKET && !(charge->flags & WEIR_SHADOW) && !budget_unspent(budget)) {
        const uint64_t delay_ns = budget_resets_at(budget, limit, now_ns) - asked_at(visit, limit);
        visit->waiter->drafted_delay_ns = MAX(visit->waiter->drafted_delay_ns, delay_ns);
    }
    /* A window expires charges by the earliest that the time can be, and dates them by the latest. */
    const uint64_t ahead_ns = visit->source == FROM_DRAFT ? fleet_clock_doubt(&visit->engine->clock) : 0;
    charge->outcome.receipt =
        ledger_charge(visit->ledger, charge->rule, charge->cost * scale_of(visit, limit), ahead_ns);
    if (visit->source == FROM_SHARE)
        charge->outcome.receipt = work_owe(visit->engine, visit->work, charge->rule, charge->cost);
    else if (visit->source == FROM_DRAFT)
        lend_if_unsettled(visit, charge);
}

static void spend(struct visit *visit, struct weir_charge *charge)
{
    visit->changed = true;
    charge->outcome.charged = charge->cost;
    if (charge->rule->limit.kind == WEIR_CONCURRENT) {
        take_slot(visit, charge);
    } else if (leased(visit, charge->rule) >= charge->cost) {
        struct stake *stake = stake_find(visit->work, charge->rule);
        charge->outcome.receipt = stake->lease.receipt;
        lease_take(visit->engine, visit->work, stake, charge->cost);
    } else {
        charge_ledger(visit, charge);
    }
}

/* Leases help only requests that they can serve whole. */
static void note_demand(struct visit *visit)
{
    EACH_BIT (i, visit->spending)
        if (lease_term_ns(&visit->charges[i].rule->limit) == 0)
            return;
    EACH_BIT (i, visit->spending) {
        struct stake *stake = stake_open(visit->engine, visit->work, visit->charges[i].rule);
        if (stake)
            stake->demand += visit->charges[i].cost;
    }
}

/* What the ledger has free is not all this node's, and what this node has leased is not in it. */
static void reckon_remaining(const struct visit *visit, struct weir_charge *charge)
{
    struct weir_outcome *outcome = &charge->outcome;
    const uint64_t scale = scale_of(visit, &charge->rule->limit);
    const struct stake *stake = visit->source == FROM_DRAFT ? NULL : stake_find(visit->work, charge->rule);

    if (scale > 1)
        outcome->remaining = MAX(outcome->remaining / scale, outcome->remaining == outcome->limit);
    if (charge->rule->limit.kind == WEIR_CONCURRENT)
        stake = NULL;
    if (stake && stake->lease.block) {
        /* Since the view was seen, each other node may have taken a like lease, or served a burst. */
        const uint64_t others = visit->source == FROM_LEASES ? visit->engine->nodes - 1 : 0;
        const uint64_t unseen = others ? others * stake->lease.block + UNLEASED_UNITS / 2 : 0;
        const uint64_t own = leased(visit, charge->rule);
        outcome->remaining = MIN(outcome->remaining - MIN(outcome->remaining, unseen) + own, outcome->limit);
    }
    if (outcome->refused && visit->source == FROM_NOWHERE)
        outcome->remaining = 0;
    if (outcome->remaining && !outcome->refused)
        outcome->wait_ns = 0;
    else if (outcome->wait_ns == 0 && !outcome->banned)
        outcome->wait_ns = WEIR_SECOND;
}

/* A lease is charged ahead, in units and in time. Neither is the caller's doing. */
static void reckon_reset(const struct visit *visit, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    struct weir_outcome *outcome = &charge->outcome;

    if (limit->kind == WEIR_TOKEN_BUCKET) {
        const unsigned __int128 unused_ns =
            (unsigned __int128)leased(visit, charge->rule) * limit->period_ns / limit->count;
        outcome->reset_ns -= (uint64_t)MIN(outcome->reset_ns, unused_ns);
    } else if (limit->kind == WEIR_SLIDING_WINDOW && outcome->remaining) {
        outcome->reset_ns = MIN(outcome->reset_ns, limit->period_ns);
    }
}

/* A share that has run out says nothing of the budget. True if that has run out too. */
static bool describe_whole(struct visit *visit, struct weir_charge *charge)
{
    const struct weir_limit *limit = &charge->rule->limit;
    const uint64_t now_ns = budget_clock(limit, visit->ledger->time);
    const uint64_t cost = charge->outcome.refused ? MAX(judge_cost(limit, charge->cost), 1) : 1;
    struct budget whole;

    if (visit->source == FROM_SHARE && !charge->outcome.overflow) {
        doubt_least_spent(visit->engine, visit->work, charge->rule, &whole);
        if (budget_fits_at(&whole, limit, cost, now_ns) > now_ns) {
            judge_describe(&charge->outcome, &whole, limit, cost, now_ns, asked_at(visit, limit));
            return true;
        }
    }
    charge->outcome.wait_ns = charge->outcome.reset_ns = WEIR_SECOND;
    return false;
}

static void describe(struct visit *visit, size_t index)
{
    struct weir_charge *charge = &visit->charges[index];
    const struct weir_limit *limit = &charge->rule->limit;
    judge_describe(&charge->outcome, open_budget(visit, charge->rule), limit, room_needed(visit, charge),
                   budget_clock(limit, visit->ledger->time), asked_at(visit, limit));
    reckon_remaining(visit, charge);
    reckon_reset(visit, charge);
    const bool has_run_out = charge->outcome.refused || charge->outcome.remaining == 0;
    const bool is_blind =
        visit->source == FROM_SHARE || (visit->source == FROM_NOWHERE && charge->outcome.refused);
    const bool is_in_doubt =
        is_blind ? has_run_out
                 : charge->outcome.refused && doubt_is_stranded(visit->engine, visit->ledger,
                                                                open_budget(visit, charge->rule), charge);
    if (is_in_doubt && !describe_whole(visit, charge) && !charge->outcome.banned)
        visit->waiter->unsure |= (uint32_t)charge->outcome.refused << index;
    if (charge->outcome.banned)
        judge_banned(&charge->outcome, ban_end(visit, charge) - asked_at(visit, &charge->rule->ban->limit));
}

static void count_offence(struct visit *visit, struct weir_charge *charge)
{
    const struct weir_rule *rule = charge->rule;
    const uint64_t now_ns = visit->ledger->time.steady_ns;

    visit->changed = true;
    if (!judge_offence(ledger_budget(visit->ledger, rule->offences), rule, now_ns))
        return;
    struct budget *ban = ledger_budget(visit->ledger, rule->ban);
    judge_begin_ban(ban, charge, now_ns);
    judge_banned(&charge->outcome, ban->at_ns - asked_at(visit, &rule->ban->limit));
    charge->outcome.ban_began = true;
    if (visit->source == FROM_SHARE) {
        *ledger_budget(&visit->work->owed, rule->ban) = *ban;
        subject_changed(visit->engine, visit->work->subject, true);
    }
}

bool waiter_visit(struct engine *engine, struct work *work, struct waiter *waiter, enum source source)
{
    struct visit visit;
    memset(&visit, 0, offsetof(struct visit, slots));
    visit.engine = engine;
    visit.work = work;
    visit.waiter = waiter;
    visit.source = source;
    visit.ledger = source == FROM_DRAFT ? &engine->scratch : work_view(engine, work);
    visit.charges = waiter->query->charges;
    visit.may_spend = true;
    waiter->drafted_delay_ns = 0;
    waiter->unsure &= ~waiter->visiting;

    check(&visit);
    if (source == FROM_LEASES && !is_decided_here(&visit)) {
        note_demand(&visit);
        return false;
    }
    waiter->is_patient = source == FROM_DRAFT && wait_for_room(&visit);
    if (waiter->is_patient)
        return visit.changed;
    EACH_BIT (i, visit.spending)
        spend(&visit, &visit.charges[i]);
    EACH_BIT (i, visit.judged)
        describe(&visit, i);
    EACH_BIT (i, offenders(&visit))
        count_offence(&visit, &visit.charges[i]);
    return source != FROM_DRAFT || visit.changed;
}
