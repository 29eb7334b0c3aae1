/* A query's way round its subjects. Each is charged in turn, and if one refuses, the others are given back.
 * Those that are left are then only read, since the wait to report is the longest of them all. */
#include <stdlib.h>

#include "budgets/lease/subject.h"

/* A node whose wall clock is this near the store's reports times by the store's, so that the end of a
 * calendar window is a whole second. */
#define CLOCKS_AGREE_NS (100 * NS_PER_MS)

static uint32_t unvisited(const struct waiter *waiter)
{
    return (uint32_t)((UINT64_C(1) << waiter->query->count) - 1) & ~waiter->visited;
}

/* One that refused last time goes first, so that a caller who keeps asking holds nothing of shared budgets.
 */
static uint64_t next_subject(const struct engine *engine, const struct waiter *waiter)
{
    const struct weir_charge *charges = waiter->query->charges;
    const uint64_t first = charge_subject(&charges[__builtin_ctz(unvisited(waiter))]);

    EACH_BIT (i, unvisited(waiter)) {
        const uint64_t id = charge_subject(&charges[i]);
        const struct subject *subject = id == first ? NULL : subject_find(engine, id);
        if (subject && subject->refusing) {
            const struct subject *rival = subject_find(engine, first);
            return rival && rival->refusing ? first : id;
        }
    }
    return first;
}

/* Picks the next subject, and returns its work; NULL only without memory. */
static struct work *begin_visit(struct engine *engine, struct waiter *waiter)
{
    struct weir_charge *charges = waiter->query->charges;
    for (;;) {
        const uint64_t id = next_subject(engine, waiter);
        bool forced = id == OVERFLOW_SUBJECT;
        waiter->visiting = 0;
        waiter->patient_until_ns = 0;
        EACH_BIT (i, unvisited(waiter)) {
            if (charge_subject(&charges[i]) == id) {
                waiter->visiting |= UINT32_C(1) << i;
                forced |= charges[i].flags & WEIR_RESERVED;
            }
        }
        struct work *work = work_open(engine, id, forced);
        if (work || forced)
            return work;
        EACH_BIT (i, waiter->visiting) {
            charges[i].outcome.overflow = true;
            engine->stats.budgets.table.overflows++;
        }
    }
}

static void end_visit(struct engine *engine, struct work *work, struct waiter *waiter)
{
    work->subject->refusing = false;
    EACH_BIT (i, waiter->visiting) {
        const struct weir_charge *charge = &waiter->query->charges[i];
        work->subject->refusing |= charge->outcome.refused && !(charge->flags & WEIR_SHADOW);
        engine->stats.budgets.table.bans += charge->outcome.ban_began;
    }
    waiter->visited |= waiter->visiting;
    waiter->delay_ns = MAX(waiter->delay_ns, waiter->drafted_delay_ns);
}

static void visit_cut_off(struct engine *engine, struct work *work, struct waiter *waiter)
{
    /* A node that has never heard how large the fleet is cannot know its share. */
    const bool has_share = !engine->settings.deny_on_failure && engine->clock.is_set;
    waiter->was_denied |= !has_share;
    waiter_visit(engine, work, waiter, has_share ? FROM_SHARE : FROM_NOWHERE);
    subject_weigh(engine, work->subject);
    work_schedule(engine, work, false);
}

static void give_back_all(struct engine *engine, struct waiter *waiter)
{
    EACH_BIT (i, waiter->visited)
        engine_settle(engine, &waiter->query->charges[i], 0, engine->local);
}

static uint64_t less(uint64_t duration_ns, uint64_t elapsed_ns)
{
    return duration_ns == WEIR_NEVER ? WEIR_NEVER : duration_ns - MIN(duration_ns, elapsed_ns);
}

/* Takes back the refusals that may be wrong, if they decide nothing. True if the query hangs on them. */
static bool is_undecided(struct waiter *waiter)
{
    struct weir_charge *charges = waiter->query->charges;
    uint32_t refusals = 0;
    EACH_BIT (i, waiter->unsure ? waiter->visited : 0)
        refusals |= (uint32_t)(charges[i].outcome.refused && !(charges[i].flags & WEIR_SHADOW)) << i;
    const bool undecided = refusals && (refusals & ~waiter->unsure) == 0;
    EACH_BIT (i, undecided ? waiter->unsure & ~refusals : waiter->unsure)
        charges[i].outcome.refused = false;
    return undecided;
}

static void finish(struct engine *engine, struct waiter *waiter)
{
    struct budget_query *query = waiter->query;
    const uint64_t elapsed_ns = engine->local.steady_ns - waiter->asked_ns;
    const uint64_t wall_ns = waiter->asked.wall_ns + elapsed_ns;

    for (size_t i = 0; elapsed_ns && i < query->count; i++) {
        struct weir_outcome *outcome = &query->charges[i].outcome;
        outcome->reset_ns = less(outcome->reset_ns, elapsed_ns);
        outcome->wait_ns = less(outcome->wait_ns, elapsed_ns);
    }
    query->unavailable = is_undecided(waiter);
    query->is_postponed = query->unavailable && !waiter->was_denied;
    judge_copy_twins(query->charges, query->count);
    query->verdict = judge_verdict(query->charges, query->count);
    if (query->verdict.allowed)
        query->verdict.delay_ns = less(waiter->delay_ns, elapsed_ns);
    else
        give_back_all(engine, waiter);

    query->decided_at = engine->local;
    if (MAX(wall_ns, engine->local.wall_ns) - MIN(wall_ns, engine->local.wall_ns) < CLOCKS_AGREE_NS)
        query->decided_at.wall_ns = wall_ns;
}

