/* A query's way round its subjects. Each is charged in turn, and if one refuses, the others are given back.
 * Those that are left are then only read, since the wait to report is the longest of them all. */
#include <stdlib.h>

#include "budgets/lease/internal.h"

/* A gateway whose wall clock is this near the store's reports times by the store's, so that the end of a
 * calendar window is a whole second. */
#define CLOCKS_AGREE_NS (100 * NS_PER_MS)

static uint32_t undecided_charges(const struct waiter *waiter)
{
    return all_charges(waiter->query->count) & ~waiter->decided;
}

/* One that refused last time goes first, so a refused caller's retries charge no other subject's budget. */
static uint64_t next_subject(const struct engine *engine, const struct waiter *waiter)
{
    const struct weir_charge *charges = waiter->query->charges;
    const uint64_t first = charges[__builtin_ctz(undecided_charges(waiter))].subject;

    EACH_BIT (i, undecided_charges(waiter)) {
        const uint64_t id = charges[i].subject;
        const struct known_subject *subject = id == first ? NULL : subject_find(engine, id);
        if (subject && subject->refusing) {
            const struct known_subject *rival = subject_find(engine, first);
            return rival && rival->refusing ? first : id;
        }
    }
    return first;
}

static void refuse_without_room(struct engine *engine, struct waiter *waiter)
{
    EACH_BIT (i, waiter->deciding) {
        struct weir_charge *charge = &waiter->query->charges[i];
        outcome_without_room(charge);
        engine->stats.budgets.table.overflows += charge->outcome.overflow;
    }
    waiter->decided |= waiter->deciding;
}

/* Picks the next subject and makes it active. NULL without memory, or if the waiter `lacks_room` for it. */
static struct active_subject *begin_subject(struct engine *engine, struct waiter *waiter)
{
    const struct weir_charge *charges = waiter->query->charges;
    const uint64_t id = next_subject(engine, waiter);
    bool forced = false;
    waiter->deciding = 0;
    waiter->await_until_ns = 0;
    EACH_BIT (i, undecided_charges(waiter)) {
        if (charges[i].subject == id) {
            waiter->deciding |= UINT32_C(1) << i;
            forced |= charge_is_forced(&charges[i]);
        }
    }
    /* In an outage, the store cannot say whether a subject is new. */
    waiter->lacks_room = engine->subjects_cut_off && !subject_find(engine, id) &&
                         !(subject_has_room(engine, waiter) && (forced || subjects_make_room(engine)));
    struct active_subject *active = waiter->lacks_room ? NULL : active_open(engine, id, forced);
    if (active && !forced && !active->subject->occupied)
        active->subject->occupant = waiter->query->occupant;
    return active;
}

static void end_subject(struct engine *engine, struct active_subject *active, struct waiter *waiter)
{
    active->subject->refusing = false;
    EACH_BIT (i, waiter->deciding) {
        const struct weir_charge *charge = &waiter->query->charges[i];
        active->subject->refusing |= charge_refuses(charge);
        if (charge->outcome.ban_began)
            engine->stats.budgets.table.bans++;
    }
    waiter->decided |= waiter->deciding;
    waiter->delay_ns = MAX(waiter->delay_ns, waiter->drafted_delay_ns);
}

static void decide_cut_off(struct engine *engine, struct active_subject *active, struct waiter *waiter)
{
    /* A gateway that has never heard how large the fleet is cannot know its share. */
    const bool has_share = !engine->settings.deny_on_failure && engine->clock.is_set;
    waiter->was_denied |= !has_share;
    waiter_decide(engine, active, waiter, has_share ? FROM_SHARE : FROM_NOWHERE);
    subject_weigh(engine, active->subject);
    active_schedule(engine, active, false);
}

static void give_back_all(struct engine *engine, struct waiter *waiter)
{
    EACH_BIT (i, waiter->decided)
        engine_settle(engine, &waiter->query->charges[i], 0, engine->now);
}

static uint64_t less(uint64_t duration_ns, uint64_t elapsed_ns)
{
    return duration_ns == WEIR_NEVER ? WEIR_NEVER : duration_ns - MIN(duration_ns, elapsed_ns);
}

