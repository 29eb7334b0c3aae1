/* Leases, concurrency slots, and what a gateway has to give back.
 *
 * A lease is charged to a sliding window as if spent at its end, so whenever a unit is served, the store
 * holds it for a full period afterwards. A renewal takes over what is left of the lease before it in the same
 * swap, so a gateway never has two. A lease of concurrency slots is a holding with some to spare. */
#include "budgets/lease/internal.h"

enum {
    MOST_REFUNDS = 1024,     /* waiting on one subject; any more stay spent */
    FEWEST_SPARE_SLOTS = 16, /* that a busy subject would like */
    UNSAVED_PART = 100,      /* what is owed of a slow budget is saved once it is this part of the whole */
};

struct local_budget *local_budget_find(const struct active_subject *active, const struct weir_rule *rule)
{
    EACH_ITEM (struct local_budget, local, active->local_budgets)
        if (local->rule->name_id == rule->name_id)
            return local;
    return NULL;
}

struct local_budget *local_budget_open(const struct engine *engine, struct active_subject *active,
                                       const struct weir_rule *rule)
{
    struct local_budget *local = local_budget_find(active, rule);
    if (!local && (local = items_add(&active->local_budgets, sizeof *local)))
        *local = (struct local_budget){.rule = rule, .demand_since_ns = engine->now.steady_ns};
    if (local)
        local->latest = rule;
    return local;
}

uint64_t lease_term_ns(const struct weir_limit *limit)
{
    if (limit->kind == WEIR_CONCURRENT)
        return limit->count > 2 * (uint64_t)UNLEASED_SLOTS ? TERM_NS : 0;
    if (limit->kind == WEIR_LEAKY_BUCKET || weir_limit_size(limit) <= UNLEASED_UNITS)
        return 0;
    return limit->kind == WEIR_SLIDING_WINDOW ? MIN(TERM_NS, limit->period_ns / 120) : TERM_NS;
}

static bool is_live(const struct engine *engine, const struct local_budget *local)
{
    return local->lease.ends_ns > engine->now.steady_ns && !engine->is_winding_down;
}

uint64_t lease_units(const struct engine *engine, const struct local_budget *local,
                     const struct weir_rule *rule)
{
    if (!local || local->rule != rule || !is_live(engine, local))
        return 0;
    if (rule->limit.kind == WEIR_CONCURRENT)
        return local->leased_slots - MIN(local->leased_slots, local->in_flight);
    return local->lease.units;
}

void lease_take(struct engine *engine, struct active_subject *active, struct local_budget *local,
                uint64_t units)
{
    assert(units <= lease_units(engine, local, local->rule));
    const uint64_t now_ns = engine->now.steady_ns;
    bool ending = false;
    if (local->rule->limit.kind == WEIR_CONCURRENT) {
        local->in_flight += units;
        ending = now_ns - local->written_ns > TERM_NS - TERM_NS / 4;
    } else {
        local->lease.units -= units;
        ending = local->lease.ends_ns - now_ns < lease_term_ns(&local->rule->limit) / 4;
    }
    local->demand += units;

    const bool low = lease_units(engine, local, local->rule) < local->lease.block / 4;
    if ((ending || low) && !active->wants_renewal && active->swap_stage == SWAP_NONE) {
        active->wants_renewal = true;
        active_schedule(engine, active, !ending);
    }
}

static bool holding_is_due(const struct engine *engine, const struct local_budget *local)
{
    const uint64_t age_ns = engine->now.steady_ns - local->written_ns;
    if (local->leased_slots && local->in_flight <= local->leased_slots)
        return age_ns >= TERM_NS || !is_live(engine, local);
    if (local->rule->limit.kind != WEIR_CONCURRENT && local->lease.block)
        return false; /* it goes with the lease's renewal or end */
    return local->in_flight != local->written ||
           (local->in_flight && age_ns >= HOLDING_RENEWAL_NS * holding_scale(local->rule));
}

/* Even a lease that was used up must be ended, or other gateways would take it for stranded. */
bool leases_need_swap(const struct engine *engine, const struct active_subject *active)
{
    EACH_ITEM (const struct local_budget, local, active->local_budgets)
        if ((local->lease.block && !is_live(engine, local)) || holding_is_due(engine, local))
            return true;
    return false;
}

bool leases_are_held(const struct active_subject *active)
{
    EACH_ITEM (const struct local_budget, local, active->local_budgets)
        if (local->lease.block || local->in_flight || local->written)
            return true;
    return false;
}

bool leases_serve(const struct engine *engine, const struct active_subject *active)
{
    EACH_ITEM (const struct local_budget, local, active->local_budgets)
        if (local->lease.units && is_live(engine, local))
            return true;
    return false;
}

static void queue_refund(struct active_subject *active, struct refund refund)
{
    struct buf *refunds = &active->refunds;
    struct refund *last = NULL;
    if (refunds->len > active->refunds_drafted)
        last = (struct refund *)(void *)(refunds->ptr + refunds->len) - 1;
    if (last && last->rule == refund.rule && last->receipt == refund.receipt)
        last->units += refund.units;
    else if (refunds->len < MOST_REFUNDS * sizeof refund && (last = items_add(refunds, sizeof refund)))
        *last = refund;
}

