/* A subject's round trip: draft a new ledger from the last one seen, and swap it in. Nothing that a draft
 * grants or gives back takes effect here until the store says that it was written.
 *
 * A swap that goes unanswered is sent again unchanged. Either it runs now, or it finds another value, whose
 * list of writers says whether it ran before. */
#include "budgets/lease/subject.h"

/* How long the store counts as too slow after it has been so once. */
#define SLOW_NS (3 * NS_PER_S)

enum { CONFLICTS_BEFORE_INSISTING = 2 };

static bool has_insisted(const struct work *work)
{
    return work->conflicts > CONFLICTS_BEFORE_INSISTING;
}

bool work_needs_swap(const struct engine *engine, const struct work *work)
{
    if (!list_empty(&work->waiting) || work->state == SWAP_TO_RESEND || work->wants_renewal ||
        work->is_cut_off || has_insisted(work) || work_owes(work) || stakes_are_due(engine, work))
        return true;
    /* While a lease serves, these go with its renewal. */
    return work->refunds.len && !stakes_serve(engine, work);
}

void work_schedule(struct engine *engine, struct work *work, bool urgent)
{
    if (work->state == SWAP_SENT || !work_needs_swap(engine, work))
        return;
    if (list_empty(&work->turn))
        list_append(work->is_cut_off ? &engine->cut_off : &engine->due, &work->turn);
    engine->is_urgent |= urgent && !work->is_cut_off;
}

void engine_probe(struct engine *engine)
{
    struct list *turn = engine->has_met ? list_shift(&engine->cut_off) : NULL;
    if (turn)
        list_append(&engine->due, turn);
}

static void set_cut_off(struct engine *engine, struct work *work, bool is_cut_off)
{
    if (work->is_cut_off == is_cut_off)
        return;
    work->is_cut_off = is_cut_off;
    work->has_view = false;
    if (work->is_late && !is_cut_off) {
        work->is_late = false;
        engine->slow_until_ns = engine->local.steady_ns + SLOW_NS;
        engine->stats.budgets.failures++;
    }
    engine->works_cut_off += is_cut_off ? 1 : (size_t)-1;
    /* Each subject that gets through lets two more try. */
    for (int i = 0; i < 2 && !is_cut_off; i++)
        engine_probe(engine);
}

static struct waiter *first_of(const struct list *waiters)
{
    return list_empty(waiters) ? NULL : CONTAINER_OF(waiters->next, struct waiter, link);
}

void work_cut_off(struct engine *engine, struct work *work)
{
    set_cut_off(engine, work, true);
    list_remove(&work->turn);
    for (struct waiter *waiter; (waiter = first_of(&work->drafted)) || (waiter = first_of(&work->waiting));)
        waiter_give_up(engine, waiter);
    work_schedule(engine, work, false);
}

static void announce_bans(struct engine *engine, struct work *work, const struct ledger *ledger)
{
    const uint64_t until_ns = ledger_ban_end(ledger);
    if (until_ns == 0 || until_ns == work->announced_ns)
        return;
    work->announced_ns = until_ns;
    engine->settings.banned(engine->settings.context, work->subject->id,
                            engine->now.wall_ns + (until_ns - engine->now.steady_ns));
}

/* Those who came during the round trip may find a lease now, or a refusal that is fresh. */
static void serve_latecomers(struct engine *engine, struct work *work)
{
    if (!subject_is_busy(engine, work->subject))
        return;
    for (struct waiter *waiter;
         (waiter = first_of(&work->waiting)) && waiter_visit(engine, work, waiter, FROM_LEASES);)
        waiter_resume(engine, waiter);
}

static void drop_draft(struct work *work)
{
    work->state = SWAP_NONE;
    work->is_doubtful = false;
    work->orphans.len = work->refunds_drafted = 0;
}

/* Puts the drafted waiters back at the head of the line. */
static void put_back(struct work *work)
{
    for (struct list *link; (link = list_shift(&work->waiting));)
        list_append(&work->drafted, link);
    for (struct list *link; (link = list_shift(&work->drafted));) {
        CONTAINER_OF(link, struct waiter, link)->is_drafted = false;
        list_append(&work->waiting, link);
    }
}

static void resume_drafted(struct engine *engine, struct work *work)
{
    LIST_EACH (link, &work->drafted)
        if (!CONTAINER_OF(link, struct waiter, link)->is_patient)
            waiter_resume(engine, CONTAINER_OF(link, struct waiter, link));
    if (list_empty(&work->drafted))
        return;
    put_back(work);
    if (list_empty(&work->turn))
        list_append(&engine->paused, &work->turn);
}