/* True if every refusal of the query is unsure. Other unsure refusals decide nothing, and are withdrawn. */
static bool is_undecided(struct waiter *waiter)
{
    struct weir_charge *charges = waiter->query->charges;
    uint32_t refusals = 0;
    EACH_BIT (i, waiter->unsure ? waiter->decided : 0)
        if (charge_refuses(&charges[i]))
            refusals |= UINT32_C(1) << i;
    const bool undecided = refusals && (refusals & ~waiter->unsure) == 0;
    EACH_BIT (i, undecided ? waiter->unsure & ~refusals : waiter->unsure)
        charges[i].outcome.refused = false;
    return undecided;
}

static void finish(struct engine *engine, struct waiter *waiter)
{
    struct budget_query *query = waiter->query;
    const uint64_t elapsed_ns = engine->now.steady_ns - waiter->asked_ns;
    const uint64_t wall_ns = waiter->asked.wall_ns + elapsed_ns;

    for (size_t i = 0; elapsed_ns && i < query->count; i++) {
        struct weir_outcome *outcome = &query->charges[i].outcome;
        outcome->reset_ns = less(outcome->reset_ns, elapsed_ns);
        outcome->wait_ns = less(outcome->wait_ns, elapsed_ns);
    }
    query->unavailable = is_undecided(waiter);
    query->is_postponed = query->unavailable && !waiter->was_denied;
    outcomes_copy_duplicates(query->charges, query->count);
    query->verdict = outcomes_verdict(query->charges, query->count);
    if (query->verdict.allowed)
        query->verdict.delay_ns = less(waiter->delay_ns, elapsed_ns);
    else
        give_back_all(engine, waiter);

    query->decided_at = engine->now;
    if (MAX(wall_ns, engine->now.wall_ns) - MIN(wall_ns, engine->now.wall_ns) < CLOCKS_AGREE_NS)
        query->decided_at.wall_ns = wall_ns;
}

static void refuse_without_memory(struct engine *engine, struct waiter *waiter)
{
    give_back_all(engine, waiter);
    waiter->query->verdict = (struct weir_verdict){.shown = -1, .retry_ns = WEIR_SECOND};
    waiter->query->decided_at = engine->now;
    waiter->query->unavailable = true;
    waiter->query->is_postponed = false;
}

/* Decides subjects until one needs the store, and returns it. NULL once the query is answered. */
static struct active_subject *advance(struct engine *engine, struct waiter *waiter)
{
    while (undecided_charges(waiter)) {
        struct active_subject *active = begin_subject(engine, waiter);
        if (waiter->lacks_room) {
            refuse_without_room(engine, waiter);
            waiter->unsure |= waiter->deciding; /* the store may have a budget for it */
            continue;
        }
        if (!active) {
            refuse_without_memory(engine, waiter);
            return NULL;
        }
        subject_count_ask(engine, active->subject);
        if (!engine->has_joined && !active->is_cut_off)
            active_cut_off(engine, active);

        if (active->is_cut_off)
            decide_cut_off(engine, active, waiter);
        else if (!subject_is_busy(engine, active->subject) ||
                 !waiter_decide(engine, active, waiter, FROM_LEASES))
            return active;
        end_subject(engine, active, waiter);
    }
    finish(engine, waiter);
    return NULL;
}

static void wait_on(struct engine *engine, struct waiter *waiter, struct active_subject *active)
{
    waiter->active = active;
    waiter->is_drafted = false;
    list_append(&active->waiting, &waiter->link);
    active_schedule(engine, active, true);
}

bool engine_decide(struct engine *engine, struct budget_query *query, struct inbox *inbox,
                   struct weir_time now)
{
    engine_set_time(engine, now);
    struct waiter start = {
        .query = query, .inbox = inbox, .asked_ns = engine->now.steady_ns, .asked = engine->fleet_now};
    if (query->count > WEIR_MAX_CHARGES) {
        refuse_without_memory(engine, &start);
        return true;
    }
    for (size_t i = 0; i < query->count; i++)
        query->charges[i].outcome = (struct weir_outcome){0};

