/* A subject's round trip: draft a new state from the last one seen, and swap it in. Nothing that a draft
 * grants or gives back takes effect here until the store says that it was written.
 *
 * A swap that goes unanswered is sent again unchanged. Either it runs now, or it finds another value, whose
 * list of writers says whether it ran before. */
#include "budgets/lease/internal.h"

/* How long the store counts as too slow after it has been so once. */
#define SLOW_NS (3 * NS_PER_S)

enum { CONFLICTS_BEFORE_INSISTING = 2 };

static bool has_insisted(const struct active_subject *active)
{
    return active->conflicts > CONFLICTS_BEFORE_INSISTING;
}

static bool needs_swap(const struct engine *engine, const struct active_subject *active)
{
    if (!list_empty(&active->waiting) || active->swap_stage == SWAP_TO_RESEND || active->wants_renewal ||
        active->is_cut_off || has_insisted(active) || active_owes(active) || leases_need_swap(engine, active))
        return true;
    /* While a lease serves, these go with its renewal. */
    return active->refunds.len && !leases_serve(engine, active);
}

void active_schedule(struct engine *engine, struct active_subject *active, bool wake)
{
    if (active->swap_stage == SWAP_SENT || !needs_swap(engine, active))
        return;
    if (list_empty(&active->queue))
        list_append(active->is_cut_off ? &engine->cut_off : &engine->due, &active->queue);
    engine->wants_wake |= wake && !active->is_cut_off;
}

void engine_probe(struct engine *engine)
{
    struct list *queue = engine->has_joined ? list_shift(&engine->cut_off) : NULL;
    if (queue)
        list_append(&engine->due, queue);
}

static void set_cut_off(struct engine *engine, struct active_subject *active, bool is_cut_off)
{
    if (active->is_cut_off == is_cut_off)
        return;
    active->is_cut_off = is_cut_off;
    active->has_view = false;
    if (active->is_late && !is_cut_off) {
        active->is_late = false;
        engine->slow_until_ns = engine->now.steady_ns + SLOW_NS;
        engine->stats.budgets.failures++;
    }
    if (is_cut_off) {
        engine->subjects_cut_off++;
        return;
    }
    assert(engine->subjects_cut_off > 0);
    engine->subjects_cut_off--;
    /* Each subject that gets through lets two more try. */
    engine_probe(engine);
    engine_probe(engine);
}

static struct waiter *first_of(const struct list *waiters)
{
    return list_empty(waiters) ? NULL : CONTAINER_OF(waiters->next, struct waiter, link);
}

/* A charge to a total waits for as long as its swap may have been written. If it were refunded and sent
 * again, other gateways would meanwhile find the total too high, and bill too much. */
static bool must_hear_of_swap(const struct active_subject *active, const struct waiter *waiter)
{
    return active->swap_stage != SWAP_NONE && waiter->query->charges->flags & CHARGE_TOTAL;
}

void active_cut_off(struct engine *engine, struct active_subject *active)
{
    set_cut_off(engine, active, true);
    list_remove(&active->queue);
    LIST_EACH (link, &active->drafted) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        if (must_hear_of_swap(active, waiter))
            list_remove(&waiter->by_age);
        else
            waiter_give_up(engine, waiter);
    }
    for (struct waiter *waiter; (waiter = first_of(&active->waiting));)
        waiter_give_up(engine, waiter);
    active_schedule(engine, active, false);
}

static void announce_bans(struct engine *engine, struct active_subject *active,
                          const struct shared_state *state)
{
    const uint64_t until_ns = state_ban_end(state);
    if (until_ns == 0 || until_ns == active->announced_ns)
        return;
    active->announced_ns = until_ns;
    engine->settings.banned(engine->settings.context, active->subject->id,
                            engine->fleet_now.wall_ns + (until_ns - engine->fleet_now.steady_ns));
}

/* Those who came during the round trip may find a lease now, or a refusal that is fresh. */
static void serve_latecomers(struct engine *engine, struct active_subject *active)
{
    if (!subject_is_busy(engine, active->subject))
        return;
    for (struct waiter *waiter;
         (waiter = first_of(&active->waiting)) && waiter_decide(engine, active, waiter, FROM_LEASES);)
        waiter_resume(engine, waiter);
}

static void drop_draft(struct active_subject *active)
{
    active->swap_stage = SWAP_NONE;
    active->was_unanswered = false;
    active->abandoned.len = active->refunds_drafted = 0;
}

/* Puts the drafted waiters back ahead of those that came since. */
static void put_back(struct active_subject *active)
{
    for (struct list *link; (link = list_shift(&active->waiting));)
        list_append(&active->drafted, link);
    for (struct list *link; (link = list_shift(&active->drafted));) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        waiter->is_drafted = false;
        waiter->lacks_room = false;
        list_append(&active->waiting, link);
    }
}