static void surrender(struct active_subject *active, struct local_budget *local)
{
    if (local->lease.units)
        queue_refund(active,
                     (struct refund){local->rule, local->lease.units, .receipt = local->lease.receipt});
    local->lease = (struct lease){0};
}

/* Waiters are decided on the whole budget, so this gateway's lease goes back first. A lease of slots can go
 * on serving, since its spare slots are never counted against them. */
void leases_begin_draft(struct engine *engine, struct active_subject *active)
{
    EACH_ITEM (struct local_budget, local, active->local_budgets) {
        const bool is_wanted = !list_empty(&active->waiting) && !local->leased_slots;
        if (!is_live(engine, local) || is_wanted || local->rule != local->latest)
            surrender(active, local);
        local->rule = local->latest;
        local->drafted = (struct lease){0};
        local->granted = local->awaited = 0;
    }
}

/* Twice what the latest demand would use in a term, but at most half of this gateway's share of the rest. */
static uint64_t block_size(const struct engine *engine, const struct local_budget *local, uint64_t term_ns,
                           uint64_t used)
{
    const uint64_t elapsed_ns = MAX(engine->now.steady_ns - local->demand_since_ns, term_ns / 8 + 1);
    const uint64_t wanted = MIN(local->demand, WEIR_MAX_COUNT) * (32 * term_ns / elapsed_ns) / 16;
    /* The last units before overage go one request at a time too, so that the headers are exact there. */
    const uint64_t included = local->rule->variation.included;
    const uint64_t capacity = used < included ? included : budget_capacity(&local->rule->limit);
    const uint64_t free_units = capacity - MIN(capacity, used + UNLEASED_UNITS);
    return MIN(wanted, free_units / (2 * engine->gateways));
}

/* What is left of a lease goes back at the first tick after its term. */
static void lend(const struct engine *engine, const struct local_budget *local, struct shared_state *state)
{
    const uint64_t until_ns = state->time.steady_ns + TERM_NS + engine_refund_wait_ns(engine) + TERM_NS / 20;
    state_lend(state, (struct loan){local->rule, loan_borrower(engine->settings.gateway),
                                    local->drafted.block, until_ns});
}

/* True if it changed the state. */
static bool draft_lease(struct engine *engine, struct active_subject *active, struct local_budget *local,
                        struct shared_state *state)
{
    const struct weir_limit *limit = &local->rule->limit;
    const uint64_t error_ns = fleet_clock_error_ns(&engine->clock);
    const uint64_t now_ns = budget_clock(limit, state->time);
    const uint64_t left = local->lease.units;
    uint64_t term_ns = lease_term_ns(limit);

    if (left)
        state_refund(state, local->rule, left, local->lease.receipt);
    struct budget *budget = state_budget(state, local->rule);
    if (limit->kind == WEIR_FIXED_WINDOW) {
        const uint64_t rest_ns =
            (budget->units ? budget->at_ns : rule_window_end(local->rule, now_ns)) - now_ns;
        term_ns = MIN(term_ns, rest_ns - MIN(rest_ns, error_ns));
    }
    const uint64_t block =
        term_ns ? block_size(engine, local, term_ns, budget_used(budget, limit, now_ns)) : 0;
    if (block < left) {
        surrender(active, local);
        active->refunds_drafted = active->refunds.len;
    }
    if (block == 0)
        return left != 0;

    local->drafted = (struct lease){.units = local->lease.units,
                                    .block = block,
                                    .ends_ns = engine->now.steady_ns + term_ns,
                                    .receipt = state_charge(state, local->rule, block, error_ns + term_ns)};
    lend(engine, local, state);
    return true;
}

/* The store holds slots for far longer than a term, so they go on serving during a renewal. */
static void draft_spare_slots(const struct engine *engine, struct local_budget *local,
                              struct shared_state *state)
{
    const uint64_t count = local->rule->limit.count;
    const uint64_t taken = local->drafted_slots +
                           state_held_by_others(state, local->rule, engine->settings.gateway) +
                           UNLEASED_SLOTS;
    const uint64_t spare =
        MIN(local->drafted_slots + FEWEST_SPARE_SLOTS, (count - MIN(count, taken)) / (2 * engine->gateways));
    if (spare == 0)
        return;
    local->drafted_slots += spare;
    local->drafted =
        (struct lease){.block = spare,
                       .ends_ns = engine->now.steady_ns + TERM_NS + MIN(6 * engine->round_trip_ns, NS_PER_S)};
    lend(engine, local, state);
}

static void draft_holding(const struct engine *engine, const struct local_budget *local,
                          struct shared_state *state)
{
    struct holding *own = NULL;
    EACH_ITEM (struct holding, holding, state->holdings)
        if (holding->gateway == engine->settings.gateway && holding->rule->name_id == local->rule->name_id)
            own = holding;
    own = own ? own : items_add(&state->holdings, sizeof *own);
    if (own)
        *own = (struct holding){local->rule, engine->settings.gateway, local->drafted_slots,
                                state->time.steady_ns + HOLDING_LIFE_NS * holding_scale(local->rule)};
}