static void refuse_without_memory(struct engine *engine, struct waiter *waiter)
{
    give_back_all(engine, waiter);
    waiter->query->verdict = (struct weir_verdict){.shown = -1, .retry_ns = WEIR_SECOND};
    waiter->query->decided_at = engine->local;
    waiter->query->unavailable = true;
    waiter->query->is_postponed = false;
}

/* Visits subjects until one needs the store, and returns its work. NULL once the query is answered. */
static struct work *advance(struct engine *engine, struct waiter *waiter)
{
    while (unvisited(waiter)) {
        struct work *work = begin_visit(engine, waiter);
        if (!work) {
            refuse_without_memory(engine, waiter);
            return NULL;
        }
        subject_count_ask(engine, work->subject);
        if (!engine->has_met && !work->is_cut_off)
            work_cut_off(engine, work);

        if (work->is_cut_off)
            visit_cut_off(engine, work, waiter);
        else if (!subject_is_busy(engine, work->subject) || !waiter_visit(engine, work, waiter, FROM_LEASES))
            return work;
        end_visit(engine, work, waiter);
    }
    finish(engine, waiter);
    return NULL;
}

static void wait_on(struct engine *engine, struct waiter *waiter, struct work *work)
{
    waiter->work = work;
    waiter->is_drafted = false;
    list_append(&work->waiting, &waiter->link);
    work_schedule(engine, work, true);
}

bool engine_decide(struct engine *engine, struct budget_query *query, struct inbox *inbox,
                   struct weir_time now)
{
    engine_set_time(engine, now);
    struct waiter start = {
        .query = query, .inbox = inbox, .asked_ns = engine->local.steady_ns, .asked = engine->now};
    if (query->count > WEIR_MAX_CHARGES) {
        refuse_without_memory(engine, &start);
        return true;
    }
    for (size_t i = 0; i < query->count; i++)
        query->charges[i].outcome = (struct weir_outcome){0};

    struct work *work = advance(engine, &start);
    struct waiter *waiter = work ? malloc(sizeof *waiter) : NULL;
    if (work && !waiter)
        refuse_without_memory(engine, &start);
    if (!waiter)
        return true;
    *waiter = start;
    query->pending = waiter;
    if (list_empty(&engine->waiters))
        vigil_look(&engine->vigil, waiter->asked_ns);
    list_append(&engine->waiters, &waiter->by_age);
    wait_on(engine, waiter, work);
    return false;
}

void waiter_resume(struct engine *engine, struct waiter *waiter)
{
    list_remove(&waiter->link);
    end_visit(engine, waiter->work, waiter);
    waiter->work = NULL;

    struct work *work = advance(engine, waiter);
    if (work) {
        wait_on(engine, waiter, work);
        return;
    }
    const bool is_first = list_empty(&waiter->inbox->answers);
    list_remove(&waiter->by_age);
    list_append(&waiter->inbox->answers, &waiter->link);
    if (is_first)
        waiter->inbox->wake(waiter->inbox);
}

/* The swap that holds a waiter's charges may still be written after it has gone. */
static void leave_swap(struct waiter *waiter)
{
    EACH_BIT (i, waiter->is_drafted ? waiter->visiting : 0) {
        const struct weir_charge *charge = &waiter->query->charges[i];
        struct refund *orphan =
            charge->outcome.charged ? items_add(&waiter->work->orphans, sizeof *orphan) : NULL;
        if (orphan)
            *orphan = (struct refund){charge->rule, charge->outcome.charged, charge->outcome.receipt};
    }
}

void waiter_give_up(struct engine *engine, struct waiter *waiter)
{
    leave_swap(waiter);
    /* If the store is answering, other nodes are spending, and a share on top could pass a ceiling. */
    if (waiter->work->is_cut_off)
        visit_cut_off(engine, waiter->work, waiter);
    else
        waiter_visit(engine, waiter->work, waiter, FROM_NOWHERE);
    waiter_resume(engine, waiter);
}

struct budget_query *engine_collect(struct inbox *inbox)
{
    struct list *link = list_shift(&inbox->answers);
    if (!link)
        return NULL;
    struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
    struct budget_query *query = waiter->query;
    free(waiter);
    return query;
}

void engine_cancel(struct engine *engine, struct budget_query *query, struct weir_time now)
{
    struct waiter *waiter = query->pending;
    engine_set_time(engine, now);
    if (waiter->work)
        leave_swap(waiter);
    list_remove(&waiter->link);
    list_remove(&waiter->by_age);
    give_back_all(engine, waiter);
    free(waiter);
}

static void settle_upwards(struct engine *engine, struct work *work, struct weir_charge *charge,
                           uint64_t extra)
{
    work_add_debt(engine, work, charge->rule, extra);
    charge->outcome.receipt = WEIR_NEVER;
    charge->outcome.remaining -= MIN(charge->outcome.remaining, extra);
    if (charge->outcome.remaining == 0)
        charge->outcome.wait_ns = MAX(charge->outcome.wait_ns, charge->outcome.reset_ns);
}

/* The store hears of it later, so the outcome is only adjusted by the difference. */
void engine_settle(struct engine *engine, struct weir_charge *charge, uint64_t cost, struct weir_time now)
{
    struct weir_outcome *outcome = &charge->outcome;
    engine_set_time(engine, now);
    struct work *work = judge_settles(charge, &cost) ? work_open(engine, charge_subject(charge), true) : NULL;
    if (!work)
        return;

    if (cost > outcome->charged) {
        settle_upwards(engine, work, charge, cost - outcome->charged);
    } else {
        work_give_back(engine, work,
                       (struct refund){charge->rule, outcome->charged - cost, outcome->receipt});
        outcome->remaining = MIN(outcome->remaining + outcome->charged - cost, outcome->limit);
        outcome->wait_ns = 0;
    }
    outcome->charged = cost;
    work_schedule(engine, work, true);
}