static void resume_drafted(struct engine *engine, struct active_subject *active)
{
    LIST_EACH (link, &active->drafted)
        if (!CONTAINER_OF(link, struct waiter, link)->awaits_refunds)
            waiter_resume(engine, CONTAINER_OF(link, struct waiter, link));
    if (list_empty(&active->drafted))
        return;
    put_back(active);
    if (list_empty(&active->queue))
        list_append(&engine->paused, &active->queue);
}

static void commit(struct engine *engine, struct active_subject *active)
{
    const struct span abandoned = buf_span(&active->abandoned);
    assert(active->refunds_drafted <= active->refunds.len);
    leases_commit(engine, active);
    if (active->refunds_drafted)
        buf_consume(&active->refunds, active->refunds_drafted);
    if (active->swap.value.len || active->conflicts)
        subject_changed(engine, active->subject,
                        active->may_ban || active->is_scarce || active->owed_drafted.budgets.len);
    state_fini(&active->owed_drafted);
    buf_fini(&active->lost);
    drop_draft(active);
    active->conflicts = 0;
    active->wants_renewal = false;
    EACH_ITEM (const struct refund, refund, abandoned)
        active_give_back(engine, active, *refund);
    if (active->may_ban)
        announce_bans(engine, active, active_view(engine, active));

    resume_drafted(engine, active);
    serve_latecomers(engine, active);
    subject_weigh(engine, active->subject);
    active_review(engine, active, true);
}

/* Drafts debts, refunds and a lost value. True if there were any. */
static bool draft_corrections(struct engine *engine, struct active_subject *active,
                              struct shared_state *state)
{
    EACH_ITEM (const struct local_budget, local, active->local_budgets)
        state_open_total(state, local->rule);
    if (active->owed.budgets.len) {
        state_advance(&active->owed_drafted, engine->fleet_now);
        state_absorb(&active->owed_drafted, &active->owed, 1);
        state_fini(&active->owed);
    }
    state_absorb(state, &active->owed_drafted, 1);
    EACH_ITEM (const struct refund, refund, active->refunds)
        state_refund(state, refund->rule, refund->units, refund->receipt);
    active->refunds_drafted = active->refunds.len;
    return active->refunds.len || active->owed_drafted.budgets.len || active->lost.len;
}

static bool draft_waiters(struct engine *engine, struct active_subject *active)
{
    bool changed = false;
    for (struct list *link; (link = list_shift(&active->waiting));) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        list_append(&active->drafted, link);
        waiter->is_drafted = true;
        /* Without room it still waits for the swap: another gateway may have made the value. */
        waiter->lacks_room = active->subject->value_len == 0 && !subject_has_room(engine, waiter);
        if (waiter->lacks_room)
            waiter_clear_outcomes(waiter);
        else
            changed |= waiter_decide(engine, active, waiter, FROM_DRAFT);
    }
    return changed;
}

static bool is_scarce(const struct shared_state *state)
{
    EACH_ITEM (const struct stored_budget, stored, state->budgets) {
        const struct weir_limit *limit = &stored->rule->limit;
        if (limit_is_slow(limit) &&
            budget_used(&stored->budget, limit, budget_clock(limit, state->time)) + UNLEASED_UNITS >=
                budget_capacity(limit))
            return true;
    }
    return false;
}

/* False without memory. */
static bool draft(struct engine *engine, struct active_subject *active, struct writer writer)
{
    assert(active->swap_stage == SWAP_NONE && list_empty(&active->drafted));
    struct shared_state *state = &engine->scratch;
    if (!state_decode(state, subject_value(active->subject), engine_rules(engine)))
        return false;
    state_advance(state, engine->fleet_now);
    if (active->subject->value_len == 0)
        state->gap_to_ns = state->time.steady_ns;
    active->drafted_ns = engine->now.steady_ns;
    active->swap = (struct swap){
        .subject = active->subject->id,
        .expected = state->token,
        .since_ms = active->conflicts ? active->swap.since_ms : engine->fleet_now.steady_ns / NS_PER_MS,
        .insists = active->conflicts >= CONFLICTS_BEFORE_INSISTING,
    };

    leases_begin_draft(engine, active);
    bool changed = draft_corrections(engine, active, state);
    changed |= draft_waiters(engine, active);
    changed |= leases_end_draft(engine, active, state);
    active->may_ban = state_ban_end(state) != 0;
    active->is_scarce = is_scarce(state);
    /* Only a write ends a reservation. */
    if (!changed && !has_insisted(active))
        return true;

    state_sign(state, writer.gateway, writer.token);
    active->signer = writer.gateway;
    /* After a crash, only the token can tell whether what was owed has been paid. */
    if (active->owed_drafted.budgets.len)
        subject_changed(engine, active->subject, true);
    buf_clear(&active->draft);
    state_encode(state, &active->draft);
    active->swap.life_ms = divide_up(state_life_ns(state) + STATE_KEPT_IDLE_NS, NS_PER_MS);
    active->swap.value = buf_span(&active->draft);
    return !active->draft.failed;
}