    struct active_subject *active = advance(engine, &start);
    struct waiter *waiter = active ? malloc(sizeof *waiter) : NULL;
    if (active && !waiter)
        refuse_without_memory(engine, &start);
    if (!waiter)
        return true;
    *waiter = start;
    query->pending = waiter;
    if (list_empty(&engine->waiters))
        stall_timeout_tick(&engine->stall_timeout, waiter->asked_ns);
    list_append(&engine->waiters, &waiter->by_age);
    wait_on(engine, waiter, active);
    return false;
}

void waiter_resume(struct engine *engine, struct waiter *waiter)
{
    assert(waiter->active);
    list_remove(&waiter->link);
    if (waiter->lacks_room)
        refuse_without_room(engine, waiter);
    else
        end_subject(engine, waiter->active, waiter);
    waiter->active = NULL;

    struct active_subject *active = advance(engine, waiter);
    if (active) {
        wait_on(engine, waiter, active);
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
    EACH_BIT (i, waiter->is_drafted ? waiter->deciding : 0) {
        const struct weir_charge *charge = &waiter->query->charges[i];
        struct refund *refund =
            charge->outcome.charged ? items_add(&waiter->active->abandoned, sizeof *refund) : NULL;
        if (refund)
            *refund = (struct refund){charge->rule, charge->outcome.charged, charge->outcome.receipt,
                                      charge->flags & CHARGE_UNSETTLED};
    }
}

void waiter_give_up(struct engine *engine, struct waiter *waiter)
{
    leave_swap(waiter);
    waiter->lacks_room = false;
    /* If the store is answering, other gateways are spending, and a share on top could pass a ceiling. */
    if (waiter->active->is_cut_off)
        decide_cut_off(engine, waiter->active, waiter);
    else
        waiter_decide(engine, waiter->active, waiter, FROM_NOWHERE);
    waiter_resume(engine, waiter);
}

struct budget_query *engine_collect(struct inbox *inbox)
{
    struct list *link = list_shift(&inbox->answers);
    if (!link)
        return NULL;
    struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
    struct budget_query *query = waiter->query;
    assert(!waiter->active && list_empty(&waiter->by_age));
    free(waiter);
    return query;
}

static void note_doubt(const struct engine *engine, const struct waiter *waiter)
{
    struct budget_query *query = waiter->query;
    const struct active_subject *active = waiter->active;
    const uint64_t units = query->charges->outcome.limit - query->charges->outcome.remaining;
    if (!units || (active ? !waiter->is_drafted : query->unavailable))
        return;
    query->doubt = (struct doubtful_write){engine->settings.gateway, .units = units};
    if (active) {
        query->doubt.token = state_token(buf_span(&active->draft));
        query->doubt.at_ns = engine->fleet_now.steady_ns - (engine->now.steady_ns - active->drafted_ns);
    }
}

void engine_cancel(struct engine *engine, struct budget_query *query, struct weir_time now)
{
    struct waiter *waiter = query->pending;
    engine_set_time(engine, now);
    if (query->window)
        note_doubt(engine, waiter);
    else if (waiter->active)
        leave_swap(waiter);
    list_remove(&waiter->link);
    list_remove(&waiter->by_age);
    if (!query->window)
        give_back_all(engine, waiter);
    free(waiter);
}

static void settle_upwards(struct engine *engine, struct active_subject *active, struct weir_charge *charge,
                           uint64_t extra)
{
    active_add_debt(engine, active, charge->rule, extra);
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
    const bool releases = charge->flags & CHARGE_UNSETTLED && outcome->charged;
    const bool changes = charge_needs_settling(charge, &cost);
    charge->flags &= ~(uint32_t)CHARGE_UNSETTLED;
    struct active_subject *active = releases || changes ? active_open(engine, charge->subject, true) : NULL;
    if (!active)
        return;

    if (releases)
        active_release(active, charge->rule, outcome->charged);
    if (cost > outcome->charged) {
        settle_upwards(engine, active, charge, cost - outcome->charged);
    } else if (changes) {
        active_give_back(engine, active,
                         (struct refund){charge->rule, outcome->charged - cost, .receipt = outcome->receipt});
        outcome->remaining = MIN(outcome->remaining + outcome->charged - cost, outcome->limit);
        outcome->wait_ns = 0;
    }
    outcome->charged = cost;
    active_schedule(engine, active, true);
}
