/* Leases, concurrency slots, and what a node has to give back.
 *
 * A lease is charged to a sliding window as if spent at its end, so whenever a unit is served, the store
 * holds it for a full period afterwards. A renewal takes over what is left of the lease before it in the same
 * swap, so a node never has two. A lease of concurrency slots is a holding with some to spare. */
#include "budgets/lease/subject.h"

enum {
    MOST_REFUNDS = 1024,     /* waiting on one subject; any more stay spent */
    FEWEST_SPARE_SLOTS = 16, /* that a busy subject would like */
    UNSAVED_PART = 100,      /* what is owed of a slow budget is saved once it is this part of the whole */
};

struct stake *stake_find(const struct work *work, const struct weir_rule *rule)
{
    EACH_ITEM (struct stake, stake, work->stakes)
        if (stake->rule->name_id == rule->name_id)
            return stake;
    return NULL;
}

struct stake *stake_open(const struct engine *engine, struct work *work, const struct weir_rule *rule)
{
    struct stake *stake = stake_find(work, rule);
    if (!stake && (stake = items_add(&work->stakes, sizeof *stake)))
        *stake = (struct stake){.rule = rule, .demand_since_ns = engine->local.steady_ns};
    if (stake)
        stake->latest = rule;
    return stake;
}

uint64_t lease_term_ns(const struct weir_limit *limit)
{
    if (limit->kind == WEIR_CONCURRENT)
        return limit->count > 2 * (uint64_t)UNLEASED_SLOTS ? TERM_NS : 0;
    if (limit->kind == WEIR_LEAKY_BUCKET || weir_limit_size(limit) <= UNLEASED_UNITS)
        return 0;
    return limit->kind == WEIR_SLIDING_WINDOW ? MIN(TERM_NS, limit->period_ns / 120) : TERM_NS;
}

static bool is_live(const struct engine *engine, const struct stake *stake)
{
    return stake->lease.ends_ns > engine->local.steady_ns && !engine->is_winding_down;
}

uint64_t lease_units(const struct engine *engine, const struct stake *stake, const struct weir_rule *rule)
{
    if (!stake || stake->rule != rule || !is_live(engine, stake))
        return 0;
    if (rule->limit.kind == WEIR_CONCURRENT)
        return stake->leased_slots - MIN(stake->leased_slots, stake->in_flight);
    return stake->lease.units;
}

void lease_take(struct engine *engine, struct work *work, struct stake *stake, uint64_t units)
{
    const uint64_t now_ns = engine->local.steady_ns;
    bool ending = false;
    if (stake->rule->limit.kind == WEIR_CONCURRENT) {
        stake->in_flight += units;
        ending = now_ns - stake->written_ns > TERM_NS - TERM_NS / 4;
    } else {
        stake->lease.units -= units;
        ending = stake->lease.ends_ns - now_ns < lease_term_ns(&stake->rule->limit) / 4;
    }
    stake->demand += units;

    const bool low = lease_units(engine, stake, stake->rule) < stake->lease.block / 4;
    if ((ending || low) && !work->wants_renewal && work->state == SWAP_NONE) {
        work->wants_renewal = true;
        work_schedule(engine, work, !ending);
    }
}

static bool holding_is_due(const struct engine *engine, const struct stake *stake)
{
    const uint64_t age_ns = engine->local.steady_ns - stake->written_ns;
    if (stake->leased_slots && stake->in_flight <= stake->leased_slots)
        return age_ns >= TERM_NS || !is_live(engine, stake);
    return stake->in_flight != stake->written || (stake->in_flight && age_ns >= HOLDING_RENEWAL_NS);
}

/* Even a lease that was used up must be ended, or other nodes would take it for stranded. */
bool stakes_are_due(const struct engine *engine, const struct work *work)
{
    EACH_ITEM (const struct stake, stake, work->stakes)
        if ((stake->lease.block && !is_live(engine, stake)) || holding_is_due(engine, stake))
            return true;
    return false;
}

bool stakes_are_held(const struct work *work)
{
    EACH_ITEM (const struct stake, stake, work->stakes)
        if (stake->lease.block || stake->in_flight || stake->written)
            return true;
    return false;
}

bool stakes_serve(const struct engine *engine, const struct work *work)
{
    EACH_ITEM (const struct stake, stake, work->stakes)
        if (stake->lease.units && is_live(engine, stake))
            return true;
    return false;
}

static void queue_refund(struct work *work, struct refund refund)
{
    struct buf *refunds = &work->refunds;
    struct refund *last = refunds->len > work->refunds_drafted
                              ? (struct refund *)(void *)(refunds->ptr + refunds->len) - 1
                              : NULL;
    if (last && last->rule == refund.rule && last->receipt == refund.receipt)
        last->units += refund.units;
    else if (refunds->len < MOST_REFUNDS * sizeof refund && (last = items_add(refunds, sizeof refund)))
        *last = refund;
}