bool active_resume_swap(struct engine *engine, struct active_subject *active, struct writer writer)
{
    const bool drafted = draft(engine, active, writer);
    active->swap_stage = drafted ? SWAP_TO_RESEND : SWAP_NONE;
    active->was_unanswered = drafted;
    return drafted;
}

bool engine_wants_wake(const struct engine *engine)
{
    return engine->wants_wake;
}

struct swap *engine_next_swap(struct engine *engine, struct weir_time now)
{
    engine_set_time(engine, now);
    for (struct list *queue; (queue = list_shift(&engine->due));) {
        struct active_subject *active = CONTAINER_OF(queue, struct active_subject, queue);
        assert(active->swap_stage != SWAP_SENT);
        const struct writer writer = {.gateway = engine->settings.gateway, .token = ++engine->last_token};
        if (active->swap_stage == SWAP_NONE && !draft(engine, active, writer)) {
            active_cut_off(engine, active);
            drop_draft(active);
        } else if (active->swap_stage == SWAP_NONE && active->conflicts && active->swap.value.len == 0) {
            /* There is nothing to write, and the value has only just been read. */
            commit(engine, active);
        } else {
            active->swap_stage = SWAP_SENT;
            active->sent_ns = engine->now.steady_ns;
            engine->swaps_in_flight++;
            return &active->swap;
        }
    }
    engine->wants_wake = false;
    return NULL;
}

static void fail(struct engine *engine, struct active_subject *active)
{
    engine->stats.budgets.failures++;
    active->swap_stage = SWAP_TO_RESEND;
    active->was_unanswered = true;
    active->is_late = false;
    active->conflicts = 0;
    active_cut_off(engine, active);
}

static void redraft(struct engine *engine, struct active_subject *active)
{
    drop_draft(active);
    put_back(active);
    active->conflicts++;
    list_append(&engine->due, &active->queue);
    engine->wants_wake = true;
}

static void take_other_value(struct engine *engine, struct active_subject *active, struct span value)
{
    struct shared_state *state = &engine->scratch;
    const uint64_t reset_token = state_reset_token(subject_value(active->subject));
    if (!state_decode(state, value, engine_rules(engine))) {
        engine->stats.unreadable++;
        fail(engine, active);
        return;
    }
    const struct writer *signer = state_writer(state, active->signer);
    const uint64_t token = signer ? signer->token : 0;
    const bool written = token && token == state_token(active->swap.value);
    const uint64_t idle_ns = engine->now.steady_ns + state_life_ns(state) + STATE_KEPT_IDLE_NS;
    if (!(written ? active_set_value(active, value) : active_set_or_restore(engine, active, state, value))) {
        fail(engine, active);
        return;
    }
    /* The list of writers may have dropped the swap. Charging twice is safe; refunding twice is not. */
    const bool unknown = active->was_unanswered && !token &&
                         engine->now.steady_ns - active->drafted_ns > STATE_WRITERS_KEPT_NS - NS_PER_S;
    if (unknown || state_reset_token(subject_value(active->subject)) != reset_token)
        leases_void(active);

    active->seen_ns = active->drafted_ns;
    active->subject->idle_ns = MAX(active->subject->idle_ns, idle_ns);
    subject_changed(engine, active->subject, false);
    set_cut_off(engine, active, false);
    if (written)
        commit(engine, active);
    else
        redraft(engine, active);
}

static void take_success(struct engine *engine, struct active_subject *active)
{
    if (active->swap.value.len && !active_set_value(active, active->swap.value)) {
        fail(engine, active);
        return;
    }
    if (active->swap.value.len)
        active->subject->idle_ns = engine->now.steady_ns + active->swap.life_ms * NS_PER_MS;
    active->seen_ns = active->drafted_ns;
    set_cut_off(engine, active, false);
    commit(engine, active);
}

void engine_swapped(struct engine *engine, struct swap *swap, enum swap_result result, struct span value,
                    struct weir_time now)
{
    struct active_subject *active = CONTAINER_OF(swap, struct active_subject, swap);
    assert(active->swap_stage == SWAP_SENT && list_empty(&active->queue) && engine->swaps_in_flight > 0);
    engine_set_time(engine, now);
    engine->swaps_in_flight--;
    if (result == SWAP_DONE)
        active->subject->is_inherited = false;
    if (result != SWAP_FAILED)
        engine->round_trip_ns = (7 * engine->round_trip_ns + engine->now.steady_ns - active->sent_ns) / 8;

    switch (result) {
    case SWAP_DONE:
        take_success(engine, active);
        break;
    case SWAP_DIFFERS:
        take_other_value(engine, active, value);
        break;
    case SWAP_RESERVED:
        active->swap_stage = SWAP_TO_RESEND;
        list_append(&engine->paused, &active->queue);
        break;
    case SWAP_FAILED:
        fail(engine, active);
        break;
    }
}