static void commit(struct engine *engine, struct work *work)
{
    const struct span orphans = buf_span(&work->orphans);
    stakes_commit(engine, work);
    if (work->refunds_drafted)
        buf_consume(&work->refunds, work->refunds_drafted);
    if (work->swap.value.len || work->conflicts)
        subject_changed(engine, work->subject,
                        work->may_ban || work->is_scarce || work->owed_drafted.lines.len);
    ledger_fini(&work->owed_drafted);
    buf_fini(&work->lost);
    drop_draft(work);
    work->conflicts = 0;
    work->wants_renewal = false;
    EACH_ITEM (const struct refund, orphan, orphans)
        work_give_back(engine, work, *orphan);
    if (work->may_ban)
        announce_bans(engine, work, work_view(engine, work));

    resume_drafted(engine, work);
    serve_latecomers(engine, work);
    work_watch(engine, work);
    work_schedule(engine, work, true);
    subject_weigh(engine, work->subject);
    if (list_empty(&work->turn) && !stakes_are_held(work) && !subject_is_busy(engine, work->subject))
        work_close(engine, work);
}

/* True if there was anything to put in. */
static bool draft_corrections(struct engine *engine, struct work *work, struct ledger *ledger)
{
    if (work->owed.lines.len) {
        ledger_advance(&work->owed_drafted, engine->now);
        ledger_absorb(&work->owed_drafted, &work->owed, 1);
        ledger_fini(&work->owed);
    }
    ledger_absorb(ledger, &work->owed_drafted, 1);
    EACH_ITEM (const struct refund, refund, work->refunds)
        ledger_refund(ledger, refund->rule, refund->units, refund->receipt);
    work->refunds_drafted = work->refunds.len;
    return work->refunds.len || work->owed_drafted.lines.len || work->lost.len;
}

static bool draft_waiters(struct engine *engine, struct work *work)
{
    bool changed = false;
    for (struct list *link; (link = list_shift(&work->waiting));) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        list_append(&work->drafted, link);
        waiter->is_drafted = true;
        changed |= waiter_visit(engine, work, waiter, FROM_DRAFT);
    }
    return changed;
}

static bool is_scarce(const struct ledger *ledger)
{
    EACH_ITEM (const struct line, line, ledger->lines) {
        const struct weir_limit *limit = &line->rule->limit;
        if (limit_is_slow(limit) &&
            budget_used(&line->budget, limit, budget_clock(limit, ledger->time)) + UNLEASED_UNITS >=
                budget_capacity(limit))
            return true;
    }
    return false;
}

/* False without memory. */
static bool draft(struct engine *engine, struct work *work, struct writer writer)
{
    struct ledger *ledger = &engine->scratch;
    if (!ledger_decode(ledger, subject_value(work->subject), engine_rules(engine)))
        return false;
    ledger_advance(ledger, engine->now);
    if (work->subject->value_len == 0)
        ledger->gap_to_ns = ledger->time.steady_ns;
    work->drafted_ns = engine->local.steady_ns;
    work->swap = (struct swap){
        .subject = work->subject->id,
        .expected = ledger->token,
        .since_ms = work->conflicts ? work->swap.since_ms : engine->now.steady_ns / NS_PER_MS,
        .insists = work->conflicts >= CONFLICTS_BEFORE_INSISTING,
    };

    stakes_begin_draft(engine, work);
    bool changed = draft_corrections(engine, work, ledger);
    changed |= draft_waiters(engine, work);
    changed |= stakes_end_draft(engine, work, ledger);
    work->may_ban = ledger_ban_end(ledger) != 0;
    work->is_scarce = is_scarce(ledger);
    /* Only a write ends a reservation. */
    if (!changed && !has_insisted(work))
        return true;

    ledger_sign(ledger, writer.node, writer.token);
    work->signer = writer.node;
    /* After a crash, only the token can tell whether what was owed has been paid. */
    if (work->owed_drafted.lines.len)
        subject_changed(engine, work->subject, true);
    buf_clear(&work->draft);
    ledger_encode(ledger, &work->draft);
    work->swap.life_ms = divide_up(ledger_life_ns(ledger) + LEDGER_KEPT_IDLE_NS, NS_PER_MS);
    work->swap.value = buf_span(&work->draft);
    return !work->draft.failed;
}

bool work_resume_swap(struct engine *engine, struct work *work, struct writer writer)
{
    const bool drafted = draft(engine, work, writer);
    work->state = drafted ? SWAP_TO_RESEND : SWAP_NONE;
    work->is_doubtful = drafted;
    return drafted;
}