static void surrender(struct work *work, struct stake *stake)
{
    if (stake->lease.units)
        queue_refund(work, (struct refund){stake->rule, stake->lease.units, stake->lease.receipt});
    stake->lease = (struct lease){0};
}

/* Waiters are judged on the whole budget, this node's leases included. Spare slots are never counted against
 * them, and so go on serving. */
void stakes_begin_draft(struct engine *engine, struct work *work)
{
    EACH_ITEM (struct stake, stake, work->stakes) {
        const bool is_wanted = !list_empty(&work->waiting) && !stake->leased_slots;
        if (!is_live(engine, stake) || is_wanted || stake->rule != stake->latest)
            surrender(work, stake);
        stake->rule = stake->latest;
        stake->drafted = (struct lease){0};
        stake->granted = stake->awaited = 0;
    }
}

/* Twice what the latest demand would use in a term, and a small part of what is free. */
static uint64_t block_size(const struct engine *engine, const struct stake *stake, uint64_t term_ns,
                           uint64_t used)
{
    const uint64_t elapsed_ns = MAX(engine->local.steady_ns - stake->demand_since_ns, term_ns / 8 + 1);
    const uint64_t wanted = MIN(stake->demand, WEIR_MAX_COUNT) * (32 * term_ns / elapsed_ns) / 16;
    const uint64_t capacity = budget_capacity(&stake->rule->limit);
    const uint64_t free_units = capacity - MIN(capacity, used + UNLEASED_UNITS);
    return MIN(wanted, free_units / (2 * engine->nodes));
}

/* What is left of a lease goes back at the first tick after its term. */
static void lend(const struct engine *engine, const struct stake *stake, struct ledger *ledger)
{
    const uint64_t until_ns = ledger->time.steady_ns + TERM_NS + engine_patience_ns(engine) + TERM_NS / 20;
    ledger_lend(ledger, (struct loan){stake->rule, loan_borrower(engine->settings.node), stake->drafted.block,
                                      until_ns});
}

/* True if it changed the ledger. */
static bool draft_lease(struct engine *engine, struct work *work, struct stake *stake, struct ledger *ledger)
{
    const struct weir_limit *limit = &stake->rule->limit;
    const uint64_t doubt_ns = fleet_clock_doubt(&engine->clock);
    const uint64_t now_ns = budget_clock(limit, ledger->time);
    const uint64_t left = stake->lease.units;
    uint64_t term_ns = lease_term_ns(limit);

    if (left)
        ledger_refund(ledger, stake->rule, left, stake->lease.receipt);
    if (limit->kind == WEIR_FIXED_WINDOW) {
        const uint64_t rest_ns = budget_window_end(limit, now_ns) - now_ns;
        term_ns = MIN(term_ns, rest_ns - MIN(rest_ns, doubt_ns));
    }
    struct budget *budget = ledger_budget(ledger, stake->rule);
    const uint64_t block =
        term_ns ? block_size(engine, stake, term_ns, budget_used(budget, limit, now_ns)) : 0;
    if (block < left) {
        surrender(work, stake);
        work->refunds_drafted = work->refunds.len;
    }
    if (block == 0)
        return left != 0;

    stake->drafted = (struct lease){.units = stake->lease.units,
                                    .block = block,
                                    .ends_ns = engine->local.steady_ns + term_ns,
                                    .receipt = ledger_charge(ledger, stake->rule, block, doubt_ns + term_ns)};
    lend(engine, stake, ledger);
    return true;
}

/* The store holds slots for far longer than a term, so they can go on serving while a renewal is under way.
 */
static void draft_spare_slots(const struct engine *engine, struct stake *stake, struct ledger *ledger)
{
    const uint64_t count = stake->rule->limit.count;
    const uint64_t taken = stake->drafted_slots +
                           ledger_held_by_others(ledger, stake->rule, engine->settings.node) + UNLEASED_SLOTS;
    const uint64_t spare =
        MIN(stake->drafted_slots + FEWEST_SPARE_SLOTS, (count - MIN(count, taken)) / (2 * engine->nodes));
    if (spare == 0)
        return;
    stake->drafted_slots += spare;
    stake->drafted = (struct lease){.block = spare,
                                    .ends_ns = engine->local.steady_ns + TERM_NS +
                                               MIN(6 * engine->round_trip_ns, NS_PER_S)};
    lend(engine, stake, ledger);
}

static void draft_holding(const struct engine *engine, const struct stake *stake, struct ledger *ledger)
{
    struct holding *own = NULL;
    EACH_ITEM (struct holding, holding, ledger->holdings)
        if (holding->node == engine->settings.node && holding->rule->name_id == stake->rule->name_id)
            own = holding;
    own = own ? own : items_add(&ledger->holdings, sizeof *own);
    if (own)
        *own = (struct holding){stake->rule, engine->settings.node, stake->drafted_slots,
                                ledger->time.steady_ns + HOLDING_LIFE_NS};
}