bool leases_end_draft(struct engine *engine, struct active_subject *active, struct shared_state *state)
{
    bool changed = state_end_loans(state, loan_borrower(engine->settings.gateway));
    EACH_ITEM (struct local_budget, local, active->local_budgets) {
        const bool may_lease = lease_term_ns(&local->rule->limit) && !engine->is_winding_down;
        const bool counts_slots = local->rule->limit.kind == WEIR_CONCURRENT;

        local->drafted_slots = local->in_flight + local->granted;
        if (may_lease && counts_slots && local->demand)
            draft_spare_slots(engine, local, state);
        local->leased_slots = MIN(local->leased_slots, local->drafted_slots - local->granted);
        if (local->drafted_slots || local->written)
            draft_holding(engine, local, state);
        changed |=
            local->drafted.block || local->drafted_slots != local->written || holding_is_due(engine, local);

        /* A lease that has ended is renewed only for someone who is asking. */
        const bool wanted =
            local->lease.units || (local->demand && (active->wants_renewal || !list_empty(&active->drafted)));
        if (may_lease && !counts_slots && wanted)
            changed |= draft_lease(engine, active, local, state);
    }
    return changed;
}

void leases_commit(struct engine *engine, struct active_subject *active)
{
    EACH_ITEM (struct local_budget, local, active->local_budgets) {
        local->leased_slots = 0;
        if (local->drafted.block && local->rule->limit.kind == WEIR_CONCURRENT) {
            local->lease = local->drafted;
            local->leased_slots = local->drafted_slots;
        } else if (local->drafted.block) {
            assert(local->lease.units <= local->drafted.units &&
                   local->drafted.units <= local->drafted.block);
            const uint64_t served_meanwhile = local->drafted.units - local->lease.units;
            local->lease = local->drafted;
            local->lease.units = local->drafted.block - served_meanwhile;
        }
        if (engine->now.steady_ns - local->demand_since_ns >= TERM_NS / 8) {
            local->demand = 0;
            local->demand_since_ns = engine->now.steady_ns;
        }
        if (active->swap.value.len) {
            local->written = local->drafted_slots;
            local->written_ns = active->drafted_ns;
        }
        local->in_flight += local->granted;
        local->granted = 0;
        local->drafted = (struct lease){0};
    }
}

void leases_void(struct active_subject *active)
{
    EACH_ITEM (struct local_budget, local, active->local_budgets)
        local->lease = local->drafted = (struct lease){0};
    active->refunds.len = active->refunds_drafted = 0;
}

void active_release(struct active_subject *active, const struct weir_rule *rule, uint64_t units)
{
    struct local_budget *local = local_budget_find(active, rule);
    if (local)
        local->in_flight -= MIN(local->in_flight, units);
}

void active_give_back(struct engine *engine, struct active_subject *active, struct refund refund)
{
    struct local_budget *local = local_budget_find(active, refund.rule);
    const bool was_owed = refund.receipt & RECEIPT_OWED;
    refund.receipt &= ~RECEIPT_OWED;

    if (refund.is_unsettled || refund.rule->limit.kind == WEIR_CONCURRENT)
        active_release(active, refund.rule, refund.units);
    if (refund.rule->limit.kind == WEIR_CONCURRENT)
        return;
    if (was_owed && state_find(&active->owed, refund.rule)) {
        state_advance(&active->owed, engine->fleet_now);
        state_refund(&active->owed, refund.rule, refund.units, refund.receipt);
        subject_changed(engine, active->subject, false);
        if (active->is_cut_off)
            state_refund(active_view(engine, active), refund.rule, refund.units * engine->gateways,
                         refund.receipt);
    } else if (lease_units(engine, local, refund.rule) && local->lease.receipt == refund.receipt &&
               active->swap_stage == SWAP_NONE) {
        local->lease.units += refund.units;
    } else {
        queue_refund(active, refund);
    }
}

uint64_t active_owe(struct engine *engine, struct active_subject *active, const struct weir_rule *rule,
                    uint64_t units)
{
    struct local_budget *local = local_budget_open(engine, active, rule);
    if (local)
        local->unsaved += units;
    const uint64_t unsaved = local ? local->unsaved : units;
    subject_changed(engine, active->subject,
                    active->is_cut_off && limit_is_slow(&rule->limit) &&
                        unsaved >= divide_up(weir_limit_size(&rule->limit), UNSAVED_PART));
    state_advance(&active->owed, engine->fleet_now);
    return state_charge(&active->owed, rule, units, 0) | RECEIPT_OWED;
}

void active_add_debt(struct engine *engine, struct active_subject *active, const struct weir_rule *rule,
                     uint64_t units)
{
    struct local_budget *local = local_budget_find(active, rule);
    if (lease_units(engine, local, rule) >= units) {
        lease_take(engine, active, local, units);
        return;
    }

    if (active->is_cut_off)
        state_charge(active_view(engine, active), rule, units * engine->gateways, 0);
    active_owe(engine, active, rule, units);
}