bool engine_is_urgent(const struct engine *engine)
{
    return engine->is_urgent;
}

struct swap *engine_next_swap(struct engine *engine, struct weir_time now)
{
    engine_set_time(engine, now);
    for (struct list *turn; (turn = list_shift(&engine->due));) {
        struct work *work = CONTAINER_OF(turn, struct work, turn);
        const struct writer writer = {.node = engine->settings.node, .token = ++engine->last_token};
        if (work->state == SWAP_NONE && !draft(engine, work, writer)) {
            work_cut_off(engine, work);
            drop_draft(work);
        } else if (work->state == SWAP_NONE && work->conflicts && work->swap.value.len == 0) {
            /* There is nothing to write, and the value has only just been read. */
            commit(engine, work);
        } else {
            work->state = SWAP_SENT;
            work->sent_ns = engine->local.steady_ns;
            engine->swaps_in_flight++;
            return &work->swap;
        }
    }
    engine->is_urgent = false;
    return NULL;
}

static void fail(struct engine *engine, struct work *work)
{
    engine->stats.budgets.failures++;
    work->state = SWAP_TO_RESEND;
    work->is_doubtful = true;
    work->is_late = false;
    work->conflicts = 0;
    work_cut_off(engine, work);
}

/* The token of the signer's last write, or 0 if the ledger does not say. */
static uint64_t last_written(const struct work *work, const struct ledger *ledger)
{
    EACH_ITEM (const struct writer, writer, ledger->writers)
        if (writer->node == work->signer)
            return writer->token;
    return 0;
}

static void redraft(struct engine *engine, struct work *work)
{
    drop_draft(work);
    put_back(work);
    work->conflicts++;
    list_append(&engine->due, &work->turn);
    engine->is_urgent = true;
}

static void take_other_value(struct engine *engine, struct work *work, struct span value)
{
    struct ledger *ledger = &engine->scratch;
    const uint64_t reset_token = ledger_reset_token(subject_value(work->subject));
    if (!ledger_decode(ledger, value, engine_rules(engine))) {
        engine->stats.unreadable++;
        fail(engine, work);
        return;
    }
    const uint64_t token = last_written(work, ledger);
    const bool written = token && token == ledger_token(work->swap.value);
    const uint64_t idle_ns = engine->local.steady_ns + ledger_life_ns(ledger) + LEDGER_KEPT_IDLE_NS;
    if (!(written ? work_see(work, value) : work_see_restored(engine, work, ledger, value))) {
        fail(engine, work);
        return;
    }
    /* After so long the writers may not say. Charging twice is safe, and giving back twice is not. */
    const bool unknown = work->is_doubtful && !token &&
                         engine->local.steady_ns - work->drafted_ns > LEDGER_WRITERS_KEPT_NS - NS_PER_S;
    if (unknown || ledger_reset_token(subject_value(work->subject)) != reset_token)
        stakes_void(work);

    work->seen_ns = work->drafted_ns;
    work->subject->idle_ns = MAX(work->subject->idle_ns, idle_ns);
    subject_changed(engine, work->subject, false);
    set_cut_off(engine, work, false);
    if (written)
        commit(engine, work);
    else
        redraft(engine, work);
}

static void take_success(struct engine *engine, struct work *work)
{
    if (work->swap.value.len) {
        if (!work_see(work, work->swap.value)) {
            fail(engine, work);
            return;
        }
        work->subject->idle_ns = engine->local.steady_ns + work->swap.life_ms * NS_PER_MS;
    }
    work->seen_ns = work->drafted_ns;
    set_cut_off(engine, work, false);
    commit(engine, work);
}

void engine_swapped(struct engine *engine, struct swap *swap, enum swap_result result, struct span value,
                    struct weir_time now)
{
    struct work *work = CONTAINER_OF(swap, struct work, swap);
    engine_set_time(engine, now);
    engine->swaps_in_flight--;
    work->subject->is_inherited &= result != SWAP_DONE;
    if (result != SWAP_FAILED)
        engine->round_trip_ns = (7 * engine->round_trip_ns + engine->local.steady_ns - work->sent_ns) / 8;

    switch (result) {
    case SWAP_DONE:
        take_success(engine, work);
        break;
    case SWAP_DIFFERS:
        take_other_value(engine, work, value);
        break;
    case SWAP_RESERVED:
        work->state = SWAP_TO_RESEND;
        list_append(&engine->paused, &work->turn);
        break;
    case SWAP_FAILED:
        fail(engine, work);
        break;
    }
}