/* True if the ledger must be written. */
bool stakes_end_draft(struct engine *engine, struct work *work, struct ledger *ledger)
{
    bool changed = ledger_end_loans(ledger, loan_borrower(engine->settings.node));
    EACH_ITEM (struct stake, stake, work->stakes) {
        const bool may_lease = lease_term_ns(&stake->rule->limit) && !engine->is_winding_down;
        const bool counts_slots = stake->rule->limit.kind == WEIR_CONCURRENT;

        stake->drafted_slots = stake->in_flight + stake->granted;
        if (may_lease && counts_slots && stake->demand)
            draft_spare_slots(engine, stake, ledger);
        stake->leased_slots = MIN(stake->leased_slots, stake->drafted_slots - stake->granted);
        if (stake->drafted_slots || stake->written)
            draft_holding(engine, stake, ledger);
        changed |=
            stake->drafted.block || stake->drafted_slots != stake->written || holding_is_due(engine, stake);

        /* A lease that has ended is renewed only for someone who is asking. */
        const bool wanted =
            stake->lease.units || (stake->demand && (work->wants_renewal || !list_empty(&work->drafted)));
        if (may_lease && !counts_slots && wanted)
            changed |= draft_lease(engine, work, stake, ledger);
    }
    return changed;
}

void stakes_commit(struct engine *engine, struct work *work)
{
    EACH_ITEM (struct stake, stake, work->stakes) {
        stake->leased_slots = 0;
        if (stake->drafted.block && stake->rule->limit.kind == WEIR_CONCURRENT) {
            stake->lease = stake->drafted;
            stake->leased_slots = stake->drafted_slots;
        } else if (stake->drafted.block) {
            const uint64_t served_meanwhile = stake->drafted.units - stake->lease.units;
            stake->lease = stake->drafted;
            stake->lease.units = stake->drafted.block - served_meanwhile;
        }
        if (engine->local.steady_ns - stake->demand_since_ns >= TERM_NS / 8) {
            stake->demand = 0;
            stake->demand_since_ns = engine->local.steady_ns;
        }
        if (work->swap.value.len) {
            stake->written = stake->drafted_slots;
            stake->written_ns = work->drafted_ns;
        }
        stake->in_flight += stake->granted;
        stake->granted = 0;
        stake->drafted = (struct lease){0};
    }
}

void stakes_void(struct work *work)
{
    EACH_ITEM (struct stake, stake, work->stakes)
        stake->lease = stake->drafted = (struct lease){0};
    work->refunds.len = work->refunds_drafted = 0;
}

void work_give_back(struct engine *engine, struct work *work, struct refund refund)
{
    struct stake *stake = stake_find(work, refund.rule);
    const bool was_owed = refund.receipt & RECEIPT_OWED;
    refund.receipt &= ~RECEIPT_OWED;

    if (refund.rule->limit.kind == WEIR_CONCURRENT) {
        if (stake)
            stake->in_flight -= MIN(stake->in_flight, refund.units);
    } else if (was_owed && ledger_find(&work->owed, refund.rule)) {
        ledger_advance(&work->owed, engine->now);
        ledger_refund(&work->owed, refund.rule, refund.units, refund.receipt);
        subject_changed(engine, work->subject, false);
        if (work->is_cut_off)
            ledger_refund(work_view(engine, work), refund.rule, refund.units * engine->nodes, refund.receipt);
    } else if (lease_units(engine, stake, refund.rule) && stake->lease.receipt == refund.receipt &&
               work->state == SWAP_NONE) {
        stake->lease.units += refund.units;
    } else {
        queue_refund(work, refund);
    }
}

uint64_t work_owe(struct engine *engine, struct work *work, const struct weir_rule *rule, uint64_t units)
{
    struct stake *stake = stake_open(engine, work, rule);
    const uint64_t unsaved = stake ? stake->unsaved += units : units;
    subject_changed(engine, work->subject,
                    work->is_cut_off && limit_is_slow(&rule->limit) &&
                        unsaved >= divide_up(weir_limit_size(&rule->limit), UNSAVED_PART));
    ledger_advance(&work->owed, engine->now);
    return ledger_charge(&work->owed, rule, units, 0) | RECEIPT_OWED;
}

void work_add_debt(struct engine *engine, struct work *work, const struct weir_rule *rule, uint64_t units)
{
    struct stake *stake = stake_find(work, rule);
    if (lease_units(engine, stake, rule) >= units) {
        lease_take(engine, work, stake, units);
        return;
    }

    if (work->is_cut_off)
        ledger_charge(work_view(engine, work), rule, units * engine->nodes, 0);
    work_owe(engine, work, rule, units);
}
